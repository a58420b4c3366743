"""Operations on the pixels of an image, which fitting and the readers of images share."""

import numpy as np

from edgepacb.frames.spec import Frame, keep_values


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
    shown: Frame = (blend if white == 1 else np.rint(blend)).astype(image.dtype)
    return shown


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
