"""The sources for an image file and for a folder of them."""

import logging
import os
import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames.pillow import has_colour, pixels
from edgepacb.result import Label
from edgepacb.sources.base import Item, Source, parse_label, unicode_name
from edgepacb.sources.formats import IMAGE_SUFFIXES
from edgepacb.sources.images import open_image, pages, read_page, taken_at
from edgepacb.sources.options import SourceOptions

_STRAY_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_COLOUR_PROBES = 200

logger = logging.getLogger(__name__)


class ImageFile(Source):
    """The frames of one image file: each page of a TIFF, or each picture of an animation."""

    kind = "image"

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        self._path = path
        with open_image(path) as image:
            self._set_count(pages(image))

    def _items(self) -> Generator[Item, None, None]:
        status = self._path.stat()
        version = self._version_of(self._path, status)
        with open_image(self._path) as image:
            for page in range(pages(image)):
                frame = read_page(image, self._path, page)
                moment = taken_at(image) or status.st_mtime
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
        self._names = sorted((name for name, _ in image_entries(self._root, logger.warning)), key=natural_order)
        if not self._names:
            raise InputError(
                f"{self.title} holds no images ({' '.join(IMAGE_SUFFIXES)}); name one file to read another format, "
                "or wait for images with --watch"
            )
        labels = [_label(name) for name in self._names]
        self._set_count(len(labels), labels if any(label is not None for label in labels) else None)
        kept = (name for name in self._names if self._keeps(_label(name)))
        self.class_names = tuple(dict.fromkeys(filter(None, map(_subfolder, kept)))) or None
        # The first frame sets a new model's shape, so a grey image that happens to come first must not drop colour.
        self._in_colour = any(map(self._has_colour, self._names[:: -(-len(self._names) // _COLOUR_PROBES)]))

    def _items(self) -> Generator[Item, None, None]:
        for index, name in enumerate(self._names):
            if not self._keeps(_label(name)):
                continue
            try:
                yield self._read(name, index)
            except InputError as error:
                self._skip(error)

    def _read(self, name: str, index: int) -> Item:
        path = self._root / name
        with open_image(path) as image:
            status = path.stat()
            frame = pixels(image)
            moment = taken_at(image) or status.st_mtime
            if pages(image) > 1:
                logger.warning("only the first page of %s is read; name the file itself to read them all", path)
        if self._in_colour and frame.ndim == 2:
            frame = np.dstack([frame] * 3)
        return Item(frame, index, unicode_name(name), moment, _label(name), (self._version_of(path, status), 0))

    def _skip(self, error: InputError) -> None:
        self.skipped += 1
        logger.warning("skipped a file: %s", error)

    def _has_colour(self, name: str) -> bool:
        try:
            with open_image(self._root / name) as image:
                return has_colour(image)
        except InputError:
            return False  # reported when its turn comes


def image_entries(root: Path, report: Callable[[str], None]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each image under `root`, with its name from there. Hidden files are passed over, and links are followed once."""
    pending, seen = [""], set()
    while pending:
        prefix = pending.pop()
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
                        pending.append(f"{prefix}{entry.name}/")
                    elif entry.name.lower().endswith(IMAGE_SUFFIXES) and entry.is_file():
                        yield prefix + entry.name, entry
        except OSError as error:
            report(f"{root / prefix} cannot be listed ({error.strerror})")


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts frame2 before frame10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name.casefold()))], name


def _subfolder(name: str) -> str | None:
    folder, slash, _ = name.partition("/")
    return unicode_name(folder) if slash else None


def _label(name: str) -> Label | None:
    folder = _subfolder(name)
    return parse_label(folder) if folder and folder.isdecimal() else folder
