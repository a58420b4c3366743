"""Reads events and gaps from the results file and those rotated out of it, on any thread."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from edgepacb_server.serving.events.table import SELECT, WHOLE, Event
from edgepacb_server.serving.results.rotation import rotated_files

MAX_LISTED = 1000
_REMEMBERED = 4 * MAX_LISTED
_BY_ID = """WHERE id IN (
    SELECT ?1 UNION ALL SELECT whole.id FROM events AS whole, json_each(parts) WHERE parts NOT NULL AND value = ?1
)"""


class EventQuery(NamedTuple):
    """Which events or gaps to list. The newest come first."""

    feed: str | None = None
    class_name: str | None = None
    since: float = -math.inf
    until: float = math.inf  # of the start, and not included
    before_id: str = ""  # among those that start at `until`, to go on from a page's last
    limit: int = 100


class EventLog:
    """The events and gaps that the results still hold."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._homes: dict[str, Path] = {}  # the files in which events were last listed

    def events(self, wanted: EventQuery) -> list[Event]:
        query = f"""{SELECT} INDEXED BY events_by_time
            WHERE started_at >= :since AND (started_at, id) < (:until, :before_id)
            AND feed = ifnull(:feed, feed) AND class_name = ifnull(:class_name, class_name) AND {WHOLE}
            ORDER BY started_at DESC, id DESC LIMIT :limit"""
        found: dict[str, Event] = {}
        homes = self._homes.copy() if len(self._homes) < _REMEMBERED else {}
        for file in self._files():
            full = len(found) == wanted.limit
            if file == self._path or _newest(file) >= (
                next(reversed(found.values())).started_at if full else wanted.since
            ):
                more = {row[0]: Event(*row) for row in _rows(file, query, wanted._asdict(), live=file == self._path)}
                homes |= dict.fromkeys(more.keys() - found.keys(), file)
                newest = sorted((more | found).values(), key=lambda each: (each.started_at, each.id), reverse=True)
                found = {each.id: each for each in newest[: wanted.limit]}
        self._homes = homes
        return list(found.values())

    def gaps(self, wanted: EventQuery) -> list[dict[str, Any]]:
        """One that went on growing after a rotation is in two files."""
        query = """SELECT feed, started_at, ended_at, reason FROM gaps WHERE ended_at >= :since
            AND started_at < :until AND feed = ifnull(:feed, feed) ORDER BY started_at DESC LIMIT :limit"""
        rows = [row for file in self._files() for row in _rows(file, query, wanted._asdict(), live=file == self._path)]
        rows.sort(key=lambda row: row[1:3])
        longest = {(row[0], row[1], row[3]): row for row in rows}
        newest = list(reversed(longest.values()))[: wanted.limit]
        return [dict(zip(("feed", "started_at", "ended_at", "reason"), row, strict=True)) for row in newest]

    def event(self, key: str) -> Event | None:
        row = self._find(key, f"{SELECT} {_BY_ID}")
        return Event(*row) if row else None

    def picture(self, key: str) -> bytes | None:
        row = self._find(key, f"SELECT picture FROM events {_BY_ID}")
        return row[0] if row else None

    def _find(self, key: str, query: str) -> tuple[Any, ...] | None:
        def files() -> Iterator[Path]:
            yield self._homes.get(key, self._path)
            yield from self._files()

        return next((row for file in files() for row in _rows(file, query, (key,), live=file == self._path)), None)

    def _files(self) -> list[Path]:
        return [self._path, *sorted(rotated_files(self._path), reverse=True)]


def _rows(file: Path, query: str, values: Sequence[object] | dict[str, Any], *, live: bool) -> list[tuple[Any, ...]]:
    """None from a file that was pruned or moved meanwhile, or that is from before there were events."""
    uri = f"{file.as_uri()}?mode=ro{'' if live else '&immutable=1'}"
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as sql:
        return sql.execute(query, values).fetchall()
    return []


@lru_cache(maxsize=4096)
def _newest(rotated: Path) -> float:
    rows = _rows(rotated, "SELECT started_at FROM events ORDER BY started_at DESC LIMIT 1", (), live=False)
    return float(rows[0][0]) if rows else -math.inf
