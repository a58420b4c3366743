"""A frame's answer, whatever the task, as both ends hold it and as users see it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from edgepacb.result import Detection, Label

MAX_BOXES = 300
MAX_NUMBERS = 1024  # in a value, and labels in a set
BOX_STEPS = 10  # to a pixel
SCORE_STEPS = 1000  # of a box's score


class Class(NamedTuple):
    """One of the model's classes."""

    column: int
    label: Label
    name: str


class Box(NamedTuple):
    """One detected object, by its corners."""

    column: int
    score: float
    x1: float
    y1: float
    x2: float
    y2: float


class Answer(NamedTuple):
    """What a task makes of one frame, with classes as column numbers. Each task fills its own fields."""

    column: int | None = None  # the one label, or whether a value raises its alarm
    score: float | None = None
    columns: tuple[int, ...] | None = None  # a set of labels, in order
    value: float | tuple[float, ...] | None = None
    boxes: tuple[Box, ...] | None = None  # best first

    @property
    def classes(self) -> tuple[int, ...]:
        """The columns that it names."""
        if self.column is not None:
            return (self.column,)
        return self.columns or tuple(box.column for box in self.boxes or ())

    def named(self, class_of: Callable[[int], Class]) -> dict[str, Any]:
        """The fields of a `Result` that it fills."""
        fields: dict[str, Any] = {}
        if self.column is not None:
            _, fields["label"], fields["class_name"] = class_of(self.column)
            fields["score"] = self.score
        if self.columns is not None:
            fields["labels"] = [class_of(column).label for column in self.columns]
            fields["class_names"] = [class_of(column).name for column in self.columns]
        if self.value is not None:
            fields["value"] = list(self.value) if isinstance(self.value, tuple) else self.value
        if self.boxes is not None:
            fields["detections"] = [
                Detection(class_of(column).label, class_of(column).name, score, corners)
                for column, score, *corners in self.boxes
            ]
        return fields
