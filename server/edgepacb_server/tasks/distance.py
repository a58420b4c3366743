"""Any answer: an array or a text, kept within a distance of the original's."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.protocol.answers import Array, Mask, Text
from edgepacb.protocol.arrays import MAX_ANSWER_BYTES, MAX_AXES
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.arrays import Flags
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import describe
from edgepacb_server.models.base import FINGERPRINT_WIDTH, Model, Output, Scores
from edgepacb_server.models.python.objects import REFERENCE, import_object, reference_to
from edgepacb_server.tasks import distances
from edgepacb_server.tasks.base import Answers, Decided, Probed, Task, within
from edgepacb_server.tasks.class_names import ClassNames
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.masks import MaskReader
from edgepacb_server.tasks.options import TaskOptions

_BUILT_IN: dict[str, Callable[[Any, Any], object]] = {
    "cosine": distances.cosine,
    "iou": distances.iou,
    "equal": distances.equal,
}
_ROUNDING = 1e-5  # how far from 0 rounding may take the distance between equal answers
_FAR = 1e6  # tolerances
_SAFEST = 10.0  # of margins
_warnings = ThrottledLog(logging.getLogger(__name__))


@dataclass(frozen=True)
class Distance(Task):
    """The task whose answer is whatever the model gives. A frame flips when `distance(served, original)` is too large.

    Only a mask's scores show how near it is to changing. Other margins are 1, and doubt comes from σ_c and `moved`.
    """

    name = "distance"
    takes = ("distance", "tolerance", "scores")
    key = "answer"
    tracks_moves = True
    reads_scores = False

    distance: str  # a built-in's name, or module:name
    tolerance: float
    shape: tuple[int, ...] | None  # of the model's output for a frame; None for a text
    mask: tuple[Any, ...] = ()  # for iou, the fields of its MaskReader
    unnamed: Callable[[Any, Any], object] | None = field(default=None, repr=False)  # one that cannot be imported

    def __post_init__(self) -> None:
        if not callable(self._function):
            raise UsageError(f"the distance {self.distance} is no function; give one that takes (served, original)")

    @classmethod
    def of(cls, options: TaskOptions, model: Model, probed: Probed, names: ClassNames | None) -> tuple[Self, Classes]:
        name, unnamed = _named(options.distance)
        if options.tolerance is None and name != "equal":
            raise UsageError("say how far an answer may move with --tolerance, such as 0.05 for a similarity of 0.95")
        if name != "iou" and (names is not None or options.scores):
            raise UsageError("only the masks of --distance iou have classes; leave out --class-names and --scores")
        outputs = model.outputs(probed.frames)
        shape = _shape_of(outputs[0])
        _require_shape(outputs, shape)
        if shape is None and name in ("cosine", "iou"):
            raise UsageError(f"the model gives texts, which have no {name}; give --distance equal, or your own")
        mask, classes = (), Classes((), ())
        if name == "iou":
            reader = MaskReader.of(np.array(outputs), _sides(probed.spec), model, options.scores)
            count = None if reader.axis is None else np.squeeze(outputs[0]).shape[reader.axis]
            mask, classes = astuple(reader), Classes.of(model, names, count)
        task = cls(name, within(options.tolerance or 0, "--tolerance", 0), shape, mask, unnamed)
        first = task._answer(outputs[0]).value
        if (apart := task._measure(first, first)) > _ROUNDING:
            raise UsageError(f"the distance {name} puts an answer {apart:g} from itself; give a distance, which is 0")
        return task, classes

    @classmethod
    def scores(cls, model: Model, frames: Frame) -> Scores:
        return np.array(list(map(_fingerprint, model.outputs(frames))))

    def decide(self, model: Model, frames: Frame) -> Decided:
        _require_shape(outputs := model.outputs(frames), self.shape)
        answers = list(map(self._answer, outputs))
        return Decided(answers, np.array(list(map(self._margin, outputs, answers))))

    def flipped(self, served: Array | Text, original: Array | Text) -> bool:
        """For a server, which must go on: where the distance fails, doubt must not hide a flip."""
        try:
            return self._between(served, original) > self.tolerance
        except ModelError as error:
            _warnings.warn(f"a frame counts as flipped, since {error}")
            return True

    def losses(self, served: Answers, originals: Answers, column: int | None = None) -> Flags:
        """For calibration and `evaluate`, which a failing distance stops."""
        if column is not None:
            return super().losses(served, originals, column)
        return np.asarray(np.frompyfunc(self._between, 2, 1)(served, originals) > self.tolerance, bool)

    def lost(self, served: Mask, original: Mask, column: int) -> bool:
        return bool(1 - distances.overlaps(served.value, original.value)[column] > self.tolerance)

    def moved(self, answer: Any, earlier: Any) -> float:
        return min(self._between(earlier, answer) / (self.tolerance or 1.0), _FAR)

    def straying(self, model: Model, originals: Frame) -> Callable[[Frame], float]:
        answers = self.decide(model, originals).answers
        return lambda frames: float(np.mean(list(map(self.moved, answers, self.decide(model, frames).answers))))

    def is_empty(self, answer: Array | Text) -> bool:
        return not answer.classes if isinstance(answer, Mask) else answer == Text("")

    @property
    def has_classes(self) -> bool:
        return bool(self.mask)

    def describe(self, classes: Classes) -> str:
        answer = "a mask" if self.mask else "a text" if self.shape is None else "an array"
        flip = {
            "cosine": f"its cosine similarity to the original's is below {1 - self.tolerance:g}",
            "iou": f"its classes' mean IoU with the original's is below {1 - self.tolerance:g}",
            "equal": "it differs",
        }.get(self.distance, f"{self.distance} puts it over {self.tolerance:g} from the original's")
        return f"The answer is {answer}, and a frame flips when {flip}."

    def identity(self) -> dict[str, Any]:
        return {"task": self.name} | {name: getattr(self, name) for name in ("distance", "tolerance", "shape", "mask")}

    def pack(self) -> Any:
        if self.unnamed:
            raise ModelError(
                f"the distance {self.distance} cannot be saved, because a server could not import it. Put it in a "
                "module (not the main script) and give it as 'module:name'"
            )
        return self.identity()

    @cached_property
    def _function(self) -> Any:
        return self.unnamed or _BUILT_IN.get(self.distance) or import_object(self.distance, "distance")

    def _answer(self, output: Output) -> Any:
        if isinstance(output, str):
            answer: Array | Text = Text(output.encode(errors="replace").decode())
        else:
            answer = Mask.of(MaskReader(*self.mask)(output)) if self.mask else Array.of(output)
        if answer.nbytes > MAX_ANSWER_BYTES or np.ndim(output) > MAX_AXES:
            raise ModelError(
                f"an answer may have {MAX_ANSWER_BYTES:,} bytes and {MAX_AXES} axes, and the model's has "
                f"{answer.nbytes:,} and {np.ndim(output)}; wrap it in a function that gives only what you use"
            )
        return answer

    def _margin(self, output: Output, answer: Array | Text) -> float:
        """For a mask, the pixels that may change, over those that are in doubt."""
        if isinstance(output, str) or not self.mask or (doubtful := MaskReader(*self.mask).doubtful(output)) is None:
            return 1.0
        spare = 1 + self.tolerance * np.count_nonzero(answer.value)
        return spare / (doubtful + spare / _SAFEST)

    def _between(self, served: Array | Text, original: Array | Text) -> float:
        return 0.0 if served == original else self._measure(served.value, original.value)

    def _measure(self, served: Output, original: Output) -> float:
        try:
            distance = float(np.asarray(self._function(served, original)).item())
        except (Exception, SystemExit) as error:
            raise ModelError(
                f"the distance {self.distance} failed ({describe(error)}); it must give one number for any two answers"
            ) from error
        if not distance >= -_ROUNDING:
            raise ModelError(f"the distance {self.distance} gave {distance:g}; it must give 0 or more, and never NaN")
        return max(distance, 0.0)


def _named(distance: object) -> tuple[str, Callable[[Any, Any], object] | None]:
    """The distance's name, and the function itself where no name leads to it."""
    if callable(distance):
        reference = reference_to(distance)
        return (reference, None) if reference else (getattr(distance, "__name__", "function"), distance)
    if not (isinstance(distance, str) and (distance in _BUILT_IN or REFERENCE.fullmatch(distance))):
        raise UsageError(f"--distance is {distance!r}; choose from {', '.join(_BUILT_IN)}, or give MODULE:NAME")
    return distance, None


def _sides(spec: FrameSpec) -> tuple[int, ...]:
    return spec.shape[: 2 if spec.kind == "image" else 1]


def _shape_of(output: Output) -> tuple[int, ...] | None:
    return None if isinstance(output, str) else output.shape


def _require_shape(outputs: Sequence[Output], shape: tuple[int, ...] | None) -> None:
    for found in map(_shape_of, outputs):
        if found != shape:
            now, before = ("a text" if each is None else f"an array of shape {each}" for each in (found, shape))
            raise ModelError(
                f"the model gave {now} after {before}; an answer's shape must not change, so pad it to a fixed one"
            )


def _fingerprint(output: Output) -> Scores:
    """A few numbers that rounding barely moves, and other weights do."""
    if isinstance(output, str):
        digest = hashlib.shake_128(output.encode(errors="replace")).digest(FINGERPRINT_WIDTH)
        return np.frombuffer(digest, np.uint8).astype(float)
    values = np.resize(output, max(output.size, FINGERPRINT_WIDTH)).astype(float)
    return np.array([np.abs(values).max(), *map(np.mean, np.array_split(values, FINGERPRINT_WIDTH - 1))])
