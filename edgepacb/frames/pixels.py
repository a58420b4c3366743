"""Operations on the pixels of an image, which fitting and the readers of images share."""

import math

import numpy as np

from edgepacb.frames.spec import MAX_SAMPLES, Frame, keep_values

_STEPS: dict[object, tuple[int, int]] = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
_TRANSPOSED = (5, 6, 7, 8)  # EXIF's orientations, as are the keys of the steps down and across


def shown(stored: Frame, orientation: object) -> Frame:
    """A file's samples as a frame: upright, with transparency on white, and shrunk by a whole factor if too many."""
    image = np.atleast_3d(stored)
    if image.shape[2] in (2, 4):
        image = without_alpha(image)
    down, across = _STEPS.get(orientation, (1, 1))
    image = (image.swapaxes(0, 1) if orientation in _TRANSPOSED else image)[::down, ::across]
    if (factor := math.ceil(math.sqrt(image.size / MAX_SAMPLES))) > 1:
        image = resize(image, max(1, image.shape[0] // factor), max(1, image.shape[1] // factor))
    return np.ascontiguousarray(image[..., 0] if image.shape[2] == 1 else image)


def to_eight_bits(image: Frame, black: float, white: float) -> Frame:
    """Values beyond `black` and `white` are clipped. An image with NaN in it is left for `plain` to refuse."""
    if image.dtype.kind not in "iuf" or np.isnan(image).any():
        return image
    levels: Frame = np.rint((image - np.float64(black)) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    return levels


def white_of(image: Frame) -> int:
    if image.dtype.kind == "u":
        return int(np.iinfo(image.dtype).max)
    return 1 if image.dtype.kind == "f" and image.max() <= 1 else 255


def without_alpha(image: Frame) -> Frame:
    """Grey or colour with alpha, as it looks on white. An alpha that is zero everywhere is a camera's padding."""
    colour, alpha = image[..., :-1], image[..., -1:]
    white = white_of(image)
    if alpha.min() == white or not alpha.any():
        return colour
    cover = alpha / np.float64(white)
    blend = colour * cover + white * (1 - cover)
    opaque: Frame = (blend if white == 1 else np.rint(blend)).astype(image.dtype)
    return opaque


def resize(image: Frame, height: int, width: int) -> Frame:
    """(height, width, channels) by Pillow's antialiased bilinear filter, which is also torchvision's default."""
    if image.shape[:2] == (height, width):
        return image
    from PIL import Image

    def resized(planes: Frame) -> Frame:
        return np.asarray(Image.fromarray(planes).resize((width, height), Image.Resampling.BILINEAR))

    if image.dtype == np.uint8 and image.shape[2] == 3:
        return resized(image)
    working = "uint8" if image.dtype == np.uint8 else "float32" if image.dtype.kind == "f" else "int32"
    planes = [resized(keep_values(image[..., channel], working)) for channel in range(image.shape[2])]
    return np.dstack(planes).astype(image.dtype)
