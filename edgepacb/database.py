"""SQLite files that are versioned, and whose commits survive a power cut."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import StorageError

_MENDS = {
    sqlite3.SQLITE_FULL: "Free some disk space",
    sqlite3.SQLITE_BUSY: "Another process is using it; stop that one, or choose another path",
    sqlite3.SQLITE_NOTADB: "Choose another path",
    sqlite3.SQLITE_CORRUPT: "Move it aside; the `.recover` command of sqlite3 can save what is left",
}


class Schema(NamedTuple):
    name: str
    application_id: bytes  # four letters
    version: int
    tables: str
    exclusive: bool  # no other process may open the file meanwhile


class Database:
    """One connection. Its owner keeps two threads from using it at once."""

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path = path
        self._schema = schema
        try:
            self._connection = sqlite3.connect(path, timeout=1.0, check_same_thread=False)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        try:
            with self.transaction() as sql:
                self._prepare(sql)
        except StorageError:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of it is on disk at the end, or none of it is and the error is a StorageError."""
        try:
            with self._connection:
                yield self._connection
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def close(self) -> None:
        self._connection.close()

    def _prepare(self, sql: sqlite3.Connection) -> None:
        name, letters, version, tables, exclusive = self._schema
        application_id = int.from_bytes(letters)
        if exclusive:
            sql.execute("PRAGMA locking_mode = EXCLUSIVE")
        empty = sql.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,)
        if not empty and sql.execute("PRAGMA application_id").fetchone() != (application_id,):
            raise StorageError(f"{self.path} is not an edgepacb {name}; choose another path")
        if sql.execute("PRAGMA user_version").fetchone()[0] > version:
            raise StorageError(f"the {name} {self.path} is from a later edgepacb; upgrade to read it")
        sql.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608")
        if empty:
            sql.executescript(
                f"BEGIN; {tables}; PRAGMA application_id = {application_id}; PRAGMA user_version = {version}; COMMIT"
            )

    def _explain(self, error: sqlite3.Error) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        mend = _MENDS.get(code, "Check that its folder exists, is writable and has free space")
        return StorageError(f"cannot use the {self._schema.name} {self.path}: {error}. {mend}")
