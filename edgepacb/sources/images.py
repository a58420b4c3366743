"""An image file's pages as a person sees them: upright, grey or RGB, at their own depth, with transparency on white."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Protocol

from PIL import ExifTags, Image, UnidentifiedImageError

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.frames.pillow import has_colour, pixels
from edgepacb.sources.formats import TIFF_MAGIC

MAX_PIXELS = 1 << 26  # holds a 64-megapixel photo

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")


class Pages(Protocol):
    """The pictures in an open image file. Only `read` decodes one."""

    count: int

    def has_colour(self) -> bool: ...
    def pixel_count(self, index: int) -> int: ...
    def exif(self, index: int) -> Mapping[str, object]: ...
    def read(self, index: int) -> Frame: ...


class PillowPages:
    """The pages of a file that Pillow decodes."""

    def __init__(self, image: Image.Image) -> None:
        self._image = image
        # The further images in a JPEG are previews and depth maps, not frames.
        self.count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)

    def has_colour(self) -> bool:
        return has_colour(self._page(0))

    def pixel_count(self, index: int) -> int:
        return self._page(index).width * self._image.height

    def exif(self, index: int) -> Mapping[str, object]:
        tags = self._page(index).getexif().get_ifd(ExifTags.IFD.Exif)
        return {ExifTags.TAGS.get(tag, ""): value for tag, value in tags.items()}

    def read(self, index: int) -> Frame:
        return pixels(self._page(index))

    def _page(self, index: int) -> Image.Image:
        if index != self._image.tell():
            self._image.seek(index)
        return self._image


class _TooLarge(Exception):
    """A page has more than MAX_PIXELS."""


@contextmanager
def open_image(path: Path) -> Iterator[Pages]:
    """The file with only its header read. Whatever goes wrong within becomes an InputError."""
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that has to be turned.
        with path.open("rb") as file, _open_pages(file) as pages:
            _check_size(pages, 0)
            yield pages
    except (_TooLarge, Image.DecompressionBombError):
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except InputError as error:
        raise InputError(f"cannot read {path} ({error}); save it as plain grey or RGB, or as .npy") from None
    except Exception as error:  # the decoders raise errors of many types on damaged files
        reason = "it is no image" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"cannot read {path} ({reason}); copy it again, or save it as PNG or JPEG") from None


@contextmanager
def _open_pages(file: BinaryIO) -> Iterator[Pages]:
    if file.read(4) in TIFF_MAGIC:
        from tifffile import TiffFile

        from edgepacb.sources.tiff import TiffPages

        with TiffFile(file, offset=0) as tiff:
            if (pages := TiffPages(tiff)).is_deep():
                yield pages
                return
    with Image.open(file, formats=_FORMATS) as image:
        yield PillowPages(image)


def read_page(pages: Pages, index: int) -> tuple[Frame, float | None]:
    """A page, and when the camera says that it took it."""
    _check_size(pages, index)
    return pages.read(index), _taken_at(pages.exif(index))


def _taken_at(exif: Mapping[str, object]) -> float | None:
    """With no offset, the camera's clock is taken to be local."""
    moment = f"{exif.get('DateTimeOriginal')}{exif.get('OffsetTimeOriginal', '')}"
    try:
        fraction = float(f"0.{exif.get('SubsecTimeOriginal', '')}".strip("\0 "))
        return datetime.fromisoformat(moment.replace(":", "-", 2).strip("\0 ")).timestamp() + fraction
    except (ValueError, OverflowError):
        return None


def _check_size(pages: Pages, index: int) -> None:
    if pages.pixel_count(index) > MAX_PIXELS:
        raise _TooLarge
