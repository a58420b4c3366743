"""The results file: one row for each frame, however often it was sent."""

import io
import json
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import groupby, pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np

from edgepacb.errors import InputError
from edgepacb.protocol.messages import MAX_RUN, FeedGap
from edgepacb.storage.database import Database
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.results.rows import ResultRow, rows_of_run
from edgepacb_server.serving.results.schema import SCHEMA

Runs: TypeAlias = Sequence[list[ResultRow]]
Along: TypeAlias = Callable[[sqlite3.Connection, Runs], None]  # more to commit, given the rows that are new

_COLUMNS = ", ".join(ResultRow._fields)
_MARKS = ", ".join(f"?{number + 1}" for number in range(len(ResultRow._fields)))
_IN_NO_RUN = f"""NOT EXISTS (
    SELECT 1 FROM main.frames AS run INDEXED BY runs WHERE run.times IS NOT NULL AND run.sensor = {{0}}
    AND run.stream = {{1}} AND run.seq BETWEEN {{2}} - {MAX_RUN} AND {{2}} AND run.seq + length(run.times) > {{2}}
)"""
_INSERT = f"INSERT OR IGNORE INTO frames ({_COLUMNS}) SELECT {_MARKS} WHERE {_IN_NO_RUN.format('?1', '?2', '?3')}"
_INSERT_RUN = f"INSERT INTO main.frames ({_COLUMNS}, step, times) VALUES ({_MARKS}, ?, ?)"
_NOTE_GAP = "ON CONFLICT DO UPDATE SET ended_at = max(ended_at, excluded.ended_at)"
_LONGER_EVENT = """ON CONFLICT DO UPDATE SET (ended_at, last_seen_at) = (excluded.ended_at, excluded.last_seen_at)
    WHERE ended_at IS NULL OR excluded.last_seen_at > last_seen_at"""
_FIRST_CHARACTER = ord("0")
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

    def record(self, runs: Runs, bundles: Iterable[Bundle], along: Along | None = None) -> Runs:
        """Commit each lone row or run, and the bundles' certificates. Gives the new rows: first answers stand."""
        unseen = {bundle.id: bundle.certificate for bundle in bundles if bundle.id not in self._described}
        with self.database.transaction() as sql:
            for key, certificate in unseen.items():
                packed = certificate.pack() if certificate else {"method": "exact", "bound": 0.0}
                sql.execute("INSERT OR IGNORE INTO certificates VALUES (?, ?)", (key, json.dumps(packed)))
            new = [_insert(sql, rows) for rows in runs]
            if along:
                along(sql, new)
        self._described.update(unseen)
        return new

    def note_gaps(self, feed: str, sensor: str, gaps: Sequence[FeedGap]) -> None:
        """A gap that is noted again may have grown."""
        last_row = (
            "SELECT captured_at FROM results WHERE sensor = ?1 AND stream = ?2 AND rowid = ({}) ORDER BY seq DESC"
        )
        last_row = last_row.format(
            "SELECT rowid FROM frames WHERE sensor = ?1 AND stream = ?2 ORDER BY seq DESC LIMIT 1"
        )
        with self.database.transaction() as sql:
            for started_ms, ended_ms, reason, _, after in gaps:
                start, end = started_ms / 1000, ended_ms / 1000
                if after and (seen := sql.execute(last_row, (sensor, after.hex())).fetchone()):
                    start = min(max(start, seen[0]), end)
                sql.execute(f"INSERT INTO gaps VALUES (?, ?, ?, ?) {_NOTE_GAP}", (feed, start, end, reason))

    def absorb(self, path: Path) -> None:
        """Add another file's rows. Of two for one frame the earlier stands, with the audit that either one has.

        Where one of the two is in a run, the one that is here already stands.
        """
        with _up_to_date(path, self.database.path.parent) as other:
            with self.database.transaction() as sql:
                sql.execute("ATTACH ? AS other", (str(other),))
                sql.execute("INSERT OR IGNORE INTO main.certificates SELECT * FROM other.certificates")
                sql.execute(
                    f"""INSERT INTO main.frames ({_COLUMNS}) SELECT {_COLUMNS} FROM other.frames AS lone
                    WHERE times IS NULL AND {_IN_NO_RUN.format("lone.sensor", "lone.stream", "lone.seq")}
                    ON CONFLICT DO UPDATE SET {_KEEP_EARLIER}"""
                )
                for *fields, step, times in sql.execute(
                    f"SELECT {_COLUMNS}, step, times FROM other.frames WHERE times NOTNULL"
                ):
                    _insert(sql, rows_of_run(ResultRow(*fields), _steps(step, times)))
                sql.execute(f"INSERT INTO main.gaps SELECT * FROM other.gaps WHERE true {_NOTE_GAP}")
                sql.execute(f"INSERT INTO main.events SELECT * FROM other.events WHERE true {_LONGER_EVENT}")
            with self.database.transaction() as sql:
                sql.execute("DETACH other")

    def last_under_ledger(self) -> float:
        """When the latest answer that a ledger covered was booked, among the last rows; else 0."""
        last = "SELECT arrived_at, guarantee FROM frames ORDER BY rowid DESC LIMIT ?"
        with self.database.transaction() as sql:
            query = f"SELECT max(arrived_at) FROM ({last}) WHERE guarantee = 'ledger'"
            return float(sql.execute(query, (_LAST_ROWS,)).fetchone()[0] or 0)

    def count(self) -> int:
        with self.database.transaction() as sql:
            return int(sql.execute("SELECT count(*) FROM results").fetchone()[0])

    def close(self) -> None:
        self.database.close()


def _insert(sql: sqlite3.Connection, rows: list[ResultRow]) -> list[ResultRow]:
    """Those of a run's rows that the file lacks. A run that is sent again may have other bounds."""
    first = rows[0]
    if len(rows) == 1:
        return rows * sql.execute(_INSERT, _columns(first)).rowcount
    query = (
        "SELECT seq, ifnull(length(times), 1) FROM main.frames WHERE sensor = ? AND stream = ? AND seq BETWEEN ? AND ?"
    )
    near = sql.execute(query, (first.sensor, first.stream, first.seq - MAX_RUN, rows[-1].seq))
    held = {seq for start, count in near if start + count > first.seq for seq in range(start, start + count)}
    for is_held, alike in groupby(rows, lambda row: row.seq in held):
        if not is_held:
            run = list(alike)
            sql.execute(_INSERT_RUN, (*_columns(run[0]), *_times(run)))
    return [row for row in rows if row.seq not in held]


def _times(run: list[ResultRow]) -> tuple[float, str]:
    """A run's columns `step` and `times`, which keep each frame's millisecond in about a byte."""
    times = [round(row.captured_at * 1000) for row in run]
    step = (times[-1] - times[0]) / max(len(times) - 1, 1)
    strays = [at - int(n * step) for n, at in enumerate(times)]
    least = min(strays)
    return step, "".join(chr(_FIRST_CHARACTER + each - least) for each in strays)


def _steps(step: float, times: str) -> list[int]:
    return [b - a for a, b in pairwise(int(n * step) + ord(each) for n, each in enumerate(times))]


@contextmanager
def _up_to_date(path: Path, scratch: Path) -> Iterator[Path]:
    """The file, or a migrated copy of it, since an earlier release may still be writing it."""
    if not path.is_file():
        raise InputError(f"there is no file {path}; give the results that `edgepacb serve` wrote")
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
