"""Joins sightings into events, in capture time, and ends them."""

import hashlib
import json
import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import NamedTuple

from edgepacb_server.serving.events.pace import Cadence
from edgepacb_server.serving.events.sightings import GAP, Glimpse, Sighting
from edgepacb_server.serving.events.table import UNFINISHED, WHOLE, Owed
from edgepacb_server.serving.feeds import MAX_FEEDS
from edgepacb_server.serving.incoming import IncomingFrame

# Frames come out of order, and a still scene sends none for a while, so an event also waits on the server's clock.
_SETTLE_SECONDS = 0.5  # once a later frame has shown that it is over
_QUIET_SECONDS = 5.0  # with no such frame, from when the next was due
_AWAY_SECONDS = 15.0  # if its sensor is not connected
_BEST = "score, answer, sensor, stream, seq, picture"  # the columns that come from its best frame


@dataclass(slots=True)
class _Lasting:
    """An event that has not ended."""

    last_seen_at: float
    pace: float
    sighting: Sighting | None = None  # its latest, unless that was before the server started
    heard_at: float | None = None  # on the server's steady clock
    over: bool = False

    @property
    def patience(self) -> float:
        if self.over:
            return _SETTLE_SECONDS
        scene = self.sighting.scene if self.sighting else None
        next_due = 1.5 * self.pace + (scene.until - scene.captured_at if scene else 0)
        return next_due + (_QUIET_SECONDS if scene and scene.feed.counters.sessions else _AWAY_SECONDS)


class _Touched(NamedTuple):
    """What the table has of an event that sightings join."""

    id: str
    started_at: float
    last_seen_at: float
    ended_at: float | None
    score: float
    late: bool
    parts: str | None


