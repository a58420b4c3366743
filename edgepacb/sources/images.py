"""One image file as a person sees it: upright, grey or RGB, at its own depth, with transparency on white."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from edgepacb.errors import InputError
from edgepacb.frames import MAX_SAMPLES, Frame
from edgepacb.frames.fitting import resize, without_alpha

MAX_PIXELS = 1 << 26  # holds a 64-megapixel photo

_STRIP_PIXELS = 1 << 16
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
_GREY_MODES = ("1", "L", "LA", "La")
_DEEP_MODES = {"I;16": "uint16", "I;16L": "uint16", "I;16B": "uint16", "I;16N": "uint16", "I": "int32", "F": "float32"}
_TURNS = {  # by EXIF orientation. Pillow's own exif_transpose rewrites the tags, and fails on odd ones
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
    deep = "uint16" if (image.format, image.mode) == ("PPM", "I") else _DEEP_MODES.get(image.mode)
    if (turn := _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if deep:
        return np.array(image, deep)
    mode = "RGB" if has_colour(image) else "L"
    if not image.has_transparency_data:
        return _eight_bit(image, mode)
    opaque = np.ascontiguousarray(without_alpha(np.asarray(image.convert(f"{mode}A"))))
    return opaque if mode == "RGB" else opaque[..., 0]


def _eight_bit(image: Image.Image, mode: str) -> Frame:
    """Strip by strip: on the way to an array, Pillow makes two further copies of what it is given."""
    width, height = image.size
    frame = np.empty((height, width, 3) if mode == "RGB" else (height, width), np.uint8)
    rows = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(top + rows, height)))
        frame[top : top + rows] = np.asarray(strip if strip.mode == mode else strip.convert(mode))
    return frame


def has_colour(image: Image.Image) -> bool:
    if image.mode == "P" and (palette := image.getpalette()):
        return not palette[0::3] == palette[1::3] == palette[2::3]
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


def _check_size(image: Image.Image, path: Path) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(path)


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; shrink it")
