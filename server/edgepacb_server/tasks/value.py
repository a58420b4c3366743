"""Values: a measurement kept within a tolerance, or a score kept on its side of an alarm's level."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.frames import Frame
from edgepacb.protocol.answers import MAX_NUMBERS, Measurement
from edgepacb_server.arrays import Floats
from edgepacb_server.models.base import Model
from edgepacb_server.tasks.base import Decided, Probed, Task, within
from edgepacb_server.tasks.class_names import ClassNames
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.options import TaskOptions

_ALARM_NAMES = ("normal", "alarm")


@dataclass(frozen=True)
class Value(Task):
    """The task whose answer is the model's number or numbers. It has either a tolerance or an alarm's level.

    A tolerance has no boundary to be near, so its margins are all 1, and the doubt comes from σ_c and from `moved`.
    """

    name = "value"
    takes = ("tolerance", "alarm_above", "alarm_below")
    key = "value"
    tracks_moves = True
    reads_scores = False

    tolerance: float | None = None
    level: float = 0.0
    side: int = 0  # of the level on which the alarm is raised: 1 above, −1 below

    @classmethod
    def of(cls, options: TaskOptions, model: Model, probed: Probed, names: ClassNames | None) -> tuple[Self, Classes]:
        if len(options.particular()) != 1:
            raise UsageError("say when a value has changed, with one of --tolerance, --alarm-above and --alarm-below")
        count = probed.scores.shape[1]
        if options.tolerance is not None:
            if count > MAX_NUMBERS:
                raise UsageError(f"a value may have {MAX_NUMBERS:,} numbers, not {count:,}; use --distance")
            if names is not None:
                raise UsageError("a value with a --tolerance has no classes; leave out --class-names")
            return cls(tolerance=within(options.tolerance, "--tolerance", 0)), Classes((), ())
        if count > 1:
            raise UsageError(
                f"an alarm watches one number and the model gives {count}; wrap it in a function that gives that one"
            )
        classes = Classes.of(model, names or _ALARM_NAMES, 2, own_values=False)
        if options.alarm_above is not None:
            return cls(level=within(options.alarm_above, "--alarm-above"), side=1), classes
        return cls(level=within(options.alarm_below, "--alarm-below"), side=-1), classes

    def decide(self, model: Model, frames: Frame) -> Decided:
        table = model.scores(frames)
        values = table[:, 0].tolist() if table.shape[1] == 1 else list(map(tuple, table.tolist()))
        if self.tolerance is not None:
            return Decided([Measurement(value) for value in values], np.ones(len(values)))
        alarms = (self.side * (table[:, 0] - self.level) > 0).astype(int).tolist()
        margins = np.abs(self._relative(table[:, 0]) - self._relative(self.level))
        return Decided([Measurement(value, alarm) for alarm, value in zip(alarms, values, strict=True)], margins)

    def flipped(self, served: Measurement, original: Measurement) -> bool:
        if self.tolerance is None:
            return served.alarm != original.alarm
        return _distance(served, original) > self.tolerance

    def moved(self, answer: Measurement, earlier: Measurement) -> float:
        if self.tolerance is None:
            return abs(float(self._relative(answer.value) - self._relative(earlier.value)))
        return _distance(answer, earlier) / (self.tolerance or 1.0)

    def sightings(self, served: Measurement, protected: Collection[int]) -> dict[int, float]:
        return {1: _distance(served, Measurement(self.level))} if served.alarm else {}

    def is_empty(self, answer: Measurement) -> bool:
        return answer.alarm == 0

    def describe(self, classes: Classes) -> str:
        if self.tolerance is not None:
            return f"The answer is the model's value, and a frame flips when that is off by over {self.tolerance:g}."
        return (
            f"The alarm is raised {'above' if self.side > 0 else 'below'} {self.level:g}, and a frame flips when the "
            "alarm differs. The value itself is not kept."
        )

    @property
    def has_classes(self) -> bool:
        return self.tolerance is None

    @property
    def required(self) -> Collection[int]:
        return (1,) if self.tolerance is None else ()

    def _relative(self, values: object) -> Floats:
        """Logarithmic from a tenth of the level up, since anomaly scores err by a share of their size."""
        scaled: Floats = np.arcsinh(np.asarray(values, float) / (abs(self.level) / 10 or 1.0))
        return scaled


def _distance(one: Measurement, other: Measurement) -> float:
    if isinstance(one.value, float) and isinstance(other.value, float):
        return abs(one.value - other.value)
    return float(np.abs(np.asarray(one.value) - np.asarray(other.value)).max())
