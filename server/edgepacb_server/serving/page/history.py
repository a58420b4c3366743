"""Each feed's counters over time, since the server started."""

from typing import Any

FIELDS = ("frames", "payload_bytes", "billed_bytes", "audit_bytes", "audits", "audit_flips", "quality")

_POINTS = 240
_FIRST_STEP = 5.0  # seconds


class Trends:
    """Samples that cover the whole run in a fixed room: whenever that is full, every other one goes."""

    def __init__(self) -> None:
        self.step = _FIRST_STEP
        self._samples: list[tuple[float, dict[str, tuple[Any, ...]]]] = []

    def add(self, at: float, feeds: list[dict[str, Any]]) -> None:
        """Call it every `step` seconds, with the feeds of the status. An idle feed shares its last sample."""
        last = self._samples[-1][1] if self._samples else {}
        rows = {feed["feed"]: tuple(map(feed.get, FIELDS)) for feed in feeds if feed["frames"]}
        samples = [
            *self._samples,
            (at, {name: last[name] if last.get(name) == row else row for name, row in rows.items()}),
        ]
        if len(samples) > _POINTS:
            samples, self.step = samples[::2], 2 * self.step
        self._samples = samples

    def of(self, feed: str) -> list[dict[str, Any]]:
        return [{"at": at, **dict(zip(FIELDS, rows[feed], strict=True))} for at, rows in self._samples if feed in rows]
