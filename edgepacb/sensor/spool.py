"""Where accepted frames wait for their labels: in memory, or on disk. Neither class locks; the queue does."""

import math
import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgpack
import numpy as np

from edgepacb.errors import StorageError
from edgepacb.frames import Frame
from edgepacb.protocol.messages import STREAM_ID_BYTES
from edgepacb.storage.archive import Archive
from edgepacb.storage.database import Database, Schema

Origin: TypeAlias = tuple[str, int]  # a version of a file, and a position in it

DISK_LIMIT = 1 << 30
MEMORY_LIMIT = 64 << 20
ENTRY_OVERHEAD = 2048  # bytes that a frame is charged beside its samples, so that tiny frames are limited too
MAX_BOOKMARKS = 1_000_000

_SCHEMA = Schema(
    "spool",
    b"epSP",
    version=1,
    tables="""
    CREATE TABLE frames (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, stream BLOB NOT NULL, position INTEGER NOT NULL, name TEXT,
        captured_at REAL NOT NULL, layout BLOB NOT NULL, samples BLOB NOT NULL
    );
    CREATE TABLE bookmarks (file BLOB NOT NULL UNIQUE, position INTEGER NOT NULL)
    """,
    exclusive=True,
    reserve=2 << 20,
)


class Entry(NamedTuple):
    """An accepted frame, as it was given."""

    seq: int
    stream: bytes
    position: int
    name: str | None
    captured_at: float
    frame: Frame
    names: tuple[str, ...]  # of the columns along its last axis, if it comes from a table


def charge(frame: Frame) -> int:
    return frame.nbytes + ENTRY_OVERHEAD


class Spool:
    """A spool in memory. Its entries are taken oldest first, and count towards its limit until they are removed."""

    durable = False

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit or (DISK_LIMIT if self.durable else MEMORY_LIMIT)
        # Each run draws its own stream id, so that a copied or restored spool never reuses an identity.
        self.stream = secrets.token_bytes(STREAM_ID_BYTES)
        self.next_seq = 0
        self.waiting = 0  # entries not yet taken
        self.size = 0  # the charge of all entries held
        self._entries: deque[Entry] = deque()

    def fits(self, frame: Frame) -> bool:
        """An empty spool takes any frame, so that one larger than the limit still gets through."""
        return not self.size or self.size + charge(frame) <= self.limit

    def append(self, entry: Entry, origin: Origin | None) -> None:
        self._write(entry, origin)
        self.next_seq = entry.seq + 1
        self.waiting += 1
        self.size += charge(entry.frame)

    def take(self, count: int, size: float = math.inf) -> list[Entry]:
        """The oldest that wait: at most `count`, and no more once their charge has reached `size`."""
        entries: list[Entry] = []
        if self.waiting and count > 0 and size > 0:
            for entry in self._waiting_entries():
                entries.append(entry)
                size -= charge(entry.frame)
                if len(entries) == count or size <= 0:
                    break
            self._pass(entries)
            self.waiting -= len(entries)
        return entries

    def drop_oldest(self) -> Entry | None:
        """Take and remove the oldest that waits. If that raises, it still waits."""
        entry = next(self._waiting_entries(), None)
        if entry:
            self._delete([entry.seq])
            self._pass([entry])
            self.waiting -= 1
            self.size -= charge(entry.frame)
        return entry

    def remove(self, entries: Sequence[Entry]) -> None:
        """They were taken before."""
        self.size -= sum(charge(entry.frame) for entry in entries)

    def set_aside(self, entry: Entry) -> None:
        """Keep a frame that got no label, if this spool has somewhere to keep it."""

    def has_taken(self, origin: Origin) -> bool:
        """Whether this or an earlier run accepted the frame at `origin`."""
        return False

    def close(self) -> None:
        self._entries.clear()

    def _write(self, entry: Entry, origin: Origin | None) -> None:
        self._entries.append(entry)

    def _waiting_entries(self) -> Iterator[Entry]:
        return iter(self._entries)

    def _pass(self, entries: list[Entry]) -> None:
        """These, the oldest that waited, wait no longer."""
        for _ in entries:
            self._entries.popleft()

    def _delete(self, seqs: list[int]) -> None:
        """What was taken is held by its taker alone."""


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
        self._failed.add(entry.stream, entry.seq, entry.frame)

    def has_taken(self, origin: Origin) -> bool:
        with self._database.transaction() as sql:
            query = "SELECT 1 FROM bookmarks WHERE file = ? AND position >= ?"
            return sql.execute(query, _bookmark(origin)).fetchone() is not None

    def close(self) -> None:
        self._open = False
        self._database.close()

    def _write(self, entry: Entry, origin: Origin | None) -> None:
        if not self._database.in_place:
            raise StorageError(f"the spool {self._database.path} was deleted or moved; restart the agent")
        *fields, frame, names = entry
        layout = msgpack.packb([frame.dtype.str, frame.shape, names])
        with self._database.transaction() as sql:
            sql.execute("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?, ?)", (*fields, layout, frame.data))
            if origin is not None:
                newest = sql.execute("REPLACE INTO bookmarks VALUES (?, ?)", _bookmark(origin)).lastrowid or 0
                sql.execute("DELETE FROM bookmarks WHERE rowid <= ?", (newest - MAX_BOOKMARKS,))

    def _waiting_entries(self) -> Iterator[Entry]:
        seq = self._taken_seq
        while True:
            with self._database.transaction() as sql:
                row = sql.execute("SELECT * FROM frames WHERE seq > ? ORDER BY seq LIMIT 1", (seq,)).fetchone()
            if row is None:
                return
            seq, *fields, layout, samples = row
            dtype, shape, names = msgpack.unpackb(layout, use_list=False)
            yield Entry._make((seq, *fields, np.frombuffer(samples, dtype).reshape(shape).copy(), names))

    def _pass(self, entries: list[Entry]) -> None:
        self._taken_seq = entries[-1].seq

    def _delete(self, seqs: list[int]) -> None:
        with self._database.transaction() as sql:
            sql.executemany("DELETE FROM frames WHERE seq = ?", [(seq,) for seq in seqs])


def _bookmark(origin: Origin) -> tuple[bytes, int]:
    return origin[0].encode(errors="surrogatepass"), origin[1]  # a path need not be valid Unicode
