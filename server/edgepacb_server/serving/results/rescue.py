"""Keeps every row of a results file that someone renames, moves or deletes while its log is in use.

The newest rows are in FILE-wal, which does not follow the file. So the server holds hard links to both in a hidden
folder. They stay a whole database whatever happens to the visible names, even if the server is killed meanwhile.
"""

import logging
import os
import shutil
from contextlib import closing, suppress
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.storage.database import Database
from edgepacb.storage.files import sync_folder
from edgepacb_server.serving.results.rotation import rotated_path
from edgepacb_server.serving.results.schema import SCHEMA

logger = logging.getLogger(__name__)


def link(path: Path) -> None:
    """Call it once the file is open, since only then does its log exist."""
    unlink(path)
    try:
        _linked(path).parent.mkdir()
        os.link(_log(path), _log(_linked(path)))
        os.link(path, _linked(path))
    except OSError as error:
        logger.warning("cannot link to %s (%s), so do not move it while the server runs", path, error.strerror)


def unlink(path: Path) -> None:
    shutil.rmtree(_linked(path).parent, ignore_errors=True)


def recover(path: Path, *, just_closed: bool) -> None:
    """Before `path` is opened, save the rows of any file that has left that name."""
    linked = _linked(path)
    if linked.exists() and not _same(linked, path):
        if _same(_log(linked), _log(path)):
            _discard_log(path)
        if _size(_log(linked)):
            if not just_closed and linked.stat().st_nlink > 1:  # it may have been edited since, under its new name
                shutil.copyfile(linked, linked.with_name("copy")).replace(linked)
            _apply_log(linked)
        if linked.stat().st_nlink == 1:  # deleted, or copied to another disk; a copy of a file in use may be torn
            linked.rename(kept := rotated_path(path))
            sync_folder(path.parent)
            logger.warning("%s was moved or deleted while in use. All of its rows are kept in %s", path, kept)
        unlink(path)
    if not _size(path):
        if _size(_log(path)):  # SQLite would delete it
            _log(path).rename(kept := _log(rotated_path(path)))
            logger.warning("%s was moved without its newest rows. Put %s beside it, as ITS-NAME-wal", path, kept)
        _discard_log(path)


def _apply_log(linked: Path) -> None:
    """Under the link's name the file has locks of its own, so a reader of the old name cannot hold this up."""
    with closing(Database(linked, SCHEMA, create=False)) as database:
        if not database.empty_log():
            raise StorageError(f"cannot complete {linked}, a results file that was moved. Free some disk space")


def _discard_log(path: Path) -> None:
    _log(path).unlink(missing_ok=True)
    Path(f"{path}-shm").unlink(missing_ok=True)  # the log's index, which a reader of the old file may still use


def _linked(path: Path) -> Path:
    return path.with_name(f".{path.name}.links") / path.name


def _log(path: Path) -> Path:
    return Path(f"{path}-wal")


def _same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
