"""The spool's file."""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.frames.footage import Footage, Shot
from edgepacb.sensor import spool_rows as rows
from edgepacb.sensor.entry import ENTRY_OVERHEAD, Entry, Origin, Picture
from edgepacb.storage.archive import Archive
from edgepacb.storage.database import Database
from edgepacb.storage.files import private_folder

MAX_BOOKMARKS = 1_000_000

_ROW = "SELECT seq, stream, position, name, captured_at, layout, samples, checksum FROM frames WHERE seq = ?"
_UNUSED = "SELECT id FROM recordings WHERE NOT EXISTS (SELECT 1 FROM frames WHERE seq BETWEEN id AND last)"


class SpoolFile:
    """A spool's frames in SQLite. A frame and its source's bookmark share a transaction, so a restart misses none."""

    def __init__(self, folder: Path, limit: int) -> None:
        private_folder(folder)
        self._database = Database(folder / "spool.db", rows.SCHEMA)
        self._failed = Archive(folder / "failed", limit, rotate=False)
        self._undeleted: list[Entry] = []
        with self._database.transaction() as sql:
            sql.text_factory = bytes  # so that a damaged name is a wrong checksum, and no error
            _delete_recordings(sql, sql.execute(_UNUSED).fetchall())
            charges = f"total(iif(length(samples), length(samples) + {ENTRY_OVERHEAD}, {rows.SHARING_ROW}))"
            found, size = sql.execute(f"SELECT count(*), {charges} FROM frames").fetchone()
            self.size = int(size + sql.execute("SELECT total(length(data)) FROM parts").fetchone()[0])
            self.next_seq: int = sql.execute("SELECT ifnull(max(seq) + 1, 0) FROM sqlite_sequence").fetchone()[0]
            self.notes: dict[str, bytes] = {name.decode(): value for name, value in sql.execute("SELECT * FROM notes")}
        self.found: int = found  # frames that earlier runs left

    def add(self, entries: Sequence[Entry], bookmarks: Mapping[str, int], notes: Mapping[str, bytes]) -> None:
        """An entry that has a stand-in is written with that alone."""
        if not self._database.in_place:
            raise StorageError(f"the spool {self._database.path} was deleted or moved; restart the agent")
        size, pictures = 0, [entry.stand_in or entry.picture for entry in entries]
        with self._database.transaction() as sql:
            for entry, picture in zip(entries, pictures, strict=True):
                size += _add_recording(sql, entry.seq, picture) if picture.shot else 0
                sql.execute("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows.pack(entry, picture.shot))
            for origin in bookmarks.items():
                newest = sql.execute("REPLACE INTO bookmarks VALUES (?, ?)", _bookmark(*origin)).lastrowid or 0
                sql.execute("DELETE FROM bookmarks WHERE rowid <= ?", (newest - MAX_BOOKMARKS,))
            sql.executemany("REPLACE INTO notes VALUES (?, ?)", notes.items() - self.notes.items())
        self.notes |= notes
        for entry, picture in zip(entries, pictures, strict=True):
            entry.stored = rows.row_charge(0 if picture.shot else entry.frame.nbytes)
        self.size += size + sum(entry.stored for entry in entries)

    def read(self, seq: int, before: int) -> Iterator[Entry]:
        """The entries between these. Those that have a shot come without their frames."""
        while True:
            with self._database.transaction() as sql:
                (seq,) = sql.execute("SELECT min(seq) FROM frames WHERE seq > ?", (seq,)).fetchone()
                if seq is None or seq >= before:
                    return
                try:
                    entry = rows.unpack(*sql.execute(_ROW, (seq,)).fetchone())
                except sqlite3.Error:
                    entry = rows.damaged(seq, 0, b"")
            yield entry

    def recording(self, shot: Shot) -> Footage:
        """With its parts, as far as they are whole."""
        recording = Footage(id=shot.recording.id)
        with suppress(StorageError), self._database.transaction() as sql:
            query = "SELECT number, checksum, data FROM parts WHERE recording = ? ORDER BY number"
            for number, checksum, data in sql.execute(query, (recording.id,)):
                if not (number == len(recording.parts) and isinstance(data, bytes) and zlib.crc32(data) == checksum):
                    break
                recording.parts.append(data)
        return recording

    def delete(self, entries: Sequence[Entry]) -> None:
        self.size -= sum(entry.stored for entry in entries)
        self._undeleted += entries
        shots = filter(None, ((entry.stand_in or entry.picture).shot for entry in self._undeleted))
        with self._database.transaction() as sql:
            sql.executemany("DELETE FROM frames WHERE seq = ?", [(entry.seq,) for entry in self._undeleted])
            used = {shot.recording.id for shot in shots}
            freed = _delete_recordings(
                sql, [row for each in used for row in sql.execute(f"{_UNUSED} AND id = ?", (each,))]
            )
        self.size -= freed
        self._undeleted.clear()

    def set_aside(self, entry: Entry) -> None:
        if entry.frame.size:
            self._failed.add(entry.stream, entry.seq, entry.frame)
        elif not entry.picture.shot:
            raise StorageError(f"row {entry.seq} of {self._database.path} cannot be read; move to a new spool")

    def has_taken(self, origin: Origin) -> bool:
        with self._database.transaction() as sql:
            query = "SELECT 1 FROM bookmarks WHERE file = ? AND position >= ?"
            return sql.execute(query, _bookmark(*origin)).fetchone() is not None

    def close(self) -> None:
        self._database.close()


def _add_recording(sql: sqlite3.Connection, seq: int, picture: Picture) -> int:
    """Write what the file lacks of it, and tell how many bytes that was."""
    assert picture.shot is not None
    recording, needed = picture.shot.recording, picture.shot.part + 1
    (held,) = sql.execute(
        "SELECT ifnull(max(number) + 1, 0) FROM parts WHERE recording = ?", (recording.id,)
    ).fetchone()
    recording.id = recording.id if held else seq
    sql.execute("REPLACE INTO recordings VALUES (?, ?)", (recording.id, seq))
    new = list(enumerate(rows.parts_of(picture)))[held:] if held < needed else []
    sql.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", [(recording.id, n, zlib.crc32(p), p) for n, p in new])
    return sum(len(part) for _, part in new)


def _delete_recordings(sql: sqlite3.Connection, ids: list[tuple[int]]) -> int:
    """Tells how many bytes that freed."""
    size = sum(
        sql.execute("SELECT total(length(data)) FROM parts WHERE recording = ?", each).fetchone()[0] for each in ids
    )
    sql.executemany("DELETE FROM parts WHERE recording = ?", ids)
    sql.executemany("DELETE FROM recordings WHERE id = ?", ids)
    return int(size)


def _bookmark(file: str, position: int) -> tuple[bytes, int]:
    return file.encode(errors="surrogatepass"), position  # a path need not be valid Unicode
