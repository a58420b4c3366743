"""A Pillow image as a person sees it: upright, grey or RGB, at its own depth, with transparency on white."""

import numpy as np
from PIL import ExifTags, Image

from edgepacb.frames.pixels import shown
from edgepacb.frames.spec import Frame

_STRIP_PIXELS = 1 << 16
_GREY_MODES = ("1", "L", "LA", "La")
_DEEP_MODES = {"I;16": "uint16", "I;16L": "uint16", "I;16B": "uint16", "I;16N": "uint16", "I": "int32", "F": "float32"}


def pixels(image: Image.Image) -> Frame:
    """(height, width) or (height, width, 3), shrunk by a whole factor if that is over the limit for a frame."""
    image.load()
    deep = "uint16" if (image.format, image.mode) == ("PPM", "I") else _DEEP_MODES.get(image.mode)
    mode = "RGB" if has_colour(image) else "L"
    if deep:
        stored = np.array(image, deep)
    else:
        stored = np.array(image.convert(f"{mode}A")) if image.has_transparency_data else _eight_bit(image, mode)
    return shown(stored, orientation_of(image))


def orientation_of(image: Image.Image) -> object:
    """Pillow's own exif_transpose rewrites the tags, and fails on odd ones."""
    return image.getexif().get(ExifTags.Base.Orientation)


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
