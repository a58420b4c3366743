"""One image file as a person sees it: upright, grey or RGB, at its own depth, with transparency on white."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from edgepacb.errors import InputError
from edgepacb.fitting import resize, without_alpha
from edgepacb.frames import MAX_SAMPLES, Frame

MAX_PIXELS = 1 << 26  # holds a 64-megapixel photo

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
_GREY_MODES = ("1", "L", "LA", "La")
_DEEP_MODES = {"I;16": "uint16", "I;16L": "uint16", "I;16B": "uint16", "I;16N": "uint16", "I": "int32", "F": "float32"}


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The file with only its header read. Whatever goes wrong within becomes an InputError."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow's own size warning; the limit below is lower
            image = Image.open(path, formats=_FORMATS)
        with image:
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except Exception as error:  # Pillow's decoders raise errors of many types on damaged files
        reason = "it is no image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"cannot read {path} ({reason}); copy it again, or save it as PNG or JPEG") from None


def read_page(image: Image.Image, path: Path) -> Frame:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(path)
    return pixels(image)


def pixels(image: Image.Image) -> Frame:
    """(height, width) or (height, width, 3), shrunk by a whole factor if that is over the limit for a frame."""
    frame = _upright_pixels(image)
    factor = math.ceil(math.sqrt(frame.size / MAX_SAMPLES))
    if factor <= 1:
        return frame
    height, width = (max(1, side // factor) for side in frame.shape[:2])
    return resize(np.atleast_3d(frame), height, width).reshape(height, width, *frame.shape[2:])


def _upright_pixels(image: Image.Image) -> Frame:
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode in _DEEP_MODES:
        return np.array(image, _DEEP_MODES[image.mode])
    mode = "RGB" if has_colour(image) else "L"
    if not image.has_transparency_data:
        return np.array(image if image.mode == mode else image.convert(mode))
    opaque = np.ascontiguousarray(without_alpha(np.asarray(image.convert(f"{mode}A"))))
    return opaque if mode == "RGB" else opaque[..., 0]


def has_colour(image: Image.Image) -> bool:
    return image.mode not in _GREY_MODES and image.mode not in _DEEP_MODES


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


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; shrink it")
