"""The results file: one row for each frame, however often it was sent."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import InputError
from edgepacb.net.topics import SENSOR_PREFIX
from edgepacb.result import Detection, Label
from edgepacb.storage.database import Database, Schema, run_script
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.sessions.session import PendingAudit

_VIEWS = """
    CREATE VIEW detections AS SELECT
        sensor, stream, seq, sensor_name, name, captured_at, json_extract(box.value, '$.label') AS label,
        json_extract(box.value, '$.class_name') AS class_name, json_extract(box.value, '$.score') AS score,
        json_extract(box.value, '$.box[0]') AS x1, json_extract(box.value, '$.box[1]') AS y1,
        json_extract(box.value, '$.box[2]') AS x2, json_extract(box.value, '$.box[3]') AS y2
    FROM results, json_each(results.detections) AS box;
    CREATE VIEW labels AS SELECT
        sensor, stream, seq, sensor_name, name, captured_at, one.value AS label,
        json_extract(class_names, '$[' || one.key || ']') AS class_name
    FROM results, json_each(results.labels) AS one
"""
_ADDED_IN_2 = (
    "labels TEXT",
    "class_names TEXT",
    "value",
    "detections TEXT",
    "audit_flipped INTEGER",
    "guarantee TEXT",
    "slack INTEGER",
    "balance REAL",
)
# SQLite's documented way to drop a NOT NULL. Unlike copying the table, it is instant and keeps users' own indexes.
_TO_VERSION_2 = f"""
    {"".join(f"ALTER TABLE results ADD COLUMN {column};" for column in _ADDED_IN_2)} {_VIEWS};
    PRAGMA writable_schema = ON;
    UPDATE sqlite_master SET sql = replace(replace(replace(
        sql, 'label NOT NULL', 'label'), 'class_name TEXT NOT NULL', 'class_name TEXT'), 'score REAL NOT NULL',
        'score REAL'
    ) WHERE name = 'results';
    PRAGMA writable_schema = RESET
"""
SCHEMA = Schema(
    "results file",
    b"epRS",
    version=2,
    tables=f"""
    CREATE TABLE results (
        sensor TEXT NOT NULL, stream TEXT NOT NULL, seq INTEGER NOT NULL, sensor_name TEXT NOT NULL, name TEXT,
        captured_at REAL NOT NULL, arrived_at REAL NOT NULL, label, class_name TEXT, score REAL,
        code_length INTEGER NOT NULL, sigma2 REAL NOT NULL, rounds INTEGER NOT NULL,
        certificate TEXT NOT NULL, certified INTEGER NOT NULL, audit_label, audit_bytes INTEGER,
        {", ".join(_ADDED_IN_2)}, UNIQUE (sensor, stream, seq)
    );
    CREATE TABLE certificates (id TEXT PRIMARY KEY, certificate TEXT NOT NULL);
    {_VIEWS}
    """,
    exclusive=False,
    migrate=lambda sql, found: run_script(sql, _TO_VERSION_2),
)
_IDENTITY = "sensor = ? AND stream = ? AND seq = ?"


class ResultRow(NamedTuple):
    """One answered frame, as it is recorded and published. The fields of other tasks are None."""

    sensor: str
    stream: str
    seq: int
    sensor_name: str
    name: str | None
    captured_at: float
    arrived_at: float
    code_length: int
    sigma2: float
    rounds: int
    certificate: str
    certified: bool
    label: Label | None = None
    class_name: str | None = None
    score: float | None = None
    labels: list[Label] | None = None
    class_names: list[str] | None = None
    value: float | list[float] | None = None
    detections: list[Detection] | None = None
    guarantee: str | None = None  # the one in force: certificate, ledger, exact or none
    slack: int | None = None  # of the ledger's promise
    balance: float | None = None  # of the ledger, after the frame's batch


_INSERT = (
    f"INSERT OR IGNORE INTO results ({', '.join(ResultRow._fields)}) VALUES (?{', ?' * (len(ResultRow._fields) - 1)})"
)
_AUDIT = (
    f"UPDATE results SET audit_label = ?, audit_bytes = ?, audit_flipped = ? WHERE {_IDENTITY} AND audit_bytes IS NULL"
)


class ResultStore:
    """An open results file."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path, SCHEMA)
        self._described: set[str] = set()

    def record(self, bundle: Bundle, rows: Sequence[ResultRow], audits: Sequence[PendingAudit]) -> list[bool]:
        """Commit the rows and the audits' findings. Tells which rows were new: a frame's first answer stands."""
        with self.database.transaction() as sql:
            if bundle.id not in self._described:
                certificate = bundle.certificate.pack() if bundle.certificate else {"method": "exact", "bound": 0.0}
                sql.execute("INSERT OR IGNORE INTO certificates VALUES (?, ?)", (bundle.id, json.dumps(certificate)))
            new = [sql.execute(_INSERT, _columns(row)).rowcount == 1 for row in rows]
            for audit in audits:
                sensor, stream, seq = audit.identity
                label = None if audit.original is None else audit.original.named(bundle.predictor.classes).get("label")
                sql.execute(_AUDIT, (label, audit.length, audit.flipped, sensor, stream.hex(), seq))
        self._described.add(bundle.id)
        return new

    def absorb(self, path: Path) -> None:
        """Add another file's rows. Of two for one frame the earlier stands, with the audit that either one has."""
        if not path.is_file():
            raise InputError(f"{path} is not a results file; give what `edgepacb serve --results` wrote")
        Database(path, SCHEMA, create=False).close()
        with self.database.transaction() as sql:
            sql.execute("ATTACH ? AS other", (str(path),))
            theirs = {name for _, name, *_ in sql.execute("PRAGMA other.table_info(results)")}  # fewer in version 1
            audit = [name for name in ("audit_label", "audit_bytes", "audit_flipped") if name in theirs]
            answer = [name for name in ResultRow._fields if name in theirs]
            updates = [
                f"{name} = iif(excluded.arrived_at < arrived_at, excluded.{name}, {name})" for name in answer[3:]
            ]
            updates += [f"{name} = ifnull({name}, excluded.{name})" for name in audit]
            columns = ", ".join(answer + audit)
            sql.execute("INSERT OR IGNORE INTO main.certificates SELECT * FROM other.certificates")
            sql.execute(
                f"""INSERT INTO main.results ({columns}) SELECT {columns} FROM other.results WHERE true
                ON CONFLICT DO UPDATE SET {", ".join(updates)}"""
            )
        with self.database.transaction() as sql:
            sql.execute("DETACH other")

    def ends_under_ledger(self) -> bool:
        """Packets are under no ledger, so they do not show that one has ended."""
        last = "SELECT guarantee FROM results WHERE instr(sensor, ?) != 1 ORDER BY rowid DESC LIMIT 1"
        with self.database.transaction() as sql:
            return ("ledger",) in sql.execute(last, (SENSOR_PREFIX,)).fetchall()

    def count(self) -> int:
        with self.database.transaction() as sql:
            return int(sql.execute("SELECT count(*) FROM results").fetchone()[0])

    def close(self) -> None:
        self.database.close()


def _columns(row: ResultRow) -> Sequence[object]:
    """Lists are stored as JSON, which the views unfold."""
    if row.score is not None:
        return row
    return [json.dumps(each, default=asdict) if isinstance(each, list) else each for each in row]
