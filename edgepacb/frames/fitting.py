"""Fits a frame to a policy's shape and type. Calibration and the sensor both call `fit`, so they see the same frame."""

import functools
import logging

import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames import MAX_IMAGE_CHANNELS, NATIVE_TYPES, Frame, FrameSpec, plain

FIT_VERSION = 1  # goes up whenever some frame would be fitted to other values

_LUMA = (19595, 38470, 7471)  # ITU-R BT.601 in 65,536ths; they sum to one, so grey comes back from colour unchanged
_EIGHT_TO_SIXTEEN_BITS = 257
_WIDENED = {"bool": "uint8", "int8": "int16", "float16": "float32"}

logger = logging.getLogger(__name__)


def fit(frame: object, spec: FrameSpec, names: tuple[str, ...] = ()) -> Frame:
    """A plain frame of exactly `spec`'s shape and type: `frame` itself if it is one. `names` head its last axis."""
    if names and spec.names and names != spec.names:
        frame = _by_name(plain(frame), names, spec.names)
    if type(frame) is np.ndarray and frame.shape == spec.shape and frame.dtype == spec.dtype:
        return plain(frame)
    array = plain(supported(frame))
    return plain(_fit_image(array, spec) if spec.kind == "image" else _fit_window(array, spec))


def supported(frame: object) -> object:
    """`frame` with the same values in a type that frames may have. What is no array of numbers is left for `plain`."""
    if type(frame) is np.ndarray and frame.dtype in NATIVE_TYPES:
        return frame
    if hasattr(frame, "getbands"):
        from edgepacb.sources.images import pixels

        return pixels(frame)  # type: ignore[arg-type]  # a Pillow image, whose raw array may be palette indices
    if isinstance(frame, np.ndarray) and np.any(getattr(frame, "mask", False)):
        raise InputError("the frame has masked samples; fill or drop them first")
    try:
        array = np.asarray(frame)
    except (TypeError, ValueError):
        return frame
    if array.dtype.kind not in "biuf":
        return frame
    if array.dtype.kind in "iu" and array.dtype.itemsize >= 4:
        return _keep_values(array, "int32" if _holds("int32", array) else "float64")
    return array.astype(_WIDENED.get(array.dtype.name, array.dtype), copy=False)


def from_bgr(frame: Frame) -> Frame:
    """An image in OpenCV's channel order, as RGB. Grey ones have no order."""
    if frame.ndim == 3 and frame.shape[2] in (3, 4):
        return np.ascontiguousarray(frame[..., [2, 1, 0, 3][: frame.shape[2]]])
    return frame


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether `shape` can only be (channels, height, width), as PyTorch keeps images."""
    return len(shape) == 3 and shape[0] <= MAX_IMAGE_CHANNELS < shape[2]


def without_alpha(image: Frame) -> Frame:
    """Grey or colour with alpha, as it looks on white. An alpha that is zero everywhere is a camera's padding."""
    colour, alpha = image[..., :-1], image[..., -1:]
    white = _white(image)
    if alpha.min() == white or not alpha.any():
        return colour
    cover = alpha / np.float64(white)
    blend = colour * cover + white * (1 - cover)
    shown: Frame = (blend if white == 1 else np.rint(blend)).astype(image.dtype)
    return shown


def _by_name(frame: Frame, names: tuple[str, ...], wanted: tuple[str, ...]) -> Frame:
    """The wanted columns, wherever they stand. Renamed ones go by position, unless a known name has moved."""
    if set(wanted) <= set(names):
        return frame[..., [names.index(name) for name in wanted]]
    if any(name in wanted and name != other for name, other in zip(names, wanted, strict=False)):
        raise InputError(
            f"the columns are {', '.join(names)} and calibration's were {', '.join(wanted)}; choose them with --columns"
        )
    return frame


def _fit_window(window: Frame, spec: FrameSpec) -> Frame:
    if window.squeeze().shape != tuple(side for side in spec.shape if side > 1):
        mend = "transpose it" if window.shape[::-1] == spec.shape else "give windows of that length and those channels"
        raise InputError(f"a frame of shape {window.shape} is no {spec}, and windows are never resampled; {mend}")
    return _keep_values(window.reshape(spec.shape), spec.dtype)


