"""What the sources for folders share: the order of the files, their labels, and an account of those left unread."""

import logging
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.result import Label
from edgepacb.sources.base import Item, Source, parse_label, unicode_name
from edgepacb.sources.options import SourceOptions

_STRAY_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_NOTES = (".txt", ".md", ".json", ".xml", ".yaml", ".yml", ".csv", ".ini", ".db", ".log", ".srt", ".xmp", ".thm")
_PROXIES = (".lrv", ".lrf")  # GoPro's and DJI's small copies of their clips

logger = logging.getLogger(__name__)


class Folder(Source):
    """The frames of a folder's files, in the order of their names. A subfolder's name labels all that lies under it."""

    def __init__(self, root: Path, options: SourceOptions) -> None:
        super().__init__(f"the folder {root}", options)
        self._root = root
        self._names: list[str] = []
        self._unread: list[str] = []
        self._losses: tuple[str, ...] = ()

    @abstractmethod
    def _frames_in(self, path: Path) -> Iterator[Item]:
        """One file's frames."""

    def _choose(self, names: list[str], found: list[str], losses: tuple[str, ...], *, one_each: bool) -> None:
        """Of the files `found`, `names` are to be read. Others are reported, and counted if they end in `losses`."""
        read = {*names, *ending_in(_NOTES + _PROXIES, found)}
        self._names, self._losses = names, losses
        self._unread = [name for name in found if name not in read and self._keeps(label_of(name))]
        labels = [label_of(name) for name in names]
        self._set_count(len(names), labels if any(label is not None for label in labels) else None)
        self.count = self.count if one_each else None
        kept = (name for name in names if self._keeps(label_of(name)))
        self.class_names = tuple(dict.fromkeys(filter(None, map(_subfolder, kept)))) or None

    def _items(self) -> Generator[Item, None, None]:
        """A file that gives no frame still takes one `index`."""
        self._report_unread()
        index = 0
        for name in self._names:
            first = index
            for item in self._read(name) if self._keeps(label_of(name)) else ():
                yield item._replace(index=index)
                index += 1
            index = max(index, first + 1)

    def _read(self, name: str, frames: Iterator[Item] | None = None, *, quietly: bool = False) -> Iterator[Item]:
        """A file's frames as far as it can be read, with its name and label."""
        shown, label = unicode_name(name), label_of(name)
        try:
            for item in frames or self._frames_in(self._root / name):
                yield item._replace(name=shown, label=label)
        except InputError as error:
            if not quietly:
                self._skip(error)

    def _items_of(self, file: Source) -> Iterator[Item]:
        try:
            yield from file._items()
        except OSError as error:
            raise InputError(f"cannot read {file.title} ({error.strerror}); copy it again") from None
        finally:
            self.skipped += file.skipped

    def _skip(self, error: InputError) -> None:
        self.skipped += 1
        logger.warning("skipped a file, or the rest of one: %s", error)

    def _report_unread(self) -> None:
        for name in (unlisted := ending_in(("/",), self._unread)):
            self._skip(InputError(f"{self._root / name} cannot be listed; check its permissions"))
        if unread := sorted(set(self._unread).difference(unlisted)):
            lost = ending_in(self._losses, unread)
            self.skipped += len(lost)
            logger.warning("skipped %s", describe_unread(list(dict.fromkeys(lost + unread))))


def describe_unread(names: list[str]) -> str:
    return (
        f"{len(names):,} file(s) of another format, such as {unicode_name(names[0])}; save pictures as PNG or JPEG, "
        "and sound as WAV or FLAC. Sound and .npy files need --window, and a folder of their own"
    )


def names_under(root: Path) -> list[str]:
    """A subfolder that cannot be listed is among them, with a slash at its end."""
    names: list[str] = []
    found = [name for name, _ in entries_under(root, lambda prefix, _: names.append(prefix))]
    if "" in names:
        raise InputError(f"the folder {root} cannot be listed; check its permissions")
    return sorted(names + found, key=natural_order)


def ending_in(suffixes: tuple[str, ...], names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower().endswith(suffixes)]


def entries_under(root: Path, unlisted: Callable[[str, OSError], None]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file under `root`, and its name from there. Hidden files are passed over.

    Each folder is listed once, and under its own name rather than a link's. `unlisted` is told each that cannot be.
    """
    pending, links, seen = [""], list[str](), set()
    while pending or links:
        prefix = (pending or links).pop()
        try:
            status = (root / prefix).stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(root / prefix) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name in _STRAY_FOLDERS:
                        continue
                    if entry.is_dir():
                        (links if entry.is_symlink() else pending).append(f"{prefix}{entry.name}/")
                    elif entry.is_file() or not Path(entry).exists():  # a link that leads nowhere is a lost file
                        yield prefix + entry.name, entry
        except OSError as error:
            unlisted(prefix, error)


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name.casefold()))], name


def label_of(name: str) -> Label | None:
    folder = _subfolder(name)
    return parse_label(folder) if folder and folder.isdecimal() else folder


def _subfolder(name: str) -> str | None:
    folder, slash, _ = name.partition("/")
    return unicode_name(folder) if slash else None
