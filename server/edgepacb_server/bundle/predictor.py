"""A model, the task that its user has for it, and probe frames that show whether it is still the same."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from edgepacb.codecs.video import contrast_of
from edgepacb.errors import UsageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.placement import Size, placement
from edgepacb.protocol.answers import Answer
from edgepacb.result import Label
from edgepacb_server.arrays import Ints
from edgepacb_server.errors import ModelError
from edgepacb_server.models import unpack_model
from edgepacb_server.models.base import Model, Scores
from edgepacb_server.tasks import task_class, unpack_task
from edgepacb_server.tasks.base import Decided, Probed, Task
from edgepacb_server.tasks.class_names import read_class_names
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.options import TaskOptions

_MOST_PROBES = 16
_PROBE_SAMPLES = 1 << 19  # all the probes together, since a bundle holds them and a health check runs them
_CANDIDATES_A_PROBE = 4
_TOLERANCE = 2e-3  # another processor rounds differently; other weights differ by far more
_TINY_PROBABILITY = 1e-5
_DEFAULTS = TaskOptions()


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that turns a frame into an answer: the model, its task and its classes, with probes of the model."""

    model: Model
    spec: FrameSpec
    task: Task
    classes: Classes
    probes: Frame
    probe_scores: Scores

    @classmethod
    def of(cls, model: Model, spec: FrameSpec, frames: Frame | None = None, options: TaskOptions = _DEFAULTS) -> Self:
        """Probe `model` on some of the fitted `frames`, or on made-up ones, and refuse it unless it is repeatable."""
        count = min(_MOST_PROBES, max(2, _PROBE_SAMPLES // spec.size))
        candidates = _candidates(spec, frames, count * _CANDIDATES_A_PROBE)
        scores = task_class(options).scores(model, candidates)
        kind = task_class(options, detector=model.head is not None)
        task, classes = kind.of(options, model, Probed(spec, candidates, scores), read_class_names(options.class_names))
        doubtful = np.argsort(task.decide(model, candidates).margins, kind="stable")[:count]  # they show a change first
        predictor = cls(model, _with_fit(spec, model, options), task, classes, candidates[doubtful], scores[doubtful])
        predictor._require_repeatable()
        predictor.accelerate()
        return predictor

    @property
    def labels(self) -> tuple[Label, ...]:
        return self.classes.labels

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes.names

    @cached_property
    def contrast(self) -> float:
        """The least among the probes, for frames that a video codec takes."""
        return min(contrast_of(self.spec, probe) for probe in self.probes)

    def decide(self, frames: Frame) -> Decided:
        return self.task.decide(self.model, frames)

    def columns(self, frames: Frame) -> Ints:
        """Each frame's label, as a column, for a task that gives one."""
        return np.array([answer.classes[0] for answer in self.decide(frames).answers])

    def served(self, answer: Answer, size: Size | None) -> Answer:
        """What users get of the answer to a frame that was read at this size."""
        served: Answer = self.task.served(answer, placement(size, self.spec)) if self.spec.fit else answer
        return served

    def verify(self) -> None:
        """Raise a ModelError if the model fails, or no longer gives the scores that it gave when calibrated."""
        if not self._agrees(self._scores(self.probes), self.probe_scores):
            raise ModelError(
                "the model's answers have changed since it was calibrated, so the certificate does not cover it; "
                "restore that model, or calibrate again"
            )

    def accelerate(self) -> None:
        """Use an accelerator that gives the probes' scores, and the very same each time, since audits compare runs."""

        def agrees() -> bool:
            first, second = self._scores(self.probes), self._scores(self.probes)
            return np.array_equal(first, second) and self._agrees(first, self.probe_scores) and self._is_repeatable()

        self.model.accelerate(agrees)

    def _is_repeatable(self) -> bool:
        reordered, alone = self._scores(self.probes[::-1].copy())[::-1], self._scores(self.probes[:1])
        return self._agrees(reordered, self.probe_scores) and self._agrees(alone, self.probe_scores[:1])

    def _require_repeatable(self) -> None:
        if not self._is_repeatable():
            raise ModelError(
                "the model gave different scores for the same frames, so it has no one answer to keep; switch off "
                "dropout, batch statistics and other randomness (in PyTorch, call model.eval())"
            )

    def _scores(self, frames: Frame) -> Scores:
        return self.task.scores(self.model, frames)

    def _agrees(self, scores: Scores, expected: Scores) -> bool:
        if scores.shape != expected.shape:
            return False
        if getattr(self.task, "output", None) == "probabilities":
            return np.allclose(scores, expected, rtol=10 * _TOLERANCE, atol=_TINY_PROBABILITY)
        typical = float(np.median(np.abs(self.probe_scores).max(axis=1)))
        return np.allclose(scores, expected, rtol=_TOLERANCE, atol=_TOLERANCE * typical + 1e-9)

    def identity(self) -> list[Any]:
        """What tells it from any other predictor, even if its model cannot be packed."""
        scores = self.probe_scores.astype("<f8").tobytes()
        spec = replace(self.spec, full_scale=None)  # which only says how other types become frames
        return [self.model.digest, spec.pack(), self.task.identity(), list(self.classes.names), scores]

    def pack(self) -> dict[str, Any]:
        return {
            "model": self.model.pack(),
            "spec": self.spec.pack(),
            "task": self.task.pack(),
            "class_names": list(self.classes.names),
            "probes": self.probes.astype(self.probes.dtype.newbyteorder("<")).tobytes(),
            "probe_scores": self.probe_scores.tolist(),
        }

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        model, spec = unpack_model(packed["model"]), FrameSpec.unpack(packed["spec"])
        probes = np.frombuffer(packed["probes"], np.dtype(spec.dtype).newbyteorder("<")).astype(spec.dtype)
        task, scores = unpack_task(packed["task"]), np.array(packed["probe_scores"])
        classes = Classes.of(model, packed["class_names"], None, own_values=task.name != "value")
        return cls(model, spec, task, classes, probes.reshape(-1, *spec.shape), scores)


def _with_fit(spec: FrameSpec, model: Model, options: TaskOptions) -> FrameSpec:
    """`spec` with the way that images are fitted to it. It names none for a stretch with no boxes to place."""
    if options.fit and spec.kind != "image":
        raise UsageError("--fit is for images, and windows are never resampled; leave it out")
    fit = options.fit or model.fit
    return replace(spec, fit=None if fit == "stretch" and not model.head else fit)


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
