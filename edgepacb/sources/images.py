"""One image file as a person sees it: upright, grey or RGB, at its own depth, with transparency on white."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image, UnidentifiedImageError

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.frames.pillow import pixels

MAX_PIXELS = 1 << 26  # holds a 64-megapixel photo

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The file with only its header read. Whatever goes wrong within becomes an InputError."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            _check_size(image, path)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except Exception as error:  # Pillow's decoders raise errors of many types on damaged files
        reason = "it is no image" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"cannot read {path} ({reason}); copy it again, or save it as PNG or JPEG") from None


def read_page(image: Image.Image, path: Path, page: int) -> Frame:
    image.seek(page)
    _check_size(image, path)
    return pixels(image)


def pages(image: Image.Image) -> int:
    """The further images in a JPEG are previews and depth maps, not frames."""
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def taken_at(image: Image.Image) -> float | None:
    """When the camera says that it took the picture. With no offset, its clock is taken to be local."""
    tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    moment, offset = tags.get(ExifTags.Base.DateTimeOriginal), tags.get(ExifTags.Base.OffsetTimeOriginal, "")
    try:
        fraction = float(f"0.{tags.get(ExifTags.Base.SubsecTimeOriginal, '')}".strip("\0 "))
        return datetime.fromisoformat(f"{moment}{offset}".replace(":", "-", 2).strip("\0 ")).timestamp() + fraction
    except (ValueError, OverflowError):
        return None


def _check_size(image: Image.Image, path: Path) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(path)


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; shrink it")
