"""The tables and views of the results file, and the migration of its earlier versions.

`frames` has a row for each frame, or for a whole run of a video's frames that share an answer. The view `results`
unfolds the runs. A run's `times` has a character for each frame: how many milliseconds it strays from even steps.
"""

import sqlite3

from edgepacb.protocol.messages import MAX_RUN
from edgepacb.storage.database import Schema, run_script
from edgepacb_server.serving.events.table import EVENTS

_VIEWS = """
    CREATE VIEW detections AS SELECT
        sensor, stream, seq, sensor_name, name, captured_at, json_extract(box.value, '$.label') AS label,
        json_extract(box.value, '$.class_name') AS class_name, json_extract(box.value, '$.score') AS score,
        json_extract(box.value, '$.box[0]') AS x1, json_extract(box.value, '$.box[1]') AS y1,
        json_extract(box.value, '$.box[2]') AS x2, json_extract(box.value, '$.box[3]') AS y2, feed, model
    FROM results, json_each(results.detections) AS box WHERE detections != '[]';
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
    ) WHERE name = 'frames';
    PRAGMA writable_schema = RESET
"""
_FIRST_COLUMNS = """sensor TEXT NOT NULL, stream TEXT NOT NULL, seq INTEGER NOT NULL, sensor_name TEXT NOT NULL,
    name TEXT, captured_at REAL NOT NULL, arrived_at REAL NOT NULL, label, class_name TEXT, score REAL,
    code_length INTEGER NOT NULL, sigma2 REAL NOT NULL, rounds INTEGER NOT NULL,
    certificate TEXT NOT NULL, certified INTEGER NOT NULL, audit_label, audit_bytes INTEGER"""
_COLUMNS = ", ".join([_FIRST_COLUMNS, *_ADDED_COLUMNS.values()])
_NAMES = [column.split()[0] for column in _COLUMNS.split(",")]
_IN_A_RUN = {
    "seq": "seq + n",
    "captured_at": "(round(captured_at * 1000) + CAST(n * step AS INTEGER) + unicode(substr(times, n + 1, 1)) "
    "- unicode(times)) / 1000.0",
}
_SINCE_3 = f"""
    ALTER TABLE frames ADD COLUMN step REAL;
    ALTER TABLE frames ADD COLUMN times TEXT;
    CREATE INDEX runs ON frames (sensor, stream, seq) WHERE times IS NOT NULL;
    CREATE TABLE numbers (n INTEGER PRIMARY KEY);
    INSERT INTO numbers WITH RECURSIVE up(n) AS (SELECT 0 UNION SELECT n + 1 FROM up LIMIT {MAX_RUN}) SELECT n FROM up;
    CREATE TABLE gaps (
        feed TEXT NOT NULL, started_at REAL NOT NULL, ended_at REAL NOT NULL, reason TEXT NOT NULL,
        UNIQUE (feed, started_at, reason)
    );
    CREATE INDEX gaps_by_time ON gaps (started_at);
    CREATE VIEW results AS
        SELECT {", ".join(_NAMES)}, rowid AS rowid FROM frames WHERE times IS NULL
        UNION ALL SELECT {", ".join(_IN_A_RUN.get(name, name) for name in _NAMES)}, frames.rowid
        FROM frames CROSS JOIN numbers WHERE times IS NOT NULL AND n < length(times);
    CREATE TRIGGER delete_results INSTEAD OF DELETE ON results BEGIN -- a run goes with its last frame
        DELETE FROM frames WHERE rowid = old.rowid AND seq + ifnull(length(times), 1) - 1 = old.seq;
    END;
    {EVENTS};
    {_VIEWS}
"""


def migrate(sql: sqlite3.Connection, found: int) -> None:
    """Earlier rows have NULL in the columns that came after them. Users' own views go on reading `results`."""
    run_script(
        sql,
        """DROP VIEW IF EXISTS detections; DROP VIEW IF EXISTS labels;
        PRAGMA legacy_alter_table = ON; ALTER TABLE results RENAME TO frames""",
    )
    for column in (each for since, added in _ADDED_COLUMNS.items() if since > found for each in added.split(", ")):
        sql.execute(f"ALTER TABLE frames ADD COLUMN {column}")
    run_script(sql, _SINCE_3)
    if found == 1:
        run_script(sql, _ALLOW_OTHER_TASKS)


SCHEMA = Schema(
    "results file",
    b"epRS",
    version=3,
    tables=f"""
    CREATE TABLE frames ({_COLUMNS}, UNIQUE (sensor, stream, seq));
    CREATE TABLE certificates (id TEXT PRIMARY KEY, certificate TEXT NOT NULL);
    {_SINCE_3}
    """,
    exclusive=False,
    migrate=migrate,
)
