"""The tables and views of the results file, and the migration of its earlier versions."""

import sqlite3

from edgepacb.storage.database import Schema, run_script

_VIEWS = """
    CREATE VIEW detections AS SELECT
        sensor, stream, seq, sensor_name, name, captured_at, json_extract(box.value, '$.label') AS label,
        json_extract(box.value, '$.class_name') AS class_name, json_extract(box.value, '$.score') AS score,
        json_extract(box.value, '$.box[0]') AS x1, json_extract(box.value, '$.box[1]') AS y1,
        json_extract(box.value, '$.box[2]') AS x2, json_extract(box.value, '$.box[3]') AS y2, feed, model
    FROM results, json_each(results.detections) AS box;
    CREATE VIEW labels AS SELECT
        sensor, stream, seq, sensor_name, name, captured_at, one.value AS label,
        json_extract(class_names, '$[' || one.key || ']') AS class_name, feed, model
    FROM results, json_each(results.labels) AS one
"""
_ADDED_COLUMNS = {
    2: "labels TEXT, class_names TEXT, value, detections TEXT, audit_flipped INTEGER, guarantee TEXT, slack INTEGER, "
    "balance REAL",
    3: "feed TEXT, model TEXT, answer",
}
# SQLite's documented way to drop a NOT NULL. Unlike copying the table, it is instant and keeps users' own indexes.
_ALLOW_OTHER_TASKS = """
    PRAGMA writable_schema = ON;
    UPDATE sqlite_master SET sql = replace(replace(replace(
        sql, 'label NOT NULL', 'label'), 'class_name TEXT NOT NULL', 'class_name TEXT'), 'score REAL NOT NULL',
        'score REAL'
    ) WHERE name = 'results';
    PRAGMA writable_schema = RESET
"""


def migrate(sql: sqlite3.Connection, found: int) -> None:
    """Earlier rows have NULL in the columns that came after them."""
    for column in (each for since, added in _ADDED_COLUMNS.items() if since > found for each in added.split(", ")):
        sql.execute(f"ALTER TABLE results ADD COLUMN {column}")
    run_script(sql, f"DROP VIEW IF EXISTS detections; DROP VIEW IF EXISTS labels; {_VIEWS}")
    if found == 1:
        run_script(sql, _ALLOW_OTHER_TASKS)


SCHEMA = Schema(
    "results file",
    b"epRS",
    version=3,
    tables=f"""
    CREATE TABLE results (
        sensor TEXT NOT NULL, stream TEXT NOT NULL, seq INTEGER NOT NULL, sensor_name TEXT NOT NULL, name TEXT,
        captured_at REAL NOT NULL, arrived_at REAL NOT NULL, label, class_name TEXT, score REAL,
        code_length INTEGER NOT NULL, sigma2 REAL NOT NULL, rounds INTEGER NOT NULL,
        certificate TEXT NOT NULL, certified INTEGER NOT NULL, audit_label, audit_bytes INTEGER,
        {", ".join(_ADDED_COLUMNS.values())}, UNIQUE (sensor, stream, seq)
    );
    CREATE TABLE certificates (id TEXT PRIMARY KEY, certificate TEXT NOT NULL);
    {_VIEWS}
    """,
    exclusive=False,
    migrate=migrate,
)
