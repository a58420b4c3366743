"""The base of models that other code runs: it splits frames into batches, and checks every answer."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import EdgepacbError
from edgepacb.frames import Frame, FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import Model, Scores
from edgepacb_server.models.options import ModelOptions, Traits
from edgepacb_server.models.preprocessing import Preprocessor

# A network's activations are many times its input, so both limits are modest.
_MOST_FRAMES = 256
_MOST_SAMPLES = 1 << 20
_LOG_OF_ZERO = math.log(math.ulp(0.0))
_SCORE_NAMES = ("logits", "probabilities", "predict_proba", "scores")


class Adapter(Model):
    """A model that someone else's code runs. `name` is what messages call it."""

    _preprocessor: Preprocessor

    def __init__(self, name: str, options: ModelOptions, traits: Traits) -> None:
        self.name = name
        self.options = options
        self.traits = traits
        self._columns: int | None = None

    def _preprocessor_for(self, shape: tuple[int, ...] | None) -> Preprocessor:
        return self._preprocessor

    @abstractmethod
    def _run(self, tensor: NDArray[Any]) -> object:
        """The model's answer to one prepared input. It may raise anything."""

    @property
    def digest(self) -> str | None:
        return None

    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        return self._preprocessor_for(self.options.shape or (sample.shape if sample else None)).spec_for(sample)

    def scores(self, frames: Frame) -> Scores:
        if not len(frames):
            return np.empty((0, self._columns or len(self.classes or ())))
        parts = [
            self._finite(self._table(answer, rows)[:count]) for answer, rows, count in self._answers(frames, self._run)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _packed_settings(self) -> dict[str, Any]:
        traits = self.traits.pack()
        return {"options": self.options.pack()} | ({"traits": traits} if traits else {})

    def _most_frames(self, frame: Frame) -> int:
        return self.options.model_batch or max(1, min(_MOST_FRAMES, _MOST_SAMPLES // frame.size))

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
                answer = _as_array(run(tensor if "n" in layout.axes else tensor[0]))
            except ModelError:
                raise
            except (Exception, SystemExit) as error:
                raise ModelError(f"{self.name} failed on a batch of {len(batch)}: {describe(error)}") from error
            yield answer, len(batch), count

    def _table(self, answer: NDArray[Any], rows: int) -> Scores:
        """A row for each frame. Axes of length one, as in N×K×1×1, carry nothing."""
        if answer.dtype.kind not in "fiub":
            raise ModelError(f"{self.name} gave values that are not numbers; it must give a row of scores a frame")
        if rows == 1 and answer.ndim < 2:
            answer = answer.reshape(1, -1)
        if answer.shape[:1] != (rows,) or answer.size == 0 or sum(size > 1 for size in answer.shape[1:]) > 1:
            raise ModelError(
                f"{self.name} gave an array of shape {answer.shape} for a batch of {rows}; it must be a classifier "
                "that gives one row of scores a frame. If it takes one frame at a time, give --model-batch 1"
            )
        table = answer.reshape(rows, -1)
        columns = table.shape[1]
        if columns == 1 and table.dtype.kind in "iu":
            raise ModelError(
                f"{self.name} gave one whole number a frame, which looks like a label; it must give scores, "
                "such as logits or probabilities. If it has an output for them, name that with --model-output"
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


def choose_output(name: str, outputs: dict[str, bool], wanted: str | None) -> str:
    """The output with the scores. `outputs` says of each whether it holds real numbers."""
    if wanted is not None and wanted not in outputs:
        raise ModelError(f"{name} has no output {wanted!r}; give --model-output one of {', '.join(outputs)}")
    real = [output for output, is_real in outputs.items() if is_real] or list(outputs)
    likely = [wanted] if wanted else [output for output in real if output.lower() in _SCORE_NAMES] or real
    if len(likely) != 1:
        raise ModelError(f"{name} has the outputs {', '.join(outputs)}; name the one with the scores in --model-output")
    return likely[0]


def describe(error: BaseException) -> str:
    """Someone else's exception, in one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, EdgepacbError) else f"{type(error).__name__}: {text[:600]}".removesuffix(": ")


def _as_array(answer: Any) -> NDArray[Any]:
    if isinstance(answer, list | tuple) and answer and hasattr(answer[0], "detach"):
        return np.array([_as_array(row) for row in answer])
    if hasattr(answer, "detach"):  # a PyTorch tensor: perhaps on a GPU, with gradients, or of a type that numpy lacks
        answer = answer.detach().cpu()
        answer = answer.double() if answer.is_floating_point() else answer
        return np.asarray(answer.numpy())
    return np.asarray(answer)
