"""The results file: one row for each frame, however often it was sent."""

import io
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np

from edgepacb.errors import InputError
from edgepacb.storage.database import Database
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.results.rows import ResultRow
from edgepacb_server.serving.results.schema import SCHEMA

_COLUMNS = ", ".join(ResultRow._fields)
_INSERT = f"INSERT OR IGNORE INTO results ({_COLUMNS}) VALUES (?{', ?' * (len(ResultRow._fields) - 1)})"
_KEEP_EARLIER = ", ".join(
    f"{name} = ifnull({name}, excluded.{name})"
    if name.startswith("audit_")
    else f"{name} = iif(excluded.arrived_at < arrived_at, excluded.{name}, {name})"
    for name in ResultRow._fields[3:]
)
_LAST_ROWS = 10_000


class ResultStore:
    """An open results file."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path, SCHEMA)
        self._described: set[str] = set()

    def record(self, rows: Sequence[ResultRow], bundles: Iterable[Bundle]) -> list[bool]:
        """Commit the rows, and their bundles' certificates. Tells which were new: a frame's first answer stands."""
        unseen = {bundle.id: bundle.certificate for bundle in bundles if bundle.id not in self._described}
        with self.database.transaction() as sql:
            for key, certificate in unseen.items():
                packed = certificate.pack() if certificate else {"method": "exact", "bound": 0.0}
                sql.execute("INSERT OR IGNORE INTO certificates VALUES (?, ?)", (key, json.dumps(packed)))
            new = [sql.execute(_INSERT, _columns(row)).rowcount == 1 for row in rows]
        self._described.update(unseen)
        return new

    def absorb(self, path: Path) -> None:
        """Add another file's rows. Of two for one frame the earlier stands, with the audit that either one has."""
        with _up_to_date(path, self.database.path.parent) as other:
            with self.database.transaction() as sql:
                sql.execute("ATTACH ? AS other", (str(other),))
                sql.execute("INSERT OR IGNORE INTO main.certificates SELECT * FROM other.certificates")
                sql.execute(
                    f"""INSERT INTO main.results ({_COLUMNS}) SELECT {_COLUMNS} FROM other.results WHERE true
                    ON CONFLICT DO UPDATE SET {_KEEP_EARLIER}"""
                )
            with self.database.transaction() as sql:
                sql.execute("DETACH other")

    def last_under_ledger(self) -> float:
        """When the latest answer that a ledger covered was booked, among the last rows; else 0."""
        last = "SELECT arrived_at, guarantee FROM results ORDER BY rowid DESC LIMIT ?"
        with self.database.transaction() as sql:
            query = f"SELECT max(arrived_at) FROM ({last}) WHERE guarantee = 'ledger'"
            return float(sql.execute(query, (_LAST_ROWS,)).fetchone()[0] or 0)

    def count(self) -> int:
        with self.database.transaction() as sql:
            return int(sql.execute("SELECT count(*) FROM results").fetchone()[0])

    def close(self) -> None:
        self.database.close()


@contextmanager
def _up_to_date(path: Path, scratch: Path) -> Iterator[Path]:
    """The file, or a migrated copy of it, since an earlier release may still be writing it."""
    if not path.is_file():
        raise InputError(f"{path} is not a results file; give what `edgepacb serve` wrote")
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".edgepacb-") as folder:
        with closing(Database(path, SCHEMA, create=False)) as database, database.transaction() as sql:
            if sql.execute("PRAGMA user_version").fetchone()[0] < SCHEMA.version:
                sql.execute("VACUUM INTO ?", (str(path := Path(folder, "copy.db")),))
                Database(path, SCHEMA).close()
        yield path


def _columns(row: ResultRow) -> Sequence[object]:
    """Lists are stored as JSON, which the views unfold, and an array as a `.npy` file."""
    if isinstance(row.answer, np.ndarray):
        np.save(file := io.BytesIO(), row.answer)
        row = row._replace(answer=file.getvalue())  # type: ignore[arg-type]
    return [json.dumps(each, default=asdict) if type(each) is list else each for each in row]
