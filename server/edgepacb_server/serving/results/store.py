"""The results file: one row for each frame, however often it was sent."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import InputError
from edgepacb.result import Label
from edgepacb.storage.database import Database, Schema
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.sessions.session import PendingAudit

SCHEMA = Schema(
    "results file",
    b"epRS",
    version=1,
    tables="""
    CREATE TABLE results (
        sensor TEXT NOT NULL, stream TEXT NOT NULL, seq INTEGER NOT NULL, sensor_name TEXT NOT NULL, name TEXT,
        captured_at REAL NOT NULL, arrived_at REAL NOT NULL, label NOT NULL, class_name TEXT NOT NULL,
        score REAL NOT NULL, code_length INTEGER NOT NULL, sigma2 REAL NOT NULL, rounds INTEGER NOT NULL,
        certificate TEXT NOT NULL, certified INTEGER NOT NULL, audit_label, audit_bytes INTEGER,
        UNIQUE (sensor, stream, seq)
    );
    CREATE TABLE certificates (id TEXT PRIMARY KEY, certificate TEXT NOT NULL)
    """,
    exclusive=False,
)
_IDENTITY = "sensor = ? AND stream = ? AND seq = ?"


class ResultRow(NamedTuple):
    """One labelled frame, as it is recorded and published."""

    sensor: str
    stream: str
    seq: int
    sensor_name: str
    name: str | None
    captured_at: float
    arrived_at: float
    label: Label
    class_name: str
    score: float
    code_length: int
    sigma2: float
    rounds: int
    certificate: str
    certified: bool


_INSERT = f"INSERT OR IGNORE INTO results VALUES ({'?, ' * len(ResultRow._fields)}NULL, NULL)"


class ResultStore:
    """An open results file."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path, SCHEMA)
        self._described: set[str] = set()

    def record(self, bundle: Bundle, rows: Sequence[ResultRow], audits: Sequence[PendingAudit]) -> list[bool]:
        """Commit the rows and the audits' findings. Tells which rows were new: a frame's first label stands."""
        labels = bundle.classifier.labels
        with self.database.transaction() as sql:
            if bundle.id not in self._described:
                certificate = bundle.certificate.pack() if bundle.certificate else {"method": "exact", "bound": 0.0}
                sql.execute("INSERT OR IGNORE INTO certificates VALUES (?, ?)", (bundle.id, json.dumps(certificate)))
            new = [sql.execute(_INSERT, row).rowcount == 1 for row in rows]
            for audit in audits:
                sensor, stream, seq = audit.identity
                label = None if audit.original_column is None else labels[audit.original_column]
                sql.execute(
                    f"UPDATE results SET audit_label = ?, audit_bytes = ? WHERE {_IDENTITY} AND audit_bytes IS NULL",
                    (label, len(audit.payload or b""), sensor, stream.hex(), seq),
                )
        self._described.add(bundle.id)
        return new

    def absorb(self, path: Path) -> None:
        """Add another file's rows. Of two for one frame the earlier stands, with the audit that either one has."""
        if not path.is_file():
            raise InputError(f"{path} is not a results file; give what `edgepacb serve --results` wrote")
        Database(path, SCHEMA, create=False).close()
        rest = ResultRow._fields[3:]
        earlier = ", ".join(f"{name} = iif(excluded.arrived_at < arrived_at, excluded.{name}, {name})" for name in rest)
        with self.database.transaction() as sql:
            sql.execute("ATTACH ? AS other", (str(path),))
            sql.execute("INSERT OR IGNORE INTO main.certificates SELECT * FROM other.certificates")
            sql.execute(
                f"""INSERT INTO main.results SELECT * FROM other.results WHERE true ON CONFLICT DO UPDATE SET {earlier},
                audit_label = ifnull(audit_label, excluded.audit_label),
                audit_bytes = ifnull(audit_bytes, excluded.audit_bytes)"""
            )
        with self.database.transaction() as sql:
            sql.execute("DETACH other")

    def count(self) -> int:
        with self.database.transaction() as sql:
            return int(sql.execute("SELECT count(*) FROM results").fetchone()[0])

    def close(self) -> None:
        self.database.close()
