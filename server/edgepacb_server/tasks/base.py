"""The interface of a task: what an answer is, when two differ, and how far one is from changing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import UsageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.placement import Placement
from edgepacb.protocol.answers import Answer
from edgepacb_server.arrays import Flags, Floats
from edgepacb_server.models.base import Model, Scores
from edgepacb_server.tasks.class_names import ClassNames
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.options import TaskOptions

Answers: TypeAlias = NDArray[np.object_]  # each element is an Answer


class Probed(NamedTuple):
    """A few frames from which a task is set up, and the task's `scores` of them."""

    spec: FrameSpec
    frames: Frame
    scores: Scores


class Decided(NamedTuple):
    """The answer to each frame of a batch."""

    answers: Sequence[Answer]
    margins: Floats  # how far each is from flipping; 0 is a tie


@dataclass(frozen=True)
class Task(ABC):
    """One kind of answer, with the user's settings for it. Its fields are plain values, which a bundle stores.

    Its methods take only the kind of `Answer` that its own `decide` gives.
    """

    name: ClassVar[str]
    takes: ClassVar[tuple[str, ...]]  # the fields of TaskOptions that are particular to it
    key: ClassVar[str]  # the field of a result that holds its answer
    tracks_moves: ClassVar[bool] = False  # whether `moved` is a sign of doubt
    reads_scores: ClassVar[bool] = True  # whether the model's numbers are scores, for classes or for boxes

    @classmethod
    @abstractmethod
    def of(cls, options: TaskOptions, model: Model, probed: Probed, names: ClassNames | None) -> tuple[Self, Classes]:
        """The task and its classes, from a few frames and the user's class `names`."""

    @classmethod
    def scores(cls, model: Model, frames: Frame) -> Scores:
        """A row of numbers for each frame, by which a model is known to be unchanged."""
        return model.scores(frames)

    @abstractmethod
    def decide(self, model: Model, frames: Frame) -> Decided: ...

    def estimate(self, model: Model, frames: Frame, lossy: Sequence[bool]) -> Decided:
        """As `decide`, but each `lossy` frame gets the likeliest answer of its original, which may not be its own."""
        return self.decide(model, frames)

    @abstractmethod
    def flipped(self, served: Any, original: Any) -> bool: ...

    @abstractmethod
    def describe(self, classes: Classes) -> str:
        """A sentence that says what the answer is, and what counts as a flip."""

    @property
    def required(self) -> Collection[int]:
        """The classes that the user singled out, without which a sample shows nothing that matters."""
        return ()

    @property
    def has_classes(self) -> bool:
        return True

    def groups(self, original: Any) -> Collection[int]:
        """The classes whose protection covers a frame with this original answer."""
        return tuple(original.classes)

    def lost(self, served: Any, original: Any, column: int) -> bool:
        """Whether a frame in that class's group counts against the class's own η."""
        return self.flipped(served, original)

    def sightings(self, served: Any, protected: Collection[int]) -> dict[int, float]:
        """The watched classes in an answer that users get, each with how well it was seen. They make events."""
        return {column: 1.0 for column in served.classes if column in protected or column in self.required}

    def is_empty(self, answer: Any) -> bool:
        """Whether the answer reports nothing. Only a task that can say so overrides this."""
        return False

    def doubt(self, margin: float) -> float:
        """About how many parts of an answer with this margin could tip either way. 0 if margins have no scale."""
        return 0.0

    def moved(self, answer: Any, earlier: Any) -> float:
        """How far a frame's answer has come since its last round, in the units of the margins."""
        return 0.0

    def straying(self, model: Model, originals: Frame) -> Callable[[Frame], float]:
        """A measure of how far lossy copies of these frames move the model, for where flips are too rare to count."""
        scores = model.scores(originals)
        return lambda frames: float(np.abs(model.scores(frames) - scores).mean())

    def served(self, answer: Any, placement: Placement) -> Any:
        """The part of an answer that users get."""
        return answer

    def losses(self, served: Answers, originals: Answers, column: int | None = None) -> Flags:
        """`flipped` for each pair, or with a protected `column`, whether that class was there and is lost."""

        def loss(answer: Answer, original: Answer) -> bool:
            if column is None:
                return self.flipped(answer, original)
            return column in self.groups(original) and self.lost(answer, original, column)

        return np.asarray(np.frompyfunc(loss, 2, 1)(served, originals), bool)

    def identity(self) -> Any:
        """What tells it from any other task, even if it cannot be packed."""
        return self.pack()

    def pack(self) -> Any:
        return {"task": self.name, **asdict(self)}


def as_array(answers: Sequence[Answer]) -> Answers:
    return np.fromiter(answers, object, len(answers))


def within(value: object, flag: str, low: float = -math.inf, high: float = math.inf) -> float:
    """An option's value as a float, if it is finite and lies from `low` to `high`."""
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        limits = (f" from {low:g}" if low > -math.inf else "") + (f" to {high:g}" if high < math.inf else "")
        raise UsageError(f"{flag} is {value!r}; give a finite number{limits}")
    return float(value)
