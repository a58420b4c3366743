"""Flip rate against bytes, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple, TypeAlias

from edgepacb_server.bundle.certificate import percent

Spot: TypeAlias = tuple[float, float]  # bytes a frame, flip rate

_WIDTH, _HEIGHT = 860, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 20, 14, 48
HEADROOM = 4  # the top of the chart, in multiples of η


class Series(NamedTuple):
    title: str
    style: str  # a class of the page's style sheet
    spots: Sequence[Spot]


def chart(series: Sequence[Series], chosen: Spot, eta: float, passing: float) -> str:
    """`passing` is the highest flip rate that the test would have passed."""
    top = min(1.0, HEADROOM * eta)
    lengths = [max(length, 1) for each in series for length, rate in (*each.spots, chosen) if rate <= top]
    low, high = math.log10(min(lengths) / 1.3), math.log10(max(lengths) * 1.15)

    def x(length: float) -> float:
        return round(_LEFT + (math.log10(max(length, 1)) - low) / (high - low) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(rate: float) -> float:
        return round(_HEIGHT - _BOTTOM - rate / top * (_HEIGHT - _TOP - _BOTTOM), 1)

    right, floor = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
    parts = [f'<clipPath id="plot"><rect x="{_LEFT}" y="{_TOP}" width="{right - _LEFT}" height="{floor}"/></clipPath>']
    for tick in _ticks(low, high):
        parts.append(f'<path class="grid" d="M{x(tick)} {_TOP}V{floor}"/>')
        parts.append(f'<text x="{x(tick)}" y="{floor + 18}" text-anchor="middle">{tick:,.0f}</text>')
    for rate in (top * step / HEADROOM for step in range(HEADROOM + 1)):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(rate)}H{right}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(rate) + 4}" text-anchor="end">{percent(rate)}</text>')
    for rate, title, shift in ((eta, "η", -5), (passing, "most that passes", 14 if passing > eta / 4 else -5)):
        parts.append(f'<path class="limit" d="M{_LEFT} {y(rate)}H{right}"/>')
        parts.append(f'<text x="{right - 4}" y="{y(rate) + shift}" text-anchor="end">{title}</text>')
    for each in series:
        points = " ".join(f"{x(length)},{y(rate)}" for length, rate in each.spots)
        parts.append(f'<polyline class="line {each.style}" clip-path="url(#plot)" points="{points}"/>')
    parts.append(f'<circle class="chosen" cx="{x(chosen[0])}" cy="{y(chosen[1])}" r="6"/>')
    parts.append(f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 6}" text-anchor="middle">payload bytes a frame</text>')
    parts.append(f'<text transform="translate(13 {floor / 2}) rotate(-90)" text-anchor="middle">flip rate</text>')
    keys = "".join(f'<span><i class="{each.style}"></i>{escape(each.title)}</span>' for each in series if each.spots)
    return (
        f'<svg class="chart" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Flip rate against bytes">'
        f'{"".join(parts)}</svg><p class="legend"><span><b></b>certified setting</span>{keys}</p>'
    )


def _ticks(low: float, high: float) -> list[float]:
    steps = (1,) if high - low > 3.5 else (1, 2, 5) if high - low > 0.8 else (1, 2, 3, 4, 5, 6, 7, 8, 9)
    ticks = (step * 10.0**power for power in range(max(0, math.floor(low)), math.ceil(high)) for step in steps)
    return [tick for tick in ticks if low <= math.log10(tick) <= high]
