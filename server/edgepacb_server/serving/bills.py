"""What a feed's link has been billed this month, and what its sensor says of its budget."""

import calendar
import time
from dataclasses import dataclass
from typing import Any

from edgepacb.protocol.messages import Saving

_DAY = 86400
_PERIODS = {31 * _DAY: "month", 7 * _DAY: "week", _DAY: "day", 3600: "hour"}
_LEAST_SECONDS = 60.0  # from which a month is forecast


@dataclass(slots=True)
class Bill:
    """One feed's billed bytes in a calendar month of UTC. The caller brings the time, in Unix seconds."""

    month: str = ""
    size: int = 0
    since: float = 0.0  # the month's start, or the feed's
    budget: int | None = None  # of all its sensor's feeds together
    budget_seconds: int | None = None

    def add(self, size: int, now: float) -> None:
        if (month := _month_of(now)) != self.month:
            self.month, self.size, self.since = month, 0, _bounds(now)[0] if self.month else now
        self.size += size

    def shown(self, now: float, saving: Saving, *, video: bool) -> dict[str, Any]:
        """The status's keys."""
        size, end = self.size if self.month == _month_of(now) else 0, _bounds(now)[1]
        rate = size / max(now - self.since, _LEAST_SECONDS)
        period = None
        if self.budget and self.budget_seconds:
            rate = min(rate, self.budget / self.budget_seconds)
            period = _PERIODS.get(self.budget_seconds, f"{self.budget_seconds:,} s")
        return {
            "billed_month": size,
            "billed_forecast": round(size + rate * (end - now)),
            "budget": self.budget,
            "budget_period": period,
            "given_up": saving.words(video=video),
        }


def _month_of(now: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(now))


def _bounds(now: float) -> tuple[float, float]:
    """Of its month."""
    year, month = time.gmtime(now)[:2]
    start = calendar.timegm((year, month, 1, 0, 0, 0))
    return start, start + calendar.monthrange(year, month)[1] * _DAY
