"""The `events` table of the results file, and its rows as other programs see them."""

import json
from enum import IntFlag
from typing import Any, NamedTuple


class Owed(IntFlag):
    """The alerts of an event that have yet to be delivered."""

    WEBHOOK_START = 1
    WEBHOOK_END = 2
    BROKER_START = 4
    BROKER_END = 8
    REMOVAL = 16  # it has become part of another, and goes once it owes nothing else
    STARTS = WEBHOOK_START | BROKER_START
    ENDS = WEBHOOK_END | BROKER_END


# `ended_at` is NULL while an event lasts. `sensor`, `stream` and `seq` name its best frame. `parts` lists the ids of
# those that it has taken in, as JSON.
EVENTS = f"""
    CREATE TABLE events (
        id TEXT PRIMARY KEY, feed TEXT NOT NULL, class_name TEXT NOT NULL, started_at REAL NOT NULL, ended_at REAL,
        score REAL NOT NULL, late INTEGER NOT NULL, model TEXT NOT NULL, answer TEXT NOT NULL,
        last_seen_at REAL NOT NULL, recorded_at REAL NOT NULL, owed INTEGER NOT NULL, sensor TEXT NOT NULL,
        stream TEXT NOT NULL, seq INTEGER NOT NULL, pace REAL NOT NULL, parts TEXT, picture BLOB NOT NULL
    );
    CREATE INDEX events_by_time ON events (started_at, id, feed, class_name);
    CREATE INDEX events_by_kind ON events (feed, class_name, last_seen_at);
    CREATE INDEX events_unfinished ON events (recorded_at) WHERE owed OR ended_at IS NULL;
    CREATE INDEX events_with_parts ON events (parts, id) WHERE parts NOT NULL;
    CREATE TRIGGER remove_parts AFTER UPDATE OF owed ON events WHEN new.owed = {Owed.REMOVAL:d} BEGIN
        DELETE FROM events WHERE id = new.id;
    END
"""
UNFINISHED = "(owed OR ended_at IS NULL)"
WHOLE = f"NOT owed & {Owed.REMOVAL:d}"


class Event(NamedTuple):
    """An event without its picture."""

    id: str
    feed: str
    class_name: str
    started_at: float
    ended_at: float | None
    score: float
    late: bool
    model: str
    answer: str  # to its best frame, as JSON
    last_seen_at: float
    stream: str
    seq: int

    def as_json(self) -> dict[str, Any]:
        shown = {name: getattr(self, name) for name in self._fields[:8]}
        return shown | {"late": bool(self.late), "answer": json.loads(self.answer)}


SELECT = f"SELECT {', '.join(Event._fields)} FROM events"
