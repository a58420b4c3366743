"""Each feed's counters over time, kept in the state."""

import math
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from edgepacb.codecs.video import VideoParams
from edgepacb.errors import StorageError
from edgepacb.policy import Policy
from edgepacb_server.arrays import Floats
from edgepacb_server.serving.feeds import Feed, Feeds
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.serving.results.rows import ResultRow
from edgepacb_server.serving.state import State

_COUNTERS = ("frames", "payload_bytes", "billed_bytes", "audit_bytes", "audits", "audit_flips")
_COLUMNS = ("at", "quality", *_COUNTERS)  # of a point, as stored
_POINTS = 120
_STEP_SECONDS, _SAVE_SECONDS = 5.0, 300.0


class Trends:
    """The output that samples the feeds which have frames. Any thread may ask for the points `of` one."""

    def __init__(self, state: State, feeds: Feeds) -> None:
        self._database = state.database
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM trends WHERE feed NOT IN (SELECT name FROM feeds)")
            rows = sql.execute("SELECT * FROM trends").fetchall()
        saved = {feeds.by_name[name]: np.frombuffer(blob, "<f8").reshape(-1, len(_COLUMNS)) for name, blob in rows}
        self._points = WeakKeyDictionary[Feed, Floats](saved)
        self._earlier = {feed: points[-1, 2:].copy() for feed, points in saved.items()}  # counted before this start
        self._heard: dict[Feed, Policy] = {}
        self._unsaved: set[Feed] = set()
        self._sample_at = self._save_at = 0.0

    def of(self, feed: Feed) -> list[dict[str, float | None]]:
        points = self._points[feed].tolist() if feed in self._points else []
        return [
            {name: None if math.isnan(x) else x for name, x in zip(_COLUMNS, point, strict=True)} for point in points
        ]

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None:
        self._heard[incoming.feed] = incoming.frame.policy

    def poll(self, now: float) -> None:
        if now >= self._sample_at:
            self._sample_at = now + _STEP_SECONDS
            self._sample()
        if now >= self._save_at:
            self._save_at = now + _SAVE_SECONDS
            self._save()

    def close(self) -> None:
        self._sample()
        self._save()

    def _sample(self) -> None:
        for feed, policy in self._heard.items():
            counts = np.add([getattr(feed.counters, name) for name in _COUNTERS], self._earlier.get(feed, 0))
            point = [time.time(), VideoParams.unpack(policy.params).quality if policy.video else math.nan, *counts]
            self._points[feed] = thinned(np.vstack([*self._points.get(feed, ()), point]))
        self._unsaved.update(self._heard)
        self._heard.clear()

    def _save(self) -> None:
        rows = [(feed.name, self._points[feed].astype("<f8").tobytes()) for feed in self._unsaved]
        with suppress(StorageError):  # they are tried again
            with self._database.transaction() as sql:
                sql.executemany("REPLACE INTO trends VALUES (?, ?)", rows)
            self._unsaved.clear()


def thinned(points: Floats) -> Floats:
    """Without the one that leaves the least hole for its age, if there are too many. So the past is coarser."""
    if len(points) <= _POINTS:
        return points
    at = points[:, 0]
    holes = (at[2:] - at[:-2]) / np.sqrt(1 + np.abs(at[-1] - at[1:-1]))
    return np.delete(points, 1 + holes.argmin(), axis=0)
