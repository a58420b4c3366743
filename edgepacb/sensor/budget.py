"""A sensor's budget of billed bytes: a limit that always holds, and a pace that spreads it evenly and fairly.

It has no clock and no file: its owner says how much time has passed.
"""

import re
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

from edgepacb.errors import UsageError
from edgepacb.text import parse_size

DAY = 86400.0

# No calendar month is longer than 31 days, so a limit on every such span needs no calendar, and no right date.
_UNITS = {"s": 1.0, "min": 60.0, "minute": 60.0, "h": 3600.0, "hour": 3600.0, "d": DAY, "day": DAY}
_UNITS |= {"week": 7 * DAY, "month": 31 * DAY}
_BUDGET = re.compile(rf"(.+?) ?/ ?([1-9]\d{{0,6}})? ?({'|'.join(_UNITS)})s?", re.IGNORECASE)
_LEAST = 20_000  # bytes; a connection and its policy must fit
_SLOTS = 120
_BURST = 0.05  # of the size: what can be saved up
_UNSEEN = 0.02  # of the period: the most that a reboot is believed to have taken
_MOST_RESERVE = 64_000  # for what the server sends unasked


class Quota(NamedTuple):
    """The bytes that no span of so many seconds may exceed."""

    size: int
    seconds: float

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _BUDGET.fullmatch(str(text).strip())
        if not (found and (size := parse_size(found[1]))):
            raise UsageError(f"{text!r} is not a budget; write it like 5GB/month, 200MB/day or 150kB/60s")
        if size < _LEAST:
            raise UsageError(f"a budget of {text} cannot pay for a connection; give 20kB or more, over a longer period")
        return cls(size, int(found[2] or 1) * _UNITS[found[3].lower()])

    @property
    def longest_unseen(self) -> float:
        return _UNSEEN * self.seconds


class Budget:
    """What was spent within the last period, and each feed's credit.

    Credit comes at an even rate, in equal shares, and what a feed cannot hold goes to the others. A message may take
    its feed into debt, but never the period's total over the limit.
    """

    def __init__(self, limit: Quota) -> None:
        self.limit = limit
        self.capacity = _BURST * limit.size  # of all credit together
        self._reserve = min(self.capacity, _MOST_RESERVE)
        self.largest = limit.size - self._reserve  # message
        self.rate = (self.largest - self.capacity) / (limit.seconds * (1 + _UNSEEN + 1 / _SLOTS))
        self._now = 0.0
        self._slots: deque[list[float]] = deque()  # each one's end and bytes
        self._spent = 0.0  # their sum
        self._credits: dict[Hashable, float] = {}
        self._unclaimed = self.capacity  # while there is no feed

    @property
    def share(self) -> float:
        """The most credit that one feed holds."""
        return self.capacity / max(len(self._credits), 1)

    def join(self, feed: Hashable) -> None:
        total = self._total()
        self._credits, self._unclaimed = dict.fromkeys([*self._credits, feed], total / (len(self._credits) + 1)), 0.0

    def leave(self, feed: Hashable) -> None:
        self._grant(self._credits.pop(feed))

    def credit(self, feed: Hashable) -> float:
        return self._credits[feed]

    def allows(self, size: float) -> bool:
        """Whether the limit itself has room for so many bytes now."""
        return self._spent + size <= self.largest

    def spend(self, feed: Hashable, size: float) -> None:
        self._credits[feed] -= size
        self._record(size)

    def wait(self, seconds: float) -> None:
        self._now += seconds
        self._grant(self.rate * seconds)
        while self._slots and self._slots[0][0] <= self._now - self.limit.seconds:
            self._spent -= self._slots.popleft()[1]

    def pack(self, ahead: float) -> list[Any]:
        """Plain values, as if so many more bytes had been spent."""
        return [self._total() - ahead, ahead, [[end - self._now, size] for end, size in self._slots]]

    @classmethod
    def unpack(cls, limit: Quota, packed: list[Any]) -> Self:
        budget, (credit, ahead, slots) = cls(limit), packed
        budget._unclaimed, budget._slots = min(credit, budget.capacity), deque(slots)
        budget._spent = sum(size for _, size in slots)
        budget._record(ahead)
        return budget

    def _total(self) -> float:
        return self._unclaimed + sum(self._credits.values())

    def _record(self, size: float) -> None:
        if not self._slots or self._slots[-1][0] <= self._now:
            self._slots.append([self._now + self.limit.seconds / _SLOTS, 0.0])
        self._slots[-1][1] += size
        self._spent += size

    def _grant(self, size: float) -> None:
        """The fullest feed is served first, so that what it cannot hold is left for the others."""
        if not self._credits:
            self._unclaimed = min(self._unclaimed + size, self.capacity)
        for served, feed in enumerate(sorted(self._credits, key=self.credit, reverse=True)):
            part = min(size / (len(self._credits) - served), self.share - self._credits[feed])
            self._credits[feed] += part
            size -= part
