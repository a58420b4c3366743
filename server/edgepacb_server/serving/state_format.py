"""The tables of the server's state, and the migration of its earlier versions."""

import hashlib
import json
import sqlite3
import time
from contextlib import suppress

import msgpack

from edgepacb.protocol.answers import KINDS, Answer, Box, Boxes, LabelSet, Measurement, OneLabel
from edgepacb.storage.database import Schema, run_script

_DIGEST = b"\xff"  # in place of a kind
_GRACE_OF_VERSION_2 = 32

_SINCE_1 = """
    CREATE TABLE secret (audit_secret BLOB NOT NULL);
    CREATE TABLE standings (base TEXT PRIMARY KEY, standing TEXT NOT NULL);
    CREATE TABLE counted (identity BLOB NOT NULL UNIQUE)
"""
_SINCE_3 = """
    CREATE TABLE feeds (
        name TEXT PRIMARY KEY, model TEXT NOT NULL, stream BLOB NOT NULL, sensor TEXT NOT NULL,
        sensor_name TEXT NOT NULL, asked TEXT NOT NULL
    );
    CREATE TABLE bills (
        feed TEXT PRIMARY KEY, month TEXT NOT NULL, size INTEGER NOT NULL, since REAL NOT NULL, budget INTEGER,
        budget_seconds INTEGER
    );
    CREATE TABLE trends (feed TEXT PRIMARY KEY, points BLOB NOT NULL);
    CREATE TABLE ledgers (
        holder TEXT PRIMARY KEY, eta REAL NOT NULL, delta REAL NOT NULL, slack INTEGER NOT NULL, grace INTEGER NOT NULL,
        balance REAL NOT NULL, frames INTEGER NOT NULL, since REAL NOT NULL, level INTEGER NOT NULL,
        audits INTEGER NOT NULL, flips INTEGER NOT NULL, ended_under TEXT
    );
    CREATE TABLE stakes (
        frame BLOB PRIMARY KEY, holder TEXT NOT NULL, amount REAL NOT NULL, drawn_at INTEGER NOT NULL,
        withheld BLOB NOT NULL
    );
    CREATE TABLE decisions (frame BLOB NOT NULL UNIQUE, answer BLOB);
    CREATE TABLE cameras (feed TEXT PRIMARY KEY, bundle TEXT NOT NULL, camera BLOB NOT NULL);
    CREATE TABLE tallies (holder TEXT PRIMARY KEY, tallies BLOB NOT NULL);
    CREATE TABLE kept (identity BLOB NOT NULL UNIQUE, arrival BLOB NOT NULL);
    CREATE TABLE nodes (device TEXT NOT NULL UNIQUE, latest BLOB NOT NULL);
    CREATE TABLE booked (at REAL NOT NULL);
    INSERT INTO booked VALUES (0)
"""


def stored(answer: Answer) -> bytes:
    return bytes([KINDS.index(type(answer))]) + answer.pack()


def restored(content: bytes) -> Answer:
    return KINDS[content[0]].unpack(content[1:])


def remembered(answer: Answer) -> bytes:
    """What is kept of each served answer, for a retry: a brief one itself, and else only its digest."""
    return stored(answer) if answer.brief else _DIGEST + hashlib.blake2b(answer.pack(), digest_size=16).digest()


def recalled(content: bytes, fresh: Answer) -> Answer | None:
    """The answer that was `remembered`. A digest gives it only where the retry's `fresh` one is the same."""
    if content.startswith(_DIGEST):
        return fresh if remembered(fresh) == content else None
    return restored(content)


def migrate(sql: sqlite3.Connection, found: int) -> None:
    """Version 1 had no ledgers. Version 2 had one for each promise and sensor; the last that each used goes on."""
    for base, text in sql.execute("SELECT * FROM standings").fetchall():
        with suppress(ValueError, TypeError, KeyError):
            standing = {name: value for name, value in dict(json.loads(text)).items() if name != "detectors"}
            sql.execute("REPLACE INTO standings VALUES (?, ?)", (base, json.dumps(standing)))
    if found == 1:
        run_script(sql, _SINCE_3)
        return
    renames = (f"ALTER TABLE {name} RENAME TO old_{name};" for name in ("ledgers", "stakes", "decisions"))
    run_script(sql, "".join(renames) + _SINCE_3)
    sql.create_function("converted", 1, lambda packed: packed and stored(_answer_of_version_2(packed)))
    keys = {}
    for key, balance, frames, since, _, *rest in sql.execute("SELECT * FROM old_ledgers ORDER BY used_at").fetchall():
        promise, sensor = json.loads(key)
        keys[holder := "model:" if sensor is None else f"sensor:{sensor}"] = key
        row = (holder, *promise, _GRACE_OF_VERSION_2, balance, frames, since, *rest)
        sql.execute("REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)", row)
    sql.executemany(
        "INSERT INTO stakes SELECT frame, ?, amount, drawn_at, converted(withheld) FROM old_stakes WHERE ledger = ?",
        keys.items(),
    )
    sql.execute("INSERT INTO decisions SELECT frame, converted(answer) FROM old_decisions ORDER BY rowid")
    sql.execute("UPDATE booked SET at = ?", (time.time() if keys else 0,))
    run_script(sql, "DROP TABLE old_ledgers; DROP TABLE old_stakes; DROP TABLE old_decisions; DROP TABLE promise")


def _answer_of_version_2(packed: bytes) -> Answer:
    column, score, columns, value, boxes = msgpack.unpackb(packed, use_list=False)
    if boxes is not None:
        return Boxes(tuple(map(Box._make, boxes)))
    if columns is not None:
        return LabelSet(columns)
    return OneLabel(column, score) if value is None else Measurement(value, column)


SCHEMA = Schema("server state", b"epST", version=3, tables=f"{_SINCE_1}; {_SINCE_3}", exclusive=True, migrate=migrate)
