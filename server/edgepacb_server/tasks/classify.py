"""From a model's scores to the user's decision, and to the margin by which it was taken."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import ScoreKind, Scores

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

OUTPUTS: tuple[ScoreKind, ...] = ("logits", "probabilities", "margins")

_FLOOR = 1e-6  # added to probabilities, so that a forest's 0 and 1 have finite log-odds
_SLACK = 1e-3  # how far rounding may take a probability outside [0, 1]


class Decided(NamedTuple):
    """The decision on each frame of a batch."""

    columns: Ints
    margins: Floats  # how far the scores are from another decision: 0 at a tie, and continuous across it
    scores: Floats  # the label's probability, or its raw score where the model gives margins


@dataclass(frozen=True)
class Decision:
    """The rule from scores to a label: the top score wins, unless some classes have thresholds.

    Such a class fires when its probability reaches its threshold. Of those that fire, the one furthest above its own
    threshold in log-odds wins. If none fires, the top score among the other classes wins; if there are no others,
    the class nearest to firing. A tie goes to the first column.
    """

    output: ScoreKind
    thresholds: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.output not in OUTPUTS:
            raise UsageError(f"--scores is {self.output!r}; choose from {', '.join(OUTPUTS)}")
        if self.thresholds and self.output == "margins":
            raise UsageError("--threshold needs probabilities and this model gives margins; leave it out")
        for threshold in self.thresholds.values():
            if not 0 < threshold < 1:
                raise UsageError(f"a threshold is a probability above 0 and below 1, not {threshold}")

    def __call__(self, scores: Scores) -> Decided:
        scores = self._by_class(scores)
        probabilities = _softmax(scores) if self.output == "logits" else scores
        if self.thresholds:
            columns, margins = self._by_threshold(scores, probabilities)
        else:
            columns, margins = self._by_score(scores)
        return Decided(columns, margins, probabilities[np.arange(len(scores)), columns])

    def _by_class(self, scores: Scores) -> Scores:
        """A column for each class. A single output speaks for the second of two."""
        if self.output == "probabilities":
            if scores.size and not -_SLACK <= scores.min() <= scores.max() <= 1 + _SLACK:
                raise ModelError(
                    f"the model's scores were taken for probabilities, and now run from {scores.min():.3g} to "
                    f"{scores.max():.3g}; calibrate with --scores logits or --scores margins"
                )
            scores = scores.clip(0, 1)
        if scores.shape[1] > 1:
            return scores
        first = {"probabilities": 1 - scores, "logits": np.zeros_like(scores), "margins": -scores}[self.output]
        return np.hstack([first, scores])

    def _by_score(self, scores: Scores) -> tuple[Ints, Floats]:
        columns, top, runner_up = _best_two(scores)
        if self.output == "probabilities":
            return columns, np.log(top + _FLOOR) - np.log(runner_up.clip(0) + _FLOOR)
        return columns, top - runner_up

    def _by_threshold(self, scores: Scores, probabilities: Scores) -> tuple[Ints, Floats]:
        watched = np.array(sorted(self.thresholds))
        others = np.delete(np.arange(scores.shape[1]), watched)
        thresholds = np.array([self.thresholds[column] for column in watched])
        nearest, excess, next_excess = _best_two(_log_odds(probabilities[:, watched]) - _log_odds(thresholds))
        if not others.size:
            return watched[nearest], excess - next_excess
        best, lead = self._by_score(scores[:, others])
        fires = excess >= 0
        margins = np.where(fires, np.minimum(excess, excess - next_excess), np.minimum(-excess, lead))
        return np.where(fires, watched[nearest], others[best]), margins

    def pack(self) -> list[Any]:
        return [self.output, sorted(self.thresholds.items())]

    @classmethod
    def unpack(cls, packed: list[Any]) -> Self:
        return cls(packed[0], dict(packed[1]))


def infer_output(scores: Scores) -> ScoreKind:
    """What a model that does not say must be giving. Rows need not sum to one: each class may have its own sigmoid."""
    return "probabilities" if -_SLACK <= scores.min() <= scores.max() <= 1 + _SLACK else "logits"


def _best_two(scores: Scores) -> tuple[Ints, Floats, Floats]:
    """Each row's best column, its score, and the next best score (−∞ if there is only one column)."""
    rows, columns = np.arange(len(scores)), scores.argmax(axis=1)
    rest = scores.copy()
    rest[rows, columns] = -np.inf
    return columns, scores[rows, columns], rest.max(axis=1)


def _softmax(logits: Scores) -> Scores:
    weights: Scores = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def _log_odds(probabilities: Floats) -> Floats:
    return np.log(probabilities + _FLOOR) - np.log(1 - probabilities + _FLOOR)
