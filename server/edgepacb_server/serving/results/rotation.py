"""Moves old rows from the results file into closed files beside it, and deletes the oldest of those.

The results file itself is never renamed: SQLite finds a file's log by its name, and readers may have both open.
"""

import math
import re
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from edgepacb.storage.database import Database
from edgepacb.storage.files import sync_folder
from edgepacb_server.serving.results.store import SCHEMA

_RECENT_SECONDS = 60.0
_DELETE_ROWS = 2000  # in one transaction, during which the serving loop cannot commit
_DELETE_PAUSE = 0.02


class Limit(NamedTuple):
    """The bytes and the age in seconds that results may reach."""

    size: float = math.inf
    age: float = math.inf


def rotated_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z{path.suffix}")


def is_due(database: Database, limit: Limit) -> bool:
    with database.transaction() as sql:
        oldest = sql.execute("SELECT arrived_at FROM results ORDER BY rowid LIMIT 1").fetchone()
        pages, free, page_size = (
            sql.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
    return oldest is not None and (time.time() - oldest[0] >= limit.age or (pages - free) * page_size >= limit.size)


def rotate(path: Path) -> None:
    """Rows are deleted only once their new file is on disk, so a crash can leave one in both files, never in none."""
    partial = path.with_name(f".{path.name}.rotating")
    _remove(partial)
    try:
        Database(partial, SCHEMA).close()
        with closing(Database(path, SCHEMA, create=False)) as database:
            copied = _copy_old_rows(database, partial)
            partial.rename(rotated_path(path))
            sync_folder(path.parent)
            while _delete_some(database, *copied):
                time.sleep(_DELETE_PAUSE)
    finally:
        _remove(partial)


def prune(path: Path, limit: Limit) -> None:
    """Delete the rotated files that are too old, or that newer ones leave no room for. No other name is touched."""
    ours = re.compile(rf"{re.escape(path.stem)}-\d{{8}}T\d{{6}}\.\d{{6}}Z{re.escape(path.suffix)}")
    total = 0
    for each in sorted((each for each in path.parent.iterdir() if ours.fullmatch(each.name)), reverse=True):
        status = each.stat()
        total += status.st_size
        if total > limit.size or time.time() - status.st_mtime > limit.age:
            _remove(each)


def _copy_old_rows(database: Database, target: Path) -> tuple[int, float]:
    """Gives the highest rowid and the latest arrival that were copied.

    The last minute's rows stay, up to a tenth of all, since their audits and retries may still come.
    """
    with database.transaction() as sql:
        sql.execute("ATTACH ? AS rotated", (str(target),))
        (last,) = sql.execute(
            """SELECT max(rowid) FROM main.results
            WHERE arrived_at < ? OR rowid <= (SELECT min(rowid) + 0.9 * (max(rowid) - min(rowid)) FROM main.results)""",
            (time.time() - _RECENT_SECONDS,),
        ).fetchone()
        sql.execute("INSERT INTO rotated.results SELECT * FROM main.results WHERE rowid <= ?", (last,))
        sql.execute("INSERT INTO rotated.certificates SELECT * FROM main.certificates")
        (latest,) = sql.execute("SELECT max(arrived_at) FROM rotated.results").fetchone()
    with database.transaction() as sql:
        sql.execute("PRAGMA rotated.wal_checkpoint")  # detaching does this too, but is silent if the disk is full
        sql.execute("DETACH rotated")
    return last, latest


def _delete_some(database: Database, last: int, latest: float) -> bool:
    """Whether any may be left. The time guards new rows, since SQLite uses a rowid again once it is free."""
    with database.transaction() as sql:
        some = "SELECT rowid FROM results WHERE rowid <= ? AND arrived_at <= ? LIMIT ?"
        deleted = sql.execute(f"DELETE FROM results WHERE rowid IN ({some})", (last, latest, _DELETE_ROWS)).rowcount
    return deleted == _DELETE_ROWS


def _remove(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