class Tracker:
    """The writer of the `events` table. It works within its caller's transaction, so a frame counts exactly once.

    A sighting that comes late, as from a backlog, joins the event of its own time, even one that has ended. If it
    bridges two, the later takes the earlier in.
    """

    def __init__(self, alerts: Owed) -> None:
        self.changes = 0  # rises whenever the table changes
        self._alerts = alerts  # those that each event is to have
        self._lasting: dict[str, _Lasting] = {}
        self._paces: dict[tuple[str, bool], Cadence] = {}  # of each feed, and of its backlog

    def resume(self, sql: sqlite3.Connection) -> None:
        """Take up the events that were lasting when the server stopped."""
        query = f"SELECT id, feed, last_seen_at, pace FROM events WHERE {UNFINISHED} AND ended_at IS NULL"
        for key, feed, at, pace in sql.execute(query):
            self._lasting[key], self._paces[feed, False] = _Lasting(at, pace), Cadence(pace)

    def take(self, sql: sqlite3.Connection, frames: Sequence[IncomingFrame]) -> None:
        """Take frames that are new to the results."""
        sightings: list[Sighting] = []
        latest: dict[object, float] = {}
        for incoming in frames:
            scene, predictor = Glimpse.of(incoming), incoming.bundle.predictor
            lane = incoming.carrier if incoming.carrier.way_back else incoming.feed
            latest[lane], pace = scene.until, self._pace(scene, incoming.backlog)
            scores = predictor.task.sightings(scene.answer, incoming.bundle.goal.protect)
            sightings += (Sighting(predictor.classes(c).name, score, scene, lane, pace) for c, score in scores.items())
        self.see(sql, sightings)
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
        self._mark_ended(sql, keys)
        sql.commit()
        for key in keys:
            del self._lasting[key]
        self.changes += 1

    def _mark_ended(self, sql: sqlite3.Connection, keys: Sequence[str]) -> None:
        sql.executemany(
            "UPDATE events SET ended_at = last_seen_at, owed = owed | ? WHERE id = ? AND ended_at IS NULL",
            [(self._alerts & Owed.ENDS, key) for key in keys],
        )

    def _pace(self, scene: Glimpse, backlog: bool) -> float:
        """Once this frame has come. A backlog starts from that of its feed's live frames."""
        if (pace := self._paces.pop((scene.feed.name, backlog), None)) is None:
            pace = Cadence(self._paces.get((scene.feed.name, False), Cadence()).seconds)
            if len(self._paces) > 2 * MAX_FEEDS:
                del self._paces[next(iter(self._paces))]
        self._paces[scene.feed.name, backlog] = pace
        pace.see(scene.captured_at, scene.until)
        return pace.seconds

    def _join(self, sql: sqlite3.Connection, run: list[Sighting]) -> None:
        first, best, last = run[0], max(run, key=lambda each: each.score), run[-1]
        kind, since, until = (first.scene.feed.name, first.class_name), first.scene.captured_at, last.scene.until
        later = sql.execute(
            f"""SELECT {", ".join(_Touched._fields)} FROM events
            WHERE feed = ? AND class_name = ? AND last_seen_at >= ? AND {WHOLE} ORDER BY last_seen_at""",
            (*kind, since - first.gap),
        )
        touched = list(takewhile(lambda row: row.started_at <= until + last.gap, map(_Touched._make, later)))
        later.close()
        if touched:
            event = self._merge(sql, touched)
            key, lasts = event.id, event.ended_at is None or until > event.last_seen_at
            since, until = min(since, event.started_at), max(until, event.last_seen_at)
            again = self._alerts & Owed.BROKER_START if lasts and event.ended_at is not None else 0  # for its presence
            sql.execute(
                """UPDATE events SET (started_at, last_seen_at, ended_at, late, pace) = (?, ?, ?, ?, ?), owed = owed | ?
                WHERE id = ?""",
                (since, until, None if lasts else event.ended_at, event.late and first.late, last.pace, again, key),
            )
            if best.score > event.score:
                sql.execute(f"UPDATE events SET ({_BEST}) = (?, ?, ?, ?, ?, ?) WHERE id = ?", (*_best(best), key))
        else:
            key, lasts = hashlib.sha256(bytes(first.scene.identity) + first.class_name.encode()).hexdigest()[:12], True
            row = (key, *kind, first.scene.feed.model, since, until, first.late, last.pace, time.time())
            columns = f"id, feed, class_name, model, started_at, last_seen_at, late, pace, recorded_at, owed, {_BEST}"
            values = (*row, self._alerts & Owed.STARTS, *_best(best))
            sql.execute(f"INSERT OR IGNORE INTO events ({columns}) VALUES ({', '.join('?' * len(values))})", values)
        if lasts and not (key in self._lasting and (first.late or last.scene.until < until)):
            self._lasting[key] = _Lasting(until, last.pace, last, over=first.late)

    def _merge(self, sql: sqlite3.Connection, rows: list[_Touched]) -> _Touched:
        """Make the others parts of the last. They still get their ends, and their ids then lead to that one."""
        *others, event = rows
        if not others:
            return event
        keys, best = [each.id for each in others], max(rows, key=lambda each: each.score)
        parts = json.dumps([*keys, *(key for each in rows for key in json.loads(each.parts or "[]"))])
        sql.execute(
            f"UPDATE events SET parts = ?, ({_BEST}) = (SELECT {_BEST} FROM events WHERE id = ?) WHERE id = ?",
            (parts, best.id, event.id),
        )
        self._mark_ended(sql, keys)
        sql.executemany("UPDATE events SET owed = owed | ? WHERE id = ?", [(Owed.REMOVAL, key) for key in keys])
        return event._replace(started_at=rows[0].started_at, score=best.score, late=all(each.late for each in rows))


def _runs(sightings: Iterable[Sighting]) -> Iterator[list[Sighting]]:
    """Those of each feed and class that no gap parts, in order of time."""
    runs: dict[tuple[str, str], list[Sighting]] = {}
    for each in sorted(sightings, key=lambda each: each.scene.captured_at):
        run = runs.setdefault((each.scene.feed.name, each.class_name), [])
        if run and each.scene.captured_at > run[-1].scene.until + each.gap:
            yield run.copy()
            run.clear()
        run.append(each)
    yield from runs.values()


def _best(sighting: Sighting) -> tuple[object, ...]:
    scene, (sensor, stream, seq) = sighting.scene, sighting.scene.identity
    return sighting.score, json.dumps(scene.fields, default=asdict), sensor, stream.hex(), seq, scene.view.jpeg()
