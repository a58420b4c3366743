"""The source for a folder that other programs keep adding images and clips to.

It is polled, because change notices are lost on network file systems and when their queue overflows.
"""

import logging
import os
import signal
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.sources.base import Item
from edgepacb.sources.formats import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES, VIDEO_SUFFIXES
from edgepacb.sources.listing import entries_under, label_of, natural_order
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.pictures import PictureFolder

SETTLE_SECONDS = 0.5  # a file is read only once it has not changed for this long
PATIENCE_SECONDS = 60.0  # and is given this long if it still looks unfinished
FORGET_SECONDS = 60.0  # a file that comes back unchanged within this time is not taken again
POLL_SECONDS = 0.25

_REST_PER_SCAN = 10  # so that listing a huge folder takes at most a tenth of a core
_END_MARKS = {b"\x89P": b"IEND\xaeB`\x82", b"\xff\xd8": b"\xff\xd9"}  # PNG and JPEG, by their first two bytes
_TAIL_BYTES = 1024
_WATCHED = IMAGE_SUFFIXES + VIDEO_SUFFIXES + UNREAD_IMAGE_SUFFIXES  # a file of any other name may be on its way in

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Known:
    """One version of a watched file: since when it has not changed, and whether it has been dealt with."""

    version: int
    since: float
    seen: float  # when it was last listed
    linked: bool = False  # the same file may have another name
    failed: bool = False  # this version did not decode
    done: bool = False


class WatchedFolder(PictureFolder):
    """A folder's files, then each one that is added or rewritten. It forgets files soon after they are removed."""

    def __init__(self, root: Path, options: SourceOptions) -> None:
        self.takes = (
            "watch",
            "frame_rate",
            "track",
            *(["fps"] if options.fps else []),
        )  # "fps" marks it as video
        super().__init__(root, options)
        self._losses = UNREAD_IMAGE_SUFFIXES
        self._known: dict[str, _Known] = {}
        self._unlisted: set[str] = set()

    def _items(self) -> Generator[Item, None, None]:
        self._known.clear()
        index = 0
        while not self._closed:
            began = time.monotonic()
            settled = sorted(self._scan(), key=natural_order)
            rest = max(POLL_SECONDS, _REST_PER_SCAN * (time.monotonic() - began))
            for name in self._worth_reading(settled):
                for item in self._take(name):
                    yield item._replace(index=index)
                    index += 1
            while not self._closed and time.monotonic() < began + rest:
                time.sleep(POLL_SECONDS)

    def _scan(self) -> Iterator[str]:
        """The names that are due to be read."""
        began, unlisted = time.monotonic(), dict[str, OSError]()
        for name, entry in entries_under(self._root, unlisted.__setitem__):
            if not name.lower().endswith(_WATCHED):
                continue
            try:
                status = entry.stat()
            except FileNotFoundError:  # gone since it was listed
                continue
            except OSError as error:
                unlisted[name] = error
                continue
            now, known = time.monotonic(), self._known.get(name)
            if known is None or known.version != _version(status):
                known = self._known[name] = _Known(_version(status), now, now)
            known.seen, known.linked = now, entry.is_symlink() or status.st_nlink > 1
            if not known.done and now - known.since >= (PATIENCE_SECONDS if known.failed else SETTLE_SECONDS):
                yield name
        if fresh := unlisted.keys() - self._unlisted:
            logger.warning("%s cannot be listed (%s)", self._root / min(fresh), unlisted[min(fresh)].strerror)
        self._unlisted = set(unlisted)
        # Files that are only out of reach must not be taken again, however long that lasts.
        out_of_reach = tuple(unlisted)
        self._known = {
            name: known
            for name, known in self._known.items()
            if known.seen >= began - FORGET_SECONDS or name.startswith(out_of_reach)
        }

    def _worth_reading(self, names: list[str]) -> Iterator[str]:
        """Leaves out, for good, the formats that are not read and the links to pictures that have a name already."""
        self._unread, claimed = [], self._claimed() if any(self._known[name].linked for name in names) else set()
        for name in names:
            known, kept = self._known[name], self._keeps(label_of(name))
            if known.linked and known.version in claimed:
                known.done = True
            elif name.lower().endswith(UNREAD_IMAGE_SUFFIXES):
                known.done = True
                if kept:
                    self._unread.append(name)
            else:
                yield name
            if known.done and kept:
                claimed.add(known.version)
        self._report_unread()

    def _claimed(self) -> set[int]:
        """The versions that have been taken, or will be under a name that is no link."""
        wanted = (known for name, known in self._known.items() if self._keeps(label_of(name)))
        return {known.version for known in wanted if known.done or not known.linked}

    def _take(self, name: str) -> Iterator[Item]:
        """A file's frames, if the first can be read and the file did not change meanwhile."""
        known, path = self._known[name], self._root / name
        patient = time.monotonic() - known.since < PATIENCE_SECONDS
        if patient and _looks_unfinished(path):
            return
        frames, first, failure = self._frames_in(path), [], None
        try:
            first = list(islice(frames, 1))
        except InputError as error:
            failure = error
        with suppress(OSError):  # a file that was read and then removed still counts
            if _version(path.stat()) != known.version:
                return
        known.failed = failure is not None
        known.done = not (known.failed and patient)
        if failure and known.done:
            self._skip(failure)
        yield from self._read(name, chain(first, frames))


def _version(status: os.stat_result) -> int:
    return hash((status.st_ino, status.st_size, status.st_mtime_ns))


def _looks_unfinished(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            end_mark = _END_MARKS.get(file.read(2), b"")
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return end_mark not in file.read() or _is_open_for_writing(file.fileno())
    except OSError:
        return False  # reading it will say why


def _is_open_for_writing(descriptor: int) -> bool:
    """Linux refuses a read lease on such a file. It tells only the file's owner; for others, waiting has to do."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        # A writer that opens the file during the lease sends a signal. The default one would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # ends when the file is closed
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
