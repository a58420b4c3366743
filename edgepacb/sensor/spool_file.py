"""The spool's file, and the format of its rows."""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from edgepacb.errors import StorageError
from edgepacb.protocol.messages import MAX_TIME_MS, STREAM_ID_BYTES
from edgepacb.sensor.entry import ENTRY_OVERHEAD, Entry, Origin
from edgepacb.storage.archive import Archive
from edgepacb.storage.database import Database, Schema, run_script
from edgepacb.storage.files import private_folder

MAX_BOOKMARKS = 1_000_000

_SCHEMA = Schema(
    "spool",
    b"epSP",
    version=2,
    tables="""
    CREATE TABLE frames (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, stream BLOB NOT NULL, position INTEGER NOT NULL, name TEXT,
        captured_at REAL NOT NULL, layout BLOB NOT NULL, samples BLOB NOT NULL, checksum INTEGER
    );
    CREATE TABLE bookmarks (file BLOB NOT NULL UNIQUE, position INTEGER NOT NULL)
    """,
    exclusive=True,
    reserve=2 << 20,
    migrate=lambda sql, found: run_script(sql, "ALTER TABLE frames ADD COLUMN checksum INTEGER"),
)
_ROW = "SELECT seq, stream, position, name, captured_at, layout, samples, checksum FROM frames WHERE seq = ?"


class SpoolFile:
    """A spool's frames in SQLite. A frame and its source's bookmark share a transaction, so a restart misses none."""

    def __init__(self, folder: Path, limit: int) -> None:
        private_folder(folder)
        self._database = Database(folder / "spool.db", _SCHEMA)
        self._failed = Archive(folder / "failed", limit, rotate=False)
        self._undeleted: list[tuple[int]] = []
        with self._database.transaction() as sql:
            sql.text_factory = bytes  # so that a damaged name is a wrong checksum, and no error
            found, samples = sql.execute("SELECT count(*), total(length(samples)) FROM frames").fetchone()
            self.next_seq: int = sql.execute("SELECT ifnull(max(seq) + 1, 0) FROM sqlite_sequence").fetchone()[0]
        self.found: int = found  # frames that earlier runs left
        self.size = int(samples) + ENTRY_OVERHEAD * self.found

    def add(self, entries: Sequence[Entry], bookmarks: Mapping[str, int]) -> None:
        if not self._database.in_place:
            raise StorageError(f"the spool {self._database.path} was deleted or moved; restart the agent")
        with self._database.transaction() as sql:
            sql.executemany("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(_pack, entries))
            for origin in bookmarks.items():
                newest = sql.execute("REPLACE INTO bookmarks VALUES (?, ?)", _bookmark(*origin)).lastrowid or 0
                sql.execute("DELETE FROM bookmarks WHERE rowid <= ?", (newest - MAX_BOOKMARKS,))
        self.size += sum(entry.charge for entry in entries)

    def read(self, seq: int) -> Iterator[Entry]:
        """The entries after this one."""
        while True:
            with self._database.transaction() as sql:
                (seq,) = sql.execute("SELECT min(seq) FROM frames WHERE seq > ?", (seq,)).fetchone()
                if seq is None:
                    return
                try:
                    entry = _unpack(*sql.execute(_ROW, (seq,)).fetchone())
                except sqlite3.Error:
                    entry = _damaged(seq, 0, b"")
            yield entry

    def delete(self, entries: Sequence[Entry]) -> None:
        self.size -= sum(entry.charge for entry in entries)
        self._undeleted += [(entry.seq,) for entry in entries]
        with self._database.transaction() as sql:
            sql.executemany("DELETE FROM frames WHERE seq = ?", self._undeleted)
        self._undeleted.clear()

    def set_aside(self, entry: Entry) -> None:
        if not entry.frame.size:
            raise StorageError(f"row {entry.seq} of {self._database.path} cannot be read; move to a new spool")
        self._failed.add(entry.stream, entry.seq, entry.frame)

    def has_taken(self, origin: Origin) -> bool:
        with self._database.transaction() as sql:
            query = "SELECT 1 FROM bookmarks WHERE file = ? AND position >= ?"
            return sql.execute(query, _bookmark(*origin)).fetchone() is not None

    def close(self) -> None:
        self._database.close()


def _pack(entry: Entry) -> tuple[Any, ...]:
    """A row. Adding 0.0 turns a time of -0.0 into the 0.0 that SQLite gives back."""
    seq, stream, position, name, captured_at, frame, names, _, rate = entry
    layout = msgpack.packb([frame.dtype.str, frame.shape, names, *([rate] if rate else [])])
    checksum = _checksum([seq, stream, position, (name or "").encode(), captured_at + 0.0, layout], frame.data)
    return seq, stream, position, name, captured_at, layout, frame.data, checksum


def _unpack(seq: int, *columns: Any) -> Entry:
    stream, position, name, captured_at, layout, samples, checksum = columns
    with suppress(ValueError, TypeError, AttributeError, SyntaxError):  # a damaged column can hold anything
        if checksum in (None, _checksum([seq, stream, position, name or b"", captured_at, layout], samples)):
            dtype, shape, names, *rate = msgpack.unpackb(layout, use_list=False)
            frame = np.frombuffer(samples, dtype).reshape(shape).copy()
            if len(stream) == STREAM_ID_BYTES and abs(captured_at) * 1000 < MAX_TIME_MS:  # for rows of version 1
                name = None if name is None else name.decode()
                return Entry(seq, stream, position, name, captured_at, frame, names, False, *rate)
    return _damaged(seq, position, samples)


def _checksum(fields: list[Any], samples: bytes | memoryview) -> int:
    return zlib.crc32(samples, zlib.crc32(msgpack.packb(fields)))


def _damaged(seq: int, position: object, samples: object) -> Entry:
    remains = np.frombuffer(samples if isinstance(samples, bytes) else repr(samples).encode(), np.uint8)
    return Entry(seq, bytes(STREAM_ID_BYTES), position if type(position) is int else 0, None, 0.0, remains, (), True)


def _bookmark(file: str, position: int) -> tuple[bytes, int]:
    return file.encode(errors="surrogatepass"), position  # a path need not be valid Unicode
