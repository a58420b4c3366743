"""A model, the decision that its user takes on its scores, and probe frames that show whether it is still the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.result import Label
from edgepacb.sources.base import parse_label
from edgepacb_server.errors import ModelError
from edgepacb_server.models import unpack_model
from edgepacb_server.models.base import Model, ScoreKind, Scores
from edgepacb_server.tasks.classify import Decided, Decision, Ints, infer_output

_MOST_PROBES = 16
_PROBE_SAMPLES = 1 << 19  # all the probes together, since a bundle holds them and a health check runs them
_CANDIDATES_A_PROBE = 4
_TOLERANCE = 2e-3  # another processor rounds differently; other weights differ by far more
_TINY_PROBABILITY = 1e-5


@dataclass(frozen=True, eq=False)
class Classifier:
    """A model with its decision, its class names and its probes."""

    model: Model
    spec: FrameSpec
    decision: Decision
    class_names: tuple[str, ...]
    probes: Frame
    probe_scores: Scores

    @classmethod
    def of(
        cls,
        model: Model,
        spec: FrameSpec,
        frames: Frame | None = None,
        *,
        class_names: Sequence[str] | None = None,
        threshold: Mapping[Any, float] | None = None,
        scores: ScoreKind | None = None,
    ) -> Self:
        """Probe `model` on some of the fitted `frames`, or on made-up ones, and refuse it unless it is repeatable."""
        count = min(_MOST_PROBES, max(2, _PROBE_SAMPLES // spec.size))
        candidates = _candidates(spec, frames, count * _CANDIDATES_A_PROBE)
        answers = model.scores(candidates)
        decision = Decision(scores or model.output or infer_output(answers))
        doubtful = np.argsort(decision(answers).margins, kind="stable")[:count]  # these show a change soonest
        columns = max(2, answers.shape[1])
        names = tuple(map(str, (model.classes or range(columns)) if class_names is None else class_names))
        if len(names) != columns:
            raise UsageError(f"--class-names has {len(names)} names and the model {columns} classes; give one a class")
        plain = cls(model, spec, decision, names, candidates[doubtful], answers[doubtful])
        plain._require_repeatable()
        return replace(plain, decision=Decision(decision.output, plain.by_column(threshold or {}, "--threshold")))

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """Each column's value: the model's own where it has them, else the column's number."""
        return self.model.classes or tuple(range(len(self.class_names)))

    def decide(self, frames: Frame) -> Decided:
        return self.decision(self.model.scores(frames))

    def columns(self, frames: Frame) -> Ints:
        return self.decide(frames).columns

    def columns_called(self, name: object) -> list[int]:
        """The columns with this class name, or failing that with this value."""
        text = str(name).strip()
        named = [column for column, known in enumerate(self.class_names) if known == text]
        return named or [
            column for column, label in enumerate(self.labels) if label == parse_label(text) or str(label) == text
        ]

    def by_column(self, values: Mapping[Any, float], flag: str) -> dict[int, float]:
        """`values`, whose keys name classes, keyed by column."""
        found: dict[int, float] = {}
        for name, value in values.items():
            columns = self.columns_called(name)
            if not columns:
                known = ", ".join(map(repr, self.class_names[:12])) + (", …" if len(self.class_names) > 12 else "")
                raise UsageError(f"{flag} names {name!r}, which is no class; use {known}, or give --class-names")
            if len(columns) > 1:
                values_of = " or ".join(str(self.labels[column]) for column in columns)
                raise UsageError(
                    f"{flag} names {name!r}, and several classes are called so; use its value, {values_of}"
                )
            if columns[0] in found:
                raise UsageError(f"{flag} names the class {self.class_names[columns[0]]!r} twice; give it once")
            found[columns[0]] = float(value)
        return found

    def verify(self) -> None:
        """Raise a ModelError if the model fails, or no longer gives the scores that it gave when calibrated."""
        if not self._agrees(self.model.scores(self.probes), self.probe_scores):
            raise ModelError(
                "the model's answers have changed since it was calibrated, so the certificate does not cover it; "
                "restore that model, or calibrate again"
            )

    def _require_repeatable(self) -> None:
        reordered, alone = self.model.scores(self.probes[::-1].copy())[::-1], self.model.scores(self.probes[:1])
        if not (self._agrees(reordered, self.probe_scores) and self._agrees(alone, self.probe_scores[:1])):
            raise ModelError(
                "the model gave different scores for the same frames, so it has no one label to keep; switch off "
                "dropout, batch statistics and other randomness (in PyTorch, call model.eval())"
            )

    def _agrees(self, scores: Scores, expected: Scores) -> bool:
        if scores.shape != expected.shape:
            return False
        if self.decision.output == "probabilities":
            return np.allclose(scores, expected, rtol=10 * _TOLERANCE, atol=_TINY_PROBABILITY)
        typical = float(np.median(np.abs(self.probe_scores).max(axis=1)))
        return np.allclose(scores, expected, rtol=_TOLERANCE, atol=_TOLERANCE * typical + 1e-9)

    def identity(self) -> list[Any]:
        """What tells it from any other classifier, even if its model cannot be packed."""
        scores = self.probe_scores.astype("<f8").tobytes()
        return [self.model.digest, self.spec.pack(), self.decision.pack(), list(self.class_names), scores]

    def pack(self) -> dict[str, Any]:
        return {
            "model": self.model.pack(),
            "spec": self.spec.pack(),
            "decision": self.decision.pack(),
            "class_names": list(self.class_names),
            "probes": self.probes.astype(self.probes.dtype.newbyteorder("<")).tobytes(),
            "probe_scores": self.probe_scores.tolist(),
        }

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        spec = FrameSpec.unpack(packed["spec"])
        probes = np.frombuffer(packed["probes"], np.dtype(spec.dtype).newbyteorder("<")).astype(spec.dtype)
        return cls(
            unpack_model(packed["model"]),
            spec,
            Decision.unpack(packed["decision"]),
            tuple(packed["class_names"]),
            probes.reshape(-1, *spec.shape),
            np.array(packed["probe_scores"]),
        )


def _candidates(spec: FrameSpec, frames: Frame | None, count: int) -> Frame:
    """Blends of pairs of frames: like the real thing to the model, and often near its boundaries."""
    random = np.random.default_rng(0)
    if frames is None:
        low, high = (0, np.iinfo(spec.dtype).max) if spec.dtype.startswith("u") else (-100, 100)
        low, high = (0, 1) if spec.dtype.startswith("float") else (low, high)
        blends = [low + (high - low) * random.random(spec.shape) ** power for power in np.geomspace(0.2, 8, count)]
    else:
        pairs, shares = random.integers(len(frames), size=(count, 2)), random.random(count)
        blends = [share * frames[a] + (1 - share) * frames[b] for (a, b), share in zip(pairs, shares, strict=True)]
    return np.array([(b if spec.dtype.startswith("float") else np.rint(b)).astype(spec.dtype) for b in blends])
