"""The interface of every model, whatever runs it."""

from abc import ABC, abstractmethod
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames import Frame, FrameSpec
from edgepacb.result import Label

Scores: TypeAlias = NDArray[np.float64]
ScoreKind: TypeAlias = Literal["logits", "probabilities", "margins"]


class Model(ABC):
    """A function from frames, in their own shape and type, to a row of scores for each. Threads may share it."""

    classes: tuple[Label, ...] | None = None  # each class's own value, where the model names them
    class_names: tuple[str, ...] | None = None  # each column's name, where the model says; labels stay as they are
    output: ScoreKind | None = None  # what the scores are, where the model says; margins have no probability

    @abstractmethod
    def scores(self, frames: Frame) -> Scores:
        """Finite scores of shape (frames, classes), or (frames, 1) for one binary output; else a ModelError."""

    @property
    def thresholds(self) -> dict[int, float]:
        """The probability from which the model itself chooses a column, where it does not just take the top score."""
        return {}

    def own_columns(self, frames: Frame) -> NDArray[np.int64] | None:
        """The column that the model itself chooses for each frame, or None if it takes no decision of its own."""
        return None

    @abstractmethod
    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        """The spec to which frames like `sample` are fitted. Without a sample, the model alone must tell."""

    @property
    @abstractmethod
    def digest(self) -> str | None:
        """SHA-256 of the model's content, or None where that cannot be read (callables, remote models)."""

    @abstractmethod
    def pack(self) -> dict[str, Any]:
        """Plain values for msgpack, from which `unpack_model` makes the model again."""
