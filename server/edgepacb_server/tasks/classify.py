"""Classification: one label a frame."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.frames import Frame
from edgepacb.protocol.answers import OneLabel
from edgepacb_server.arrays import Floats, Ints
from edgepacb_server.models.base import Model, ScoreKind, Scores
from edgepacb_server.tasks.base import Decided, Probed, Task
from edgepacb_server.tasks.class_names import ClassNames
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.options import TaskOptions
from edgepacb_server.tasks.scores import FLOOR, as_probabilities, check_thresholds, kind_of, log_odds


@dataclass(frozen=True)
class Classify(Task):
    """The task whose answer is one label: the top score wins, unless some classes have thresholds.

    Such a class fires when its probability reaches its threshold. Of those that fire, the one furthest above its own
    threshold in log-odds wins. If none fires, the top score among the other classes wins; if there are no others,
    the class nearest to firing. A tie goes to the first column.
    """

    name = "classify"
    takes = ("threshold", "scores")
    key = "label"

    output: ScoreKind
    thresholds: dict[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_thresholds(self.thresholds, self.output)

    @classmethod
    def of(cls, options: TaskOptions, model: Model, probed: Probed, names: ClassNames | None) -> tuple[Self, Classes]:
        if None in options.thresholds:
            raise UsageError("a --threshold with no class is for --task labels; for one label, give CLASS=P")
        classes = Classes.of(model, names, max(2, probed.scores.shape[1]))
        thresholds = classes.by_column(options.thresholds, "--threshold") or dict(model.thresholds)
        return cls(kind_of(probed.scores, model, options.scores), thresholds), classes

    def decide(self, model: Model, frames: Frame) -> Decided:
        columns, margins, scores = self.choose(model.scores(frames))
        return Decided(list(map(OneLabel, columns.tolist(), scores.tolist())), margins)

    def flipped(self, served: OneLabel, original: OneLabel) -> bool:
        return served.column != original.column

    def sightings(self, served: OneLabel, protected: Collection[int]) -> dict[int, float]:
        return dict.fromkeys(super().sightings(served, protected), served.score)

    def describe(self, classes: Classes) -> str:
        firing = "".join(f"{classes(column).name} from {p:g}, " for column, p in self.thresholds.items())
        return f"The label is {firing + 'else ' if firing else ''}the top score, and a frame flips when it differs."

    @property
    def required(self) -> Collection[int]:
        return self.thresholds.keys()

    def pack(self) -> Any:
        return [self.output, sorted(self.thresholds.items())]

    def choose(self, scores: Scores) -> tuple[Ints, Floats, Floats]:
        """Each row's column, its margin, and its probability (or raw score, where the model gives margins)."""
        scores = self._by_class(scores)
        probabilities = _softmax(scores) if self.output == "logits" else scores
        columns, margins = self._by_threshold(scores, probabilities) if self.thresholds else self._by_score(scores)
        return columns, margins, probabilities[np.arange(len(scores)), columns]

    def _by_class(self, scores: Scores) -> Scores:
        """A column for each class. A single output speaks for the second of two."""
        if self.output == "probabilities":
            scores = as_probabilities(scores)
        if scores.shape[1] > 1:
            return scores
        first = {"probabilities": 1 - scores, "logits": np.zeros_like(scores), "margins": -scores}[self.output]
        return np.hstack([first, scores])

    def _by_score(self, scores: Scores) -> tuple[Ints, Floats]:
        columns, top, runner_up = _best_two(scores)
        if self.output == "probabilities":
            return columns, np.log(top + FLOOR) - np.log(runner_up.clip(0) + FLOOR)
        return columns, top - runner_up

    def _by_threshold(self, scores: Scores, probabilities: Scores) -> tuple[Ints, Floats]:
        watched = np.array(sorted(self.thresholds))
        others = np.delete(np.arange(scores.shape[1]), watched)
        thresholds = np.array([self.thresholds[column] for column in watched])
        nearest, excess, next_excess = _best_two(log_odds(probabilities[:, watched]) - log_odds(thresholds))
        if not others.size:
            return watched[nearest], excess - next_excess
        best, lead = self._by_score(scores[:, others])
        fires = excess >= 0
        margins = np.where(fires, np.minimum(excess, excess - next_excess), np.minimum(-excess, lead))
        return np.where(fires, watched[nearest], others[best]), margins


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
