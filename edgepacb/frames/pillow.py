"""A Pillow image as a person sees it: upright, grey or RGB, at its own depth, with transparency on white."""

import math

import numpy as np
from PIL import ExifTags, Image

from edgepacb.frames.pixels import resize, without_alpha
from edgepacb.frames.spec import MAX_SAMPLES, Frame

_STRIP_PIXELS = 1 << 16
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
