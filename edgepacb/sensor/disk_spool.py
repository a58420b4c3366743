"""The spool on disk, and the format of its rows."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from edgepacb.errors import StorageError
from edgepacb.protocol.messages import MAX_TIME_MS, STREAM_ID_BYTES
from edgepacb.sensor.entry import ENTRY_OVERHEAD, Entry, Origin, charge
from edgepacb.sensor.spool import Spool
from edgepacb.storage.archive import Archive
from edgepacb.storage.database import Database, Schema, run_script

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


class DiskFullError(StorageError):
    """The spool's disk has no room. Unlike any other trouble with it, this ends when frames leave."""


class DiskSpool(Spool):
    """A spool in SQLite. A frame and its source's bookmark share a transaction, so a restart skips just those taken."""

    durable = True

    def __init__(self, folder: Path, limit: int | None = None) -> None:
        super().__init__(limit)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"cannot make the spool {folder}: {error.strerror}. Choose a writable folder") from None
        self._database = Database(folder / "spool.db", _SCHEMA)
        self._failed = Archive(folder / "failed", self.limit, rotate=False)
        self._taken_seq = -1
        self._undeleted: list[int] = []
        self._open = True
        with self._database.transaction() as sql:
            sql.text_factory = bytes  # so that a damaged name is a wrong checksum, and no error
            self.waiting, samples = sql.execute("SELECT count(*), total(length(samples)) FROM frames").fetchone()
            (self.next_seq,) = sql.execute("SELECT ifnull(max(seq) + 1, 0) FROM sqlite_sequence").fetchone()
        self.size = int(samples) + ENTRY_OVERHEAD * self.waiting

    def remove(self, entries: Sequence[Entry]) -> None:
        """What cannot be deleted now goes with the next removal, or is sent again by the next run."""
        self.size -= sum(charge(entry.frame) for entry in entries)
        self._undeleted += [entry.seq for entry in entries]
        if self._open:
            self._delete(self._undeleted)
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
        self._open = False
        self._database.close()

    def _write(self, entry: Entry, origin: Origin | None) -> None:
        self._commit([entry], dict([origin] if origin else []))

    def _commit(self, entries: Iterable[Entry], bookmarks: Mapping[str, int]) -> None:
        if not self._database.in_place:
            raise StorageError(f"the spool {self._database.path} was deleted or moved; restart the agent")
        with self._database.transaction() as sql:
            try:
                sql.executemany("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(_pack, entries))
                for origin in bookmarks.items():
                    newest = sql.execute("REPLACE INTO bookmarks VALUES (?, ?)", _bookmark(*origin)).lastrowid or 0
                    sql.execute("DELETE FROM bookmarks WHERE rowid <= ?", (newest - MAX_BOOKMARKS,))
                sql.commit()
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                    raise
                raise DiskFullError(f"the disk of {self._database.path} is full. Free some disk space") from None

    def _waiting_entries(self) -> Iterator[Entry]:
        seq = self._taken_seq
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

    def _pass(self, entries: list[Entry]) -> None:
        self._taken_seq = entries[-1].seq

    def _delete(self, seqs: list[int]) -> None:
        with self._database.transaction() as sql:
            sql.executemany("DELETE FROM frames WHERE seq = ?", [(seq,) for seq in seqs])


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
