"""SQLite files that are versioned, and whose commits survive a power cut."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import DiskFullError, StorageError
from edgepacb.storage.files import private

_MENDS = {
    sqlite3.SQLITE_FULL: "Free some disk space",
    sqlite3.SQLITE_BUSY: "Another process is using it; stop that one, or choose another path",
    sqlite3.SQLITE_NOTADB: "Move it aside if it is damaged, or else choose another path",
    sqlite3.SQLITE_CORRUPT: "Move it aside; the `.recover` command of sqlite3 can save what is left",
}


class Schema(NamedTuple):
    """A kind of SQLite file: its name, version, tables and locking."""

    name: str
    application_id: bytes  # four letters
    version: int
    tables: str
    exclusive: bool  # no other process may open the file meanwhile
    # Bytes set aside for a rollback journal, or 0 for a write-ahead log. The log commits faster, but has to grow even
    # to delete, so a file that must empty itself on a full disk cannot have one.
    reserve: int = 0
    # Brings a file of the given earlier version to this one, in the transaction that raises the version.
    migrate: Callable[[sqlite3.Connection, int], None] = lambda sql, found: None


def run_script(sql: sqlite3.Connection, script: str) -> None:
    """Run several statements in the open transaction, which `executescript` would commit first."""
    statement = ""
    for part in script.split(";"):
        if sqlite3.complete_statement(statement := f"{statement}{part};"):
            sql.execute(statement)
            statement = ""


class Database:
    """One connection to an SQLite file. Its owner keeps two threads from using it at once."""

    def __init__(self, path: Path, schema: Schema, *, create: bool = True) -> None:
        self.path = path
        self._schema = schema
        self._create = create
        if create:
            with suppress(OSError):  # SQLite gives its logs the file's permissions, and explains a bad path
                path.resolve().touch(0o600, exist_ok=False)
        try:
            uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
            self._connection = sqlite3.connect(uri, timeout=1.0, check_same_thread=False, uri=True)
        except sqlite3.Error as error:
            raise self._explain(error) from None
        try:
            with self.transaction() as sql:
                self._prepare(sql)
        except StorageError:
            self.close()
            raise
        self._opened = self._identity()

    @property
    def in_place(self) -> bool:
        """False once the file is deleted or moved. SQLite would go on committing to what no one can find."""
        return self._identity() == self._opened

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of it is on disk at the end, or none of it is and the error is a StorageError."""
        try:
            with self._connection:
                yield self._connection
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def checkpoint(self) -> None:
        """Move the log's rows into the file itself, so that a copy of that file alone has them."""
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA wal_checkpoint")

    def empty_log(self) -> bool:
        """Checkpoint, and cut the log to nothing. False if a reader or the disk kept that from finishing."""
        with suppress(sqlite3.Error):
            return not self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return False

    def close(self) -> None:
        self._connection.close()

    def _prepare(self, sql: sqlite3.Connection) -> None:
        name, letters, version, tables, exclusive, reserve, migrate = self._schema
        application_id = int.from_bytes(letters)
        if exclusive:
            sql.execute("PRAGMA locking_mode = EXCLUSIVE")
        empty = sql.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,)
        if not (empty and self._create) and sql.execute("PRAGMA application_id").fetchone() != (application_id,):
            raise StorageError(f"{self.path} is not an edgepacb {name}; choose another path")
        if (found := sql.execute("PRAGMA user_version").fetchone()[0]) > version:
            raise StorageError(f"the {name} {self.path} is from a later edgepacb; upgrade to read it")
        sql.execute(f"PRAGMA journal_mode = {'PERSIST' if reserve else 'WAL'}")
        sql.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 8388608")
        if exclusive:
            sql.executescript("BEGIN EXCLUSIVE; COMMIT")  # the lock is kept from the first write on
        if empty:
            sql.executescript(
                f"BEGIN; {tables}; PRAGMA application_id = {application_id}; PRAGMA user_version = {version}; COMMIT"
            )
            self.checkpoint()
        elif self._create and found < version:
            sql.execute("BEGIN IMMEDIATE")
            migrate(sql, found)
            sql.execute(f"PRAGMA user_version = {version}")
            sql.commit()
        if reserve:
            with suppress(OSError), open(f"{self.path}-journal", "ab", opener=private) as journal:
                journal.write(bytes(max(0, reserve - journal.tell())))

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino

    def _explain(self, error: sqlite3.Error) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        mend = _MENDS.get(code, "Check that its folder exists, is writable and has free space")
        kind = DiskFullError if code == sqlite3.SQLITE_FULL else StorageError
        return kind(f"cannot use the {self._schema.name} {self.path}: {error}. {mend}")
