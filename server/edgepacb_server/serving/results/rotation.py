"""Moves old rows from the results file into closed files beside it, and deletes the oldest of those.

The results file itself is never renamed: SQLite finds a file's log by its name, and readers may have both open.
"""

import math
import os
import re
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from edgepacb.storage.database import Database
from edgepacb.storage.files import sync_folder
from edgepacb_server.serving.results.schema import SCHEMA

_RECENT_SECONDS = 60.0
_DELETE_ROWS = 2000  # in one transaction, during which the serving loop cannot commit
_DELETE_EVENTS = 200
_OWED_SECONDS = 7 * 86_400.0
_DELETE_PAUSE = 0.02
_SAME_IF = {"events": ("id", "started_at", "ended_at", "score"), "gaps": ("feed", "started_at", "ended_at", "reason")}


class Limit(NamedTuple):
    """The bytes and the age in seconds that results may reach."""

    size: float = math.inf
    age: float = math.inf


def rotated_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z{path.suffix}")


def rotated_files(path: Path) -> list[Path]:
    ours = re.compile(rf"{re.escape(path.stem)}-\d{{8}}T\d{{6}}\.\d{{6}}Z{re.escape(path.suffix)}")
    return [each for each in path.parent.iterdir() if ours.fullmatch(each.name)]


def is_due(database: Database, limit: Limit) -> bool:
    with database.transaction() as sql:
        oldest = sql.execute("SELECT arrived_at FROM frames ORDER BY rowid LIMIT 1").fetchone()
        pages, free, page_size = (
            sql.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
    return oldest is not None and (
        abs(time.time() - oldest[0]) >= limit.age or (pages - free) * page_size >= limit.size
    )


def rotate(path: Path) -> None:
    """Rows are deleted only once their new file is on disk, so a crash can leave one in both files, never in none."""
    partial = path.with_name(f".{path.name}.rotating")
    _remove(partial)
    try:
        Database(partial, SCHEMA).close()
        with closing(Database(path, SCHEMA, create=False)) as database:
            copied, settled = _copy_old_rows(database, partial)
            partial.rename(rotated_path(path))
            sync_folder(path.parent)
            for start in copied[::_DELETE_ROWS]:  # upwards, since SQLite gives the highest rowid again once it is free
                with database.transaction() as sql:
                    sql.execute("DELETE FROM frames WHERE rowid < ?", (min(start + _DELETE_ROWS, copied.stop),))
                time.sleep(_DELETE_PAUSE)
            for table, rows in settled.items():  # one that has changed meanwhile stays
                unchanged = " AND ".join(f"{column} = ?" for column in _SAME_IF[table])
                for start in range(0, len(rows), _DELETE_EVENTS):
                    with database.transaction() as sql:
                        sql.executemany(f"DELETE FROM {table} WHERE {unchanged}", rows[start : start + _DELETE_EVENTS])
                    time.sleep(_DELETE_PAUSE)
    finally:
        _remove(partial)


def prune(path: Path, limit: Limit, read_at: float, step: float = 0.0) -> None:
    """Delete the rotated files that are too old, or that newer ones leave no room for. No other name is touched.

    A file's age is told by its time of modification, which first moves along with the `step` that the clock had
    made when it was last read.
    """
    files = {each: each.stat() for each in rotated_files(path)}
    total = 0
    for each, status in sorted(files.items(), key=lambda pair: pair[1].st_mtime, reverse=True):
        total += status.st_size
        if step:
            os.utime(each, (status.st_atime, status.st_mtime + step))
        if total > limit.size or read_at - (status.st_mtime + step) > limit.age:
            _remove(each)


def _copy_old_rows(database: Database, target: Path) -> tuple[range, dict[str, list[tuple[object, ...]]]]:
    """Gives the rowids, and the events and gaps, that were copied.

    The last minute's rows stay, up to a tenth of all, as retries may come. So do events that last, or owe an alert.
    """
    with database.transaction() as sql:
        sql.execute("ATTACH ? AS rotated", (str(target),))
        first, last = sql.execute(
            """SELECT min(rowid), max(rowid) FROM main.frames
            WHERE arrived_at < ? OR rowid <= (SELECT min(rowid) + 0.9 * (max(rowid) - min(rowid)) FROM main.frames)""",
            (time.time() - _RECENT_SECONDS,),
        ).fetchone()
        sql.execute("INSERT INTO rotated.frames SELECT * FROM main.frames WHERE rowid <= ?", (last,))
        sql.execute(
            """INSERT INTO rotated.events SELECT * FROM main.events
            WHERE ended_at NOT NULL AND (NOT owed OR recorded_at < ?)""",
            (time.time() - _OWED_SECONDS,),
        )
        sql.execute("INSERT INTO rotated.gaps SELECT * FROM main.gaps")
        settled = {
            table: sql.execute(f"SELECT {', '.join(columns)} FROM rotated.{table}").fetchall()
            for table, columns in _SAME_IF.items()
        }
        sql.execute("INSERT INTO rotated.certificates SELECT * FROM main.certificates")
    with database.transaction() as sql:
        sql.execute("PRAGMA rotated.wal_checkpoint")  # detaching does this too, but is silent if the disk is full
        sql.execute("DETACH rotated")
    return range(first, last + 1) if last else range(0), settled


def _remove(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
