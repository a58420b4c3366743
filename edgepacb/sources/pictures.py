"""The sources for an image file, and for a folder of images and clips."""

import logging
import re
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np

from edgepacb.errors import InputError
from edgepacb.sources import dating
from edgepacb.sources.base import Item, Source, unicode_name
from edgepacb.sources.formats import IMAGE_SUFFIXES, UNREAD_IMAGE_SUFFIXES, VIDEO_SUFFIXES, require_pyav
from edgepacb.sources.images import open_image, read_page
from edgepacb.sources.listing import Folder, describe_unread, ending_in, names_under
from edgepacb.sources.options import SourceOptions

_COLOUR_PROBES = 200
_PAGED_SUFFIXES = (".tif", ".tiff", ".gif", ".webp", ".avif")
_THUMBNAIL = re.compile(
    r"(?<![a-z])thumb(nail)?s?(?![-_ ]?(up|down)|[a-z])|(^|[-_/])(poster|cover|folder|preview)\.\w+$"
)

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
        yield from _pages_in(self._path, self)


class PictureFolder(Folder):
    """The images and the clips under a folder."""

    kind = "image"
    _in_colour = False

    @classmethod
    def open(cls, root: Path, options: SourceOptions) -> "PictureFolder":
        found = _without_thumbnails(names_under(root))
        clips, names = ending_in(VIDEO_SUFFIXES, found), ending_in(IMAGE_SUFFIXES + VIDEO_SUFFIXES, found)
        folder = (ClipFolder if clips else cls)(root, options)
        if not names and (unread := ending_in(UNREAD_IMAGE_SUFFIXES, found)):
            raise InputError(f"{folder.title} holds only {describe_unread(unread)}")
        if not names:
            raise InputError(
                f"{folder.title} holds no images ({' '.join(IMAGE_SUFFIXES)}) or clips; name one file to read another "
                "format, cut sound or .npy files with --window, or wait for images with --watch"
            )
        if clips == names:
            require_pyav("video")
        paged = any(_header_of(root / name)[0] > 1 for name in ending_in(_PAGED_SUFFIXES, names))
        folder._choose(names, found, UNREAD_IMAGE_SUFFIXES, one_each=not (clips or paged))
        # The first frame sets a new model's shape, so a grey image that happens to come first must not drop colour.
        folder._in_colour = any(_header_of(root / name)[1] for name in names[:: -(-len(names) // _COLOUR_PROBES)])
        return folder

    def _frames_in(self, path: Path) -> Iterator[Item]:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            require_pyav("video")
            from edgepacb.sources.video import VideoFile

            yield from self._items_of(VideoFile(path, self.options.of_one_file()))
            return
        for item in _pages_in(path, self):
            yield (
                item._replace(content=np.dstack([item.frame] * 3)) if self._in_colour and item.frame.ndim == 2 else item
            )


class ClipFolder(PictureFolder):
    """A folder with clips in it, whose rate can be capped."""

    takes = ("fps", "frame_rate", "track")


def _pages_in(path: Path, source: Source) -> Iterator[Item]:
    with open_image(path) as pages:
        history = source._history_of(path)
        for page in range(pages.count) if pages.count > 1 else ():  # a time-lapse may grow by pages
            history.add(read_page(pages, page)[0].tobytes())
        for page in range(pages.count):
            frame, stated = read_page(pages, page)
            moment = dating.began(path, stated)
            yield Item(frame, page, unicode_name(path.name), moment, None, history.origin(page), history=history)


def _header_of(path: Path) -> tuple[int, bool]:
    """An image's pages, and whether it has colour. What cannot be read is reported when its turn comes."""
    try:
        with open_image(path) as pages:
            return pages.count, pages.has_colour()
    except InputError:
        return 1, False


def _without_thumbnails(names: list[str]) -> list[str]:
    """Among clips, a thumbnail is an image that is named as one, or after a clip."""
    clips = {spelt for name in ending_in(VIDEO_SUFFIXES, names) for spelt in (name, name.rpartition(".")[0])}
    images = ending_in(IMAGE_SUFFIXES, names) if clips else []
    thumbnails = {name for name in images if name.rpartition(".")[0] in clips or _THUMBNAIL.search(name.lower())}
    if thumbnails:
        logger.warning("passed over %d thumbnail(s), such as %s", len(thumbnails), unicode_name(min(thumbnails)))
    return [name for name in names if name not in thumbnails]