def _fit_image(frame: Frame, spec: FrameSpec) -> Frame:
    image = _with_channels_last(frame, spec)
    channels = image.shape[2]
    if channels in (2, 4) and channels != spec.channels:
        image = without_alpha(image)
    image = _convert_pixels(image, spec.dtype)
    if image.shape[2] == 3 and spec.channels < 3:
        image = _grey(image)
    image = resize(image, *spec.shape[:2])
    if image.shape[2] == 1 and spec.channels >= 3:
        image = image.repeat(3, axis=2)
    if image.shape[2] < spec.channels:
        image = np.dstack([image, np.full(spec.shape[:2], _white(image), image.dtype)])
    return image.reshape(spec.shape)


def _with_channels_last(frame: Frame, spec: FrameSpec) -> Frame:
    """`frame` as (height, width, channels)."""
    if frame.shape == (spec.size,) and spec.channels == 1:  # a row of pixels, as a table holds an image
        return frame.reshape(*spec.shape[:2], 1)
    image = frame[0] if frame.ndim == 4 and len(frame) == 1 else frame
    if image.ndim == 2:
        return image[..., None]
    if is_channels_first(image.shape):
        return np.moveaxis(image, 0, 2)
    if image.ndim != 3 or image.shape[2] > MAX_IMAGE_CHANNELS:
        raise InputError(
            f"a frame of shape {frame.shape} cannot become a {spec}; give one image at a time, as (height, width) or "
            f"(height, width, channels) with at most {MAX_IMAGE_CHANNELS} channels"
        )
    return image


def _convert_pixels(image: Frame, dtype: str) -> Frame:
    """8 bits, 16 bits and floats from 0 to 1 all run from black to white. Other types are plain numbers."""
    source = image.dtype.name
    if (source, dtype) == ("uint8", "uint16"):
        return image * np.uint16(_EIGHT_TO_SIXTEEN_BITS)
    if (source, dtype) == ("uint16", "uint8"):
        _warn_once("16-bit images are scaled to 8 bits (65,535 becomes 255). To keep all 16, calibrate for uint16")
        return ((image + np.uint32(_EIGHT_TO_SIXTEEN_BITS // 2)) // _EIGHT_TO_SIXTEEN_BITS).astype(dtype)
    if image.dtype.kind == "f" and dtype in ("uint8", "uint16") and image.min() >= 0 and image.max() <= 1:
        return np.rint(image * np.float64(np.iinfo(dtype).max)).astype(dtype)
    if source == "uint8" and dtype.startswith("float"):
        _warn_once("8-bit images become floats from 0 to 255. If the model takes floats from 0 to 1, divide them first")
    return _keep_values(image, dtype)


def _keep_values(array: Frame, dtype: str) -> Frame:
    """The same numbers in another type. Only float64 to float32 may round, to the nearest."""
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
        if array.dtype.kind == converted.dtype.kind == "f":
            lost = np.isinf(converted)
        else:
            lost = (converted != array) | (converted.astype(array.dtype) != array)
    if lost.any():
        raise InputError(
            f"the frame holds {array[lost][0]}, which {dtype} cannot hold; scale or round the frame as the "
            "calibration data was, or calibrate for a wider type"
        )
    return converted


def _holds(dtype: str, integers: Frame) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= int(integers.min(initial=0)) and int(integers.max(initial=0)) <= limits.max


def _white(image: Frame) -> int:
    if image.dtype.kind == "u":
        return int(np.iinfo(image.dtype).max)
    return 1 if image.dtype.kind == "f" and image.max() <= 1 else 255


def _grey(image: Frame) -> Frame:
    red, green, blue = (image[..., [channel]] * np.float64(weight / 65536) for channel, weight in enumerate(_LUMA))
    grey = red + green + blue
    return (grey if image.dtype.kind == "f" else np.rint(grey)).astype(image.dtype)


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
    planes = [resized(_keep_values(image[..., channel], working)) for channel in range(image.shape[2])]
    return np.dstack(planes).astype(image.dtype)


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)
