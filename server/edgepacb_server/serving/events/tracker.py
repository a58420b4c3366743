"""Joins sightings into events, in capture time, and ends them."""

import hashlib
import json
import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass

from edgepacb_server.serving.events.sightings import Sighting, lane_of, sightings_in
from edgepacb_server.serving.events.table import UNFINISHED, Owed
from edgepacb_server.serving.incoming import IncomingFrame

GAP = 2.0  # seconds of capture time without its class that end an event

# Frames come out of order, and a still scene sends none for a while, so an event also waits on the server's clock.
_SETTLE_SECONDS = 0.5  # once a later frame has shown that it is over
_QUIET_SECONDS = 5.0  # with no such frame
_AWAY_SECONDS = 15.0  # if its sensor is not connected
_BEST = "score, answer, sensor, stream, seq, picture"  # the columns that come from its best frame


@dataclass(slots=True)
class _Lasting:
    """An event that has not ended."""

    last_seen_at: float
    sighting: Sighting | None = None  # its latest, unless that was before the server started
    heard_at: float | None = None  # on the server's steady clock
    over: bool = False

    @property
    def patience(self) -> float:
        if self.over:
            return _SETTLE_SECONDS
        return _QUIET_SECONDS if self.sighting and self.sighting.scene.feed.counters.sessions else _AWAY_SECONDS


class Tracker:
    """The writer of the `events` table. It works within its caller's transaction, so a frame counts exactly once.

    A sighting that comes late, as from a backlog, joins the event of its own time, even one that has ended.
    """

    def __init__(self, alerts: Owed) -> None:
        self.changes = 0  # rises whenever the table changes
        self._alerts = alerts  # those that each event is to have
        self._lasting: dict[str, _Lasting] = {}

    def resume(self, sql: sqlite3.Connection) -> None:
        """Take up the events that were lasting when the server stopped."""
        rows = sql.execute(f"SELECT id, last_seen_at FROM events WHERE {UNFINISHED} AND ended_at IS NULL")
        self._lasting = {key: _Lasting(at) for key, at in rows}

    def take(self, sql: sqlite3.Connection, frames: Sequence[IncomingFrame]) -> None:
        """Take frames that are new to the results."""
        self.see(sql, [sighting for incoming in frames for sighting in sightings_in(incoming)])
        if self._lasting:
            latest = {lane_of(incoming): incoming.opening.captured_ms / 1000 for incoming in frames}
            for each in self._lasting.values():
                if each.sighting and latest.get(each.sighting.lane, -math.inf) > each.last_seen_at + GAP:
                    each.over = True

    def see(self, sql: sqlite3.Connection, sightings: Iterable[Sighting]) -> None:
        for run in _runs(sightings):
            self._join(sql, run)
            self.changes += 1

    def due(self, now: float) -> list[str]:
        """The events that it is time to `end`."""
        for each in self._lasting.values():
            each.heard_at = now if each.heard_at is None else each.heard_at
        return [key for key, each in self._lasting.items() if now >= (each.heard_at or 0) + each.patience]

    def end(self, sql: sqlite3.Connection, keys: Sequence[str]) -> None:
        ends = self._alerts & Owed.ENDS
        sql.executemany(
            "UPDATE events SET ended_at = last_seen_at, owed = owed | ? WHERE id = ? AND ended_at IS NULL",
            [(ends, key) for key in keys],
        )
        sql.commit()
        for key in keys:
            del self._lasting[key]
        self.changes += 1

    def _join(self, sql: sqlite3.Connection, run: list[Sighting]) -> None:
        first, best, until = run[0], max(run, key=lambda each: each.score), run[-1].scene.until
        kind, since = (first.scene.feed.name, first.class_name), first.scene.captured_at
        found = sql.execute(
            """SELECT id, started_at, last_seen_at, ended_at, score FROM events
            WHERE feed = ? AND class_name = ? AND last_seen_at >= ? ORDER BY last_seen_at LIMIT 1""",
            (*kind, since - GAP),
        ).fetchone()
        if found and found[1] <= until + GAP:
            key, _, last_seen_at, ended_at, score = found
            lasts = ended_at is None or until > last_seen_at
            sql.execute(
                """UPDATE events SET started_at = min(started_at, ?), last_seen_at = ?, ended_at = ?, late = late AND ?
                WHERE id = ?""",
                (since, until := max(until, last_seen_at), None if lasts else ended_at, first.late, key),
            )
            if best.score > score:
                sql.execute(f"UPDATE events SET ({_BEST}) = (?, ?, ?, ?, ?, ?) WHERE id = ?", (*_best(best), key))
        else:
            key, lasts = hashlib.sha256(bytes(first.scene.identity) + first.class_name.encode()).hexdigest()[:12], True
            row = (key, *kind, first.scene.feed.model, since, until, first.late, time.time())
            columns = f"id, feed, class_name, model, started_at, last_seen_at, late, recorded_at, owed, {_BEST}"
            values = (*row, self._alerts & Owed.STARTS, *_best(best))
            sql.execute(f"INSERT OR IGNORE INTO events ({columns}) VALUES ({', '.join('?' * len(values))})", values)
        if lasts and not (first.late and key in self._lasting):
            self._lasting[key] = _Lasting(until, run[-1], over=first.late)


def _runs(sightings: Iterable[Sighting]) -> Iterator[list[Sighting]]:
    """Those of each feed and class that no gap parts, in order of time."""
    runs: dict[tuple[str, str], list[Sighting]] = {}
    for each in sorted(sightings, key=lambda each: each.scene.captured_at):
        run = runs.setdefault((each.scene.feed.name, each.class_name), [])
        if run and each.scene.captured_at > run[-1].scene.until + GAP:
            yield run.copy()
            run.clear()
        run.append(each)
    yield from runs.values()


def _best(sighting: Sighting) -> tuple[object, ...]:
    scene, (sensor, stream, seq) = sighting.scene, sighting.scene.identity
    return sighting.score, json.dumps(scene.fields, default=asdict), sensor, stream.hex(), seq, scene.view.jpeg()
