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
_MONTHS = 3  # so that neither a backlog nor a clock that is wrong for a while loses this month's account


class Suspect(NamedTuple):
    """A changed tick near which these classes were not reported."""

    moment: Instant
    watched: list[Watched]
    kept: bool  # the sensor had its original


class Visits:
    """One camera's visits, by their month of capture. Frames may come twice, or out of order."""

    def __init__(self, aims: Mapping[Watched, float], delta: float) -> None:
        self.aims, self._delta = aims, delta
        self.months: dict[str, dict[Watched, Tally]] = {}  # that of the last frame is last
        self._spans: dict[Watched, list[list[float]]] = {each: [] for each in aims}  # of reports, the freshest last
        self._waiting: dict[Instant, bool] = {}  # changed ticks whose 2 s have yet to pass, and whether each is kept
        self._ticks: list[Instant] = []  # the last ones

    def tallies(self, at: float) -> dict[Watched, Tally]:
        """Those of that time's month."""
        if (month := month_of(at)) not in self.months:
            kept = list(self.months.items())[1 - _MONTHS :]
            self.months = dict([*kept, (month, {each: Tally(aim, self._delta) for each, aim in self.aims.items()})])
        return self.months[month]

    def bound(self, month: str, watched: Watched) -> int:
        """The most visits missed in that month, with probability 1 − δ."""
        waiting = (tick.at for tick in list(self._waiting) if month_of(tick.at) == month)
        return self.months[month][watched].bound + sum(not self.was_reported(watched, at) for at in waiting)

    def see(self, moment: Instant, reported: Collection[Watched], *, changed: bool, kept: bool) -> Iterator[Suspect]:
        """Take a frame's answer and whether it is a `changed` tick. Gives the suspects that must now be drawn for."""
        for watched in reported:
            self.report(watched, moment.at)
        if changed and moment not in self._ticks:
            self._waiting[moment] = kept
            self._ticks = [*self._ticks[1 - _REMEMBERED :], moment]
            month, tallies = month_of(moment.at), self.tallies(moment.at)
            self.months = {key: each for key, each in self.months.items() if key != month} | {month: tallies}
        for tick in [each for each in self._waiting if abs(moment.at - each.at) > GAP or moment.stream != each.stream]:
            was_kept = self._waiting.pop(tick)
            if unreported := [each for each in self.aims if not self.was_reported(each, tick.at)]:
                yield Suspect(tick, unreported, was_kept)

    def report(self, watched: Watched, at: float) -> None:
        spans = self._spans[watched]
        if span := self._span_near(watched, at):
            span[:] = min(span[0], at), max(span[1], at)
            self._spans[watched] = [*(each for each in spans if each is not span), span]
        else:
            self._spans[watched] = [*spans[1 - _REMEMBERED :], [at, at]]
            self.tallies(at)[watched].reported += 1

    def was_reported(self, watched: Watched, at: float) -> bool:
        return self._span_near(watched, at) is not None

    def pack(self) -> list[Any]:
        months = {
            month: [[key, asdict(each)] for key, each in tallies.items()] for month, tallies in self.months.items()
        }
        return [months, list(self._spans.items()), list(self._waiting.items()), self._ticks]

    def restore(self, packed: list[Any]) -> None:
        """If other classes are watched now, or δ is another, the account begins again."""
        months, spans, waiting, ticks = packed
        saved = {month: {key: Tally(**fields) for key, fields in tallies} for month, tallies in months.items()}
        deltas = {each.delta for tallies in saved.values() for each in tallies.values()}
        if dict(spans).keys() == self.aims.keys() and deltas <= {self._delta}:
            self.months, self._spans = saved, dict(spans)
            self._waiting, self._ticks = (
                {Instant(*tick): kept for tick, kept in waiting},
                list(map(Instant._make, ticks)),
            )
            for tallies in saved.values():
                for watched, tally in tallies.items():
                    tally.aim = self.aims[watched]

    def _span_near(self, watched: Watched, at: float) -> list[float] | None:
        return next((span for span in reversed(self._spans[watched]) if span[0] - GAP <= at <= span[1] + GAP), None)


def month_of(at: float) -> str:
    """Such as 2026-03, in UTC."""
    return time.strftime("%Y-%m", time.gmtime(min(max(at, 0), 2**37)))
