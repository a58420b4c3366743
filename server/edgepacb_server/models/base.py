"""The interface of every model, whatever runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.spec import Fit
from edgepacb.result import Label
from edgepacb_server.errors import ModelError

Scores: TypeAlias = NDArray[np.float64]
Output: TypeAlias = NDArray[Any] | str
ScoreKind: TypeAlias = Literal["logits", "probabilities", "margins"]

FINGERPRINT_WIDTH = 16


class Candidates(NamedTuple):
    """The boxes that a detector proposes for one frame, best first, before any suppression of ours."""

    boxes: NDArray[np.float32]  # (M, 4): x1, y1, x2, y2 in the pixels of the frame that `candidates` was given
    scores: NDArray[np.float32]  # (M,), in [0, 1]
    columns: NDArray[np.int64]  # (M,)


class Head(NamedTuple):
    """A detector's kind of output, with the defaults of its family."""

    name: str
    classes: int | None  # how many, where the model says
    min_score: float
    nms_iou: float | None  # None if it needs no suppression, or has done it
    first_class: int | None  # the number that it gives its first class, where its family tells


class Model(ABC):
    """A function from frames, in their own shape and type, to a row of scores for each. Threads may share it."""

    classes: tuple[Label, ...] | None = None  # each class's own value, where the model names them
    class_names: tuple[str, ...] | None = None  # each column's name, where the model says; labels stay as they are
    output: ScoreKind | None = None  # what the scores are, where the model says; margins have no probability

    @abstractmethod
    def scores(self, frames: Frame) -> Scores:
        """Finite scores of shape (frames, classes), or (frames, 1) for one binary output; else a ModelError.

        A detector gives a fingerprint for probes: its `FINGERPRINT_WIDTH` best scores, padded with 0.
        """

    def outputs(self, frames: Frame) -> list[Output]:
        """All that it gives for each frame: a text, or an array of finite numbers in any shape; else a ModelError."""
        return list(self.scores(frames))

    @property
    def fit(self) -> Fit | None:
        """How its training images were brought to size, where it says. A detector always does."""
        return None

    @property
    def head(self) -> Head | None:
        """None unless it is a detector. A function, or a remote model with no metadata, tells on its first call."""
        return None

    def candidates(self, frames: Frame, floor: float) -> list[Candidates]:
        """Each frame's boxes that score at least `floor`, without NaN and empty ones."""
        raise ModelError("the model gives no boxes; give a detector, or choose another --task")

    @property
    def thresholds(self) -> dict[int, float]:
        """The probability from which the model itself chooses a column, where it does not just take the top score."""
        return {}

    def own_columns(self, frames: Frame) -> NDArray[np.int64] | None:
        """The column that the model itself chooses for each frame, or None if it takes no decision of its own."""
        return None

    @property
    def device(self) -> str | None:
        """What it runs on, where edgepacb chooses that."""
        return None

    def accelerate(self, agrees: Callable[[], bool]) -> None:  # noqa: B027
        """Move to the first accelerator on which `agrees()` is true, if there is one."""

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
