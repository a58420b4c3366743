"""The geometry of the chart of flips against bytes."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Spot: TypeAlias = tuple[float, float]  # bytes a frame, flip rate

HEADROOM = 4  # the top of the chart, in multiples of η


class Series(NamedTuple):
    """One line of the chart."""

    title: str
    style: str  # a class of the page's style sheet
    spots: Sequence[Spot]


class Chart:
    """Axes that hold every spot up to HEADROOM times η, with bytes on a logarithmic scale."""

    left, right, top, bottom = 64, 840, 14, 332  # of the plot, in the drawing's units

    def __init__(self, series: Sequence[Series], chosen: Spot, eta: float) -> None:
        self.series, self.chosen = series, chosen
        highest = min(1.0, HEADROOM * eta)
        lengths = [max(length, 1) for each in series for length, rate in (*each.spots, chosen) if rate <= highest]
        self._low, self._high = low, high = math.log10(min(lengths) / 1.3), math.log10(max(lengths) * 1.15)
        steps = (1,) if high - low > 3.5 else (1, 2, 5) if high - low > 0.8 else range(1, 10)
        ticks = (step * 10.0**power for power in range(max(0, math.floor(low)), math.ceil(high)) for step in steps)
        self.lengths = [tick for tick in ticks if low <= math.log10(tick) <= high]
        self.rates = [highest * step / HEADROOM for step in range(HEADROOM + 1)]

    def x(self, length: float) -> float:
        share = (math.log10(max(length, 1)) - self._low) / (self._high - self._low)
        return round(self.left + share * (self.right - self.left), 1)

    def y(self, rate: float) -> float:
        return round(self.bottom - rate / self.rates[-1] * (self.bottom - self.top), 1)
