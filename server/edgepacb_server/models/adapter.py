"""The base of models that other code runs: it splits frames into batches, and checks every answer."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import EdgepacbError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.placement import Size
from edgepacb.frames.spec import Fit
from edgepacb.protocol.arrays import TYPES
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import FINGERPRINT_WIDTH, Candidates, Head, Model, Output, Scores
from edgepacb_server.models.detectors.decoding import decode, fingerprints, likely_units
from edgepacb_server.models.detectors.evidence import Clues
from edgepacb_server.models.detectors.families import FAMILIES
from edgepacb_server.models.detectors.heads import Outputs, recognise
from edgepacb_server.models.detectors.returns import as_array
from edgepacb_server.models.inputs.preprocessing import Preprocessor
from edgepacb_server.models.options import HEADS, ModelOptions
from edgepacb_server.models.traits import Traits

# A network's activations are many times its input, so both limits are modest.
_MOST_FRAMES = 256
_MOST_SAMPLES = 1 << 20
_LOG_OF_ZERO = math.log(math.ulp(0.0))
_FOR_ROWS = "If it takes one frame at a time, give --model-batch 1"
_FOR_MAPS = f"For masks and the like, give --distance. If it is a detector, give --head one of {', '.join(HEADS)}"


class Adapter(Model):
    """A model that someone else's code runs. `name` is what messages call it."""

    _preprocessor: Preprocessor

    def __init__(self, name: str, options: ModelOptions, traits: Traits) -> None:
        self.name = name
        self.options = options
        self.traits = traits
        self._columns: int | None = None
        self._may_detect = False  # whether its next answer is to show if it is a detector
        if traits.head:
            self.output = "probabilities"

    def _preprocessor_for(self, shape: tuple[int, ...] | None) -> Preprocessor:
        return self._preprocessor

    @abstractmethod
    def _run(self, tensor: NDArray[Any]) -> object:
        """The model's answer to one prepared input. A detector's is a dictionary of outputs. It may raise anything."""

    @property
    def digest(self) -> str | None:
        return None

    @property
    def head(self) -> Head | None:
        if (head := self.traits.head) is None:
            return None
        family = FAMILIES[head.name]
        min_score = max(family.min_score, self.traits.own_min_score)
        return Head(head.name, head.classes, min_score, head.nms_iou, family.first_class)

    @property
    def fit(self) -> Fit | None:
        return self.traits.fit or (FAMILIES[self.traits.head.name].fit if self.traits.head else None)

    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        return self._preprocessor_for(self.options.shape or (sample.shape if sample else None)).spec_for(sample)

    def scores(self, frames: Frame) -> Scores:
        if not len(frames):
            return np.empty((0, FINGERPRINT_WIDTH if self.head else self._columns or len(self.classes or ())))
        parts = [
            fingerprints(self._decoded(answer, rows, frames, 0.0)[:count])
            if self.traits.head
            else self._finite(self._table(answer, rows)[:count])
            for answer, rows, count in self._answers(frames, self._run)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def outputs(self, frames: Frame) -> list[Output]:
        batched = "n" in self._preprocessor_for(frames.shape[1:]).layout_for(frames.shape[1:]).axes

        def run(tensor: NDArray[Any]) -> NDArray[np.object_]:
            answer: Any = self._run(tensor)
            whole = not batched or isinstance(answer, str | Mapping) or getattr(answer, "ndim", 1) == 0
            return np.fromiter(map(as_array, [answer] if whole else answer), object)

        found: list[Output] = []
        for answers, rows, count in self._answers(frames, run):
            if len(answers) != rows:
                raise ModelError(
                    f"{self.name} gave {len(answers)} answers for a batch of {rows}; it must give one for each frame"
                )
            found += map(self._output_in, answers[:count])
        return found

    def _output_in(self, array: NDArray[Any]) -> Output:
        if array.size == 1 and isinstance(text := array.item(), str):
            return text
        if array.dtype.name not in TYPES or not array.size:
            raise ModelError(f"{self.name} must give one array of numbers, or one text, for each frame")
        if not np.isfinite(array).all():
            raise ModelError(f"{self.name} gave NaN or infinite numbers; give a number in place of what is missing")
        return array

    def candidates(self, frames: Frame, floor: float) -> list[Candidates]:
        if frames.ndim < 3:
            raise ModelError(f"boxes lie in images, and {self.name} was given rows of samples; give --shape H,W[,C]")
        found: list[Candidates] = []
        for answer, rows, count in self._answers(frames, self._run) if len(frames) else ():
            found += self._decoded(answer, rows, frames, max(floor, 0.0))[:count]
        if self.traits.head and self.traits.head.box_units == "shares":
            size = np.array(frames.shape[2:0:-1] * 2, np.float32)  # width, height, width, height
            found = [each._replace(boxes=each.boxes * size) for each in found]
        return found

    def _recognise(self, outputs: Outputs, answer: Mapping[str, Any], size: Size) -> None:
        """For a model that declares no outputs, from its first answer."""
        if head := recognise(self.name, outputs, self.options, Clues(lambda: answer, size)):
            self.traits, self.output = replace(self.traits, head=head), "probabilities"
        self._may_detect = False

    def _decoded(self, answer: Any, rows: int, frames: Frame, floor: float) -> list[Candidates]:
        """In the model's units. The first boxes that it gives settle those, unless the user has."""
        if (head := self.traits.head) is None:
            raise ModelError(f"{self.name} gives no boxes; give a detector, or choose another --task")
        try:
            found = decode(head, answer, rows, size_of(frames.shape[1:]), floor)
        except (ValueError, TypeError, IndexError) as error:
            raise ModelError(
                f"the answer of {self.name} does not fit the head {head.name}: {error}. "
                "Give another --head, or wrap it in a function that gives each frame's boxes, scores and classes"
            ) from None
        if head.box_units is None and (units := likely_units(found)):
            self.traits = replace(self.traits, head=replace(head, box_units=units))
        return found

    def _packed_settings(self) -> dict[str, Any]:
        traits = self.traits.pack()
        return {"options": self.options.pack()} | ({"traits": traits} if traits else {})

    def _most_frames(self, frame: Frame) -> int:
        samples = max(frame.size, math.prod(self.traits.edges), 3 * math.prod(self.traits.uncropped))
        return self.options.model_batch or max(1, min(_MOST_FRAMES, _MOST_SAMPLES // samples))

    def _answers(self, frames: Frame, run: Callable[[NDArray[Any]], object]) -> Iterator[tuple[Any, int, int]]:
        """For each batch: what `run` gave, the batch's size, and how many of its frames are not padding."""
        preprocessor = self._preprocessor_for(frames.shape[1:])
        layout = preprocessor.layout_for(frames.shape[1:])
        step = layout.batch or self._most_frames(frames[0])
        for start in range(0, len(frames), step):
            batch = frames[start : start + step]
            count = len(batch)
            if layout.batch and count < layout.batch:
                batch = batch[np.minimum(np.arange(layout.batch), count - 1)]
            try:
                tensor = preprocessor.tensor(batch)
                answer = run(tensor if "n" in layout.axes else tensor[0])
                answer = answer if self.traits.head else as_array(answer)
            except ModelError:
                raise
            except (Exception, SystemExit) as error:
                raise ModelError(f"{self.name} failed on a batch of {len(batch)}: {describe(error)}") from error
            yield answer, len(batch), count

    def _table(self, answer: NDArray[Any], rows: int) -> Scores:
        """A row for each frame. Axes of length one, as in N×K×1×1, carry nothing."""
        if answer.dtype.kind not in "fiub":
            raise ModelError(
                f"{self.name} gave values that are not numbers; it must give a row of scores a frame. For texts, "
                "give --distance equal"
            )
        if rows == 1 and answer.ndim < 2:
            answer = answer.reshape(1, -1)
        if answer.shape[:1] != (rows,) or answer.size == 0 or sum(size > 1 for size in answer.shape[1:]) > 1:
            raise ModelError(
                f"{self.name} gave an array of shape {answer.shape} for a batch of {rows}; "
                f"it must give one row of scores a frame. {_FOR_MAPS if answer.ndim > 2 else _FOR_ROWS}"
            )
        table = answer.reshape(rows, -1)
        columns = table.shape[1]
        if columns == 1 and table.dtype.kind in "iu" and not self.traits.values:
            raise ModelError(
                f"{self.name} gave one whole number a frame, which looks like a label; it must give scores, "
                "such as logits or probabilities. If it has an output for them, name that with --model-output. "
                "If the number is a count or a measurement, give --task value"
            )
        if self.classes and max(columns, 2) != len(self.classes):
            raise ModelError(f"{self.name} gave {columns} scores for its {len(self.classes)} classes; give one a class")
        self._columns = self._columns or columns
        if columns != self._columns:
            raise ModelError(f"{self.name} gave {columns} scores a frame, after {self._columns}; they must not change")
        return table.astype(np.float64)

    def _finite(self, scores: Scores) -> Scores:
        if np.isfinite(scores).all():
            return scores
        # Among log-probabilities −∞ is no fault: it is the log of a probability that rounded to 0.
        impossible = np.isneginf(scores)
        with np.errstate(over="ignore"):
            totals = np.exp(scores[~np.isfinite(scores).all(axis=1)]).sum(axis=1)
        if not np.allclose(totals, 1, atol=0.01):
            raise ModelError(
                f"{self.name} gave NaN or infinite scores; check its weights, and that frames are scaled as in training"
            )
        return np.where(impossible, min(_LOG_OF_ZERO, scores[~impossible].min()), scores)


def size_of(shape: tuple[int, ...]) -> Size:
    """The height and width of frames of this shape."""
    height, width, *_ = *shape, 1, 1
    return height, width


def describe(error: BaseException) -> str:
    """Someone else's exception, in one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, EdgepacbError) else f"{type(error).__name__}: {text[:600]}".removesuffix(": ")
