"""Masks, from what a segmentation model gives: classes, one score a pixel, or a score for each class."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from edgepacb.protocol.answers import MAX_NUMBERS
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import Model, ScoreKind
from edgepacb_server.tasks.scores import FLOOR, as_probabilities, kind_of

_MEND = "wrap it in a function that gives each pixel's class as a whole number"


@dataclass(frozen=True)
class MaskReader:
    """The way in which one model's output becomes a mask. Axes of length one are dropped first."""

    axis: int | None = None  # of the classes' scores
    output: ScoreKind | None = None  # of the scores; None where the numbers are classes

    @classmethod
    def of(cls, outputs: NDArray[Any], frame: tuple[int, ...], model: Model, stated: ScoreKind | None) -> Self:
        """From the outputs for a few frames. `frame` is their height and width, or a window's length."""
        shape = outputs[0].squeeze().shape
        if outputs.dtype.kind != "f" or (outputs.max() > 1 and len(shape) <= len(frame) and _are_whole(outputs)):
            return cls()
        if len(shape) <= len(frame):
            return cls(output=kind_of(outputs, model, stated))
        misfits = {0: _misfit(shape[1:], frame), -1: _misfit(shape[:-1], frame)}
        if len(shape) > len(frame) + 1 or misfits[0] == misfits[-1]:
            raise ModelError(f"nothing shows which axis of the model's {shape} scores holds the classes; {_MEND}")
        return cls(axis=min(misfits, key=misfits.__getitem__), output=kind_of(outputs, model, stated))

    def __call__(self, output: NDArray[Any]) -> NDArray[Any]:
        mask = output.squeeze()
        if self.axis is not None:
            mask = mask.argmax(axis=self.axis)
        elif self.output is not None:
            mask = as_probabilities(mask) > 0.5 if self.output == "probabilities" else mask > 0
        if not (0 <= mask.min() <= mask.max() < MAX_NUMBERS and _are_whole(mask)):
            raise ModelError(
                f"a mask's classes are whole numbers from 0 to {MAX_NUMBERS - 1:,}, and the model's run from "
                f"{mask.min():g} to {mask.max():g}; {_MEND}"
            )
        return mask.astype(np.uint8 if mask.max() < 256 else np.uint16)

    def doubtful(self, output: NDArray[Any]) -> float | None:
        """How many pixels are expected to have another class, by their scores, if there are any."""
        if self.output is None:
            return None
        scores = output.squeeze().astype(np.float32)
        if self.axis is not None:
            second, best = np.partition(np.moveaxis(scores, self.axis, 0), -2, axis=0)[-2:]
            scores = best / (best + second + FLOOR) if self.output == "probabilities" else best - second
        chances = np.minimum(scores, 1 - scores).clip(0) if self.output == "probabilities" else expit(-np.abs(scores))
        return float(chances.sum())


def _are_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def _misfit(sides: tuple[int, ...], frame: tuple[int, ...]) -> float:
    """How unlike the frame a mask of these sides would be: in its proportions, or for a window, in its length."""
    return abs(math.log(sides[0] / math.prod(sides[1:]) * math.prod(frame[1:]) / frame[0]))
