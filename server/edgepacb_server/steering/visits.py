"""One camera's visits of each watched class: those reported, the ticks that may hide others, and their tallies."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple, TypeAlias

from edgepacb_server.bounds.tally import Tally
from edgepacb_server.steering.sight import Instant

Watched: TypeAlias = int | None  # a class's column, or None for a visit by any class

GAP = 2.0  # seconds without a report, which end a visit
DEFAULT_AIM = 0.05
_REMEMBERED = 32  # visits of each class, and ticks


class Suspect(NamedTuple):
    """A changed tick near which these classes were not reported."""

    moment: Instant
    watched: list[Watched]
    kept: bool  # the sensor had its original


class Visits:
    """The month's account of one camera's visits. Frames may come twice, or a little out of order."""

    def __init__(self, aims: Mapping[Watched, float], delta: float) -> None:
        self._aims, self._delta = aims, delta
        self._spans: dict[Watched, list[list[float]]] = {each: [] for each in aims}  # of reports, the freshest last
        self._waiting: dict[Instant, bool] = {}  # changed ticks whose 2 s have yet to pass, and whether each is kept
        self._ticks: list[Instant] = []  # the last ones
        self._begin_month("")

    def bound(self, watched: Watched) -> int:
        """The most visits missed this month, with probability 1 − δ."""
        return self.tallies[watched].bound + sum(
            not self.was_reported(watched, each.at) for each in list(self._waiting)
        )

    def see(
        self, moment: Instant, reported: Collection[Watched], *, changed_tick: bool, kept: bool
    ) -> Iterator[Suspect]:
        """Take a frame's served answer, and give the suspects whose time has come. Each must then be drawn for."""
        if (month := month_of(moment.at)) > self.month or month[:4] < str(int(self.month[:4]) - 1):
            self._begin_month(month)
        for watched in reported:
            self.report(watched, moment.at)
        if changed_tick and moment not in self._ticks:
            self._waiting[moment] = kept
            self._ticks = [*self._ticks[1 - _REMEMBERED :], moment]
        for tick in [each for each in self._waiting if abs(moment.at - each.at) > GAP or moment.stream != each.stream]:
            was_kept = self._waiting.pop(tick)
            if unreported := [each for each in self._aims if not self.was_reported(each, tick.at)]:
                yield Suspect(tick, unreported, was_kept)

    def report(self, watched: Watched, at: float) -> None:
        spans = self._spans[watched]
        if span := self._span_near(watched, at):
            spans.remove(span)
            spans.append([min(span[0], at), max(span[1], at)])
        else:
            spans[:] = [*spans[1 - _REMEMBERED :], [at, at]]
            self.tallies[watched].reported += 1

    def was_reported(self, watched: Watched, at: float) -> bool:
        return self._span_near(watched, at) is not None

    def pack(self) -> list[Any]:
        classes = [[each, asdict(self.tallies[each]), self.late[each], self._spans[each]] for each in self._aims]
        return [self.month, classes, list(self._waiting.items()), self._ticks]

    def restore(self, packed: list[Any]) -> None:
        """A class that is newly watched starts from nothing."""
        self.month, classes, waiting, ticks = packed
        self._waiting, self._ticks = {Instant(*tick): kept for tick, kept in waiting}, list(map(Instant._make, ticks))
        for watched, tally, late, spans in classes:
            if watched in self._aims and tally["delta"] == self._delta:
                self.tallies[watched] = Tally(**tally | {"aim": self._aims[watched]})
                self.late[watched], self._spans[watched] = late, spans

    def _span_near(self, watched: Watched, at: float) -> list[float] | None:
        return next((span for span in reversed(self._spans[watched]) if span[0] - GAP <= at <= span[1] + GAP), None)

    def _begin_month(self, month: str) -> None:
        self.month = month
        self.tallies = {each: Tally(aim, self._delta) for each, aim in self._aims.items()}
        self.late = dict.fromkeys(self._aims, 0)  # the visits that only an audit found


def month_of(at: float) -> str:
    """Such as 2026-03, in UTC."""
    return time.strftime("%Y-%m", time.gmtime(min(max(at, 0), 2**37)))
