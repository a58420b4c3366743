"""The sources for an image file and for a folder of them."""

import logging
import os
import re
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from edgepacb.errors import InputError
from edgepacb.result import Label
from edgepacb.sources.base import Item, Source, parse_label, unicode_name
from edgepacb.sources.formats import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES, VIDEO_SUFFIXES
from edgepacb.sources.images import open_image, read_page
from edgepacb.sources.options import SourceOptions

_STRAY_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_PICTURE_SUFFIXES = IMAGE_SUFFIXES + UNREAD_IMAGE_SUFFIXES
_COLOUR_PROBES = 200

logger = logging.getLogger(__name__)


class ImageFile(Source):
    """The frames of one image file: each page of a TIFF, or each picture of an animation."""

    kind = "image"

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        self._path = path
        with open_image(path) as pages:
            self._set_count(pages.count)

    def _items(self) -> Generator[Item, None, None]:
        status = self._path.stat()
        version = self._version_of(self._path, status)
        with open_image(self._path) as pages:
            for page in range(pages.count):
                frame, taken_at = read_page(pages, page)
                moment = taken_at or status.st_mtime
                yield Item(frame, page, unicode_name(self._path.name), moment, None, (version, page))


class Folder(Source):
    """The images under a folder, in the order of their names. A subfolder's name labels all that lies under it."""

    kind = "image"

    def __init__(self, root: Path, options: SourceOptions) -> None:
        super().__init__(f"the folder {root}", options)
        self._root = root
        self._in_colour = False
        self._survey()

    def _survey(self) -> None:
        found = sorted((name for name, _ in entries_under(self._root, self._report_unlisted)), key=natural_order)
        self._names = [name for name in found if is_read(name)]
        self._unread = [name for name in found if not is_read(name) and self._keeps(label_of(name))]
        if self._unread and not self._names:
            raise InputError(f"{self.title} holds only {_describe_unread(self._unread)}")
        if not self._names:
            raise InputError(
                f"{self.title} holds no images ({' '.join(IMAGE_SUFFIXES)}) or clips; name one file to read another "
                "format, cut sound or .npy files with --window, or wait for images with --watch"
            )
        labels = [label_of(name) for name in self._names]
        self._set_count(len(labels), labels if any(label is not None for label in labels) else None)
        kept = (name for name in self._names if self._keeps(label_of(name)))
        self.class_names = tuple(dict.fromkeys(filter(None, map(subfolder, kept)))) or None
        # The first frame sets a new model's shape, so a grey image that happens to come first must not drop colour.
        self._in_colour = any(map(self._has_colour, self._names[:: -(-len(self._names) // _COLOUR_PROBES)]))

    def _items(self) -> Generator[Item, None, None]:
        self._skip_unread(self._unread)
        for index, name in enumerate(self._names):
            if not self._keeps(label_of(name)):
                continue
            try:
                yield self._read(name, index)
            except InputError as error:
                self._skip(error)

    def _read(self, name: str, index: int) -> Item:
        path = self._root / name
        with open_image(path) as pages:
            status = path.stat()
            frame, taken_at = read_page(pages, 0)
            moment = taken_at or status.st_mtime
            if pages.count > 1:
                logger.warning("only the first page of %s is read; name the file itself to read them all", path)
        if self._in_colour and frame.ndim == 2:
            frame = np.dstack([frame] * 3)
        return Item(frame, index, unicode_name(name), moment, label_of(name), (self._version_of(path, status), 0))

    def _skip(self, error: InputError) -> None:
        self.skipped += 1
        logger.warning("skipped a file: %s", error)

    def _skip_unread(self, names: list[str]) -> None:
        if names:
            self.skipped += len(names)
            logger.warning("skipped %s", _describe_unread(names))

    def _report_unlisted(self, prefix: str, error: OSError) -> None:
        warn_unlisted(self._root, prefix, error)

    def _has_colour(self, name: str) -> bool:
        try:
            with open_image(self._root / name) as pages:
                return pages.has_colour()
        except InputError:
            return False  # reported when its turn comes


def clips_of(root: Path) -> list[str]:
    """The names of the video files under `root`, in order. A folder that also holds images is one of images."""
    found = [name for name, _ in entries_under(root, lambda *_: None, VIDEO_SUFFIXES)]
    if not found:
        return []
    images = entries_under(root, partial(warn_unlisted, root), IMAGE_SUFFIXES)
    if image := next((name for name, _ in images), None):
        logger.warning(
            "%s holds images, such as %s, so its %d clip(s) are not read; to read them, move the images away",
            *(root, unicode_name(image), len(found)),
        )
        return []
    return sorted(found, key=natural_order)


def warn_unlisted(root: Path, prefix: str, error: OSError) -> None:
    logger.warning("%s cannot be listed (%s)", root / prefix, error.strerror)


def entries_under(
    root: Path, unlisted: Callable[[str, OSError], None], suffixes: tuple[str, ...] = _PICTURE_SUFFIXES
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file under `root` with one of the suffixes, and its name from there. Hidden files are passed over.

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
                    elif entry.name.lower().endswith(suffixes) and entry.is_file():
                        yield prefix + entry.name, entry
        except OSError as error:
            unlisted(prefix, error)


def is_read(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _describe_unread(names: list[str]) -> str:
    return (
        f"{len(names):,} picture(s) in a format that edgepacb does not read, such as {unicode_name(names[0])}; "
        "save them as PNG or JPEG"
    )


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name.casefold()))], name


def subfolder(name: str) -> str | None:
    folder, slash, _ = name.partition("/")
    return unicode_name(folder) if slash else None


def label_of(name: str) -> Label | None:
    folder = subfolder(name)
    return parse_label(folder) if folder and folder.isdecimal() else folder
