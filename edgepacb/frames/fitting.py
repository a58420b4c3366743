"""Fits a frame to a policy's shape and type. Calibration and the sensor both call `fit`, so they see the same frame."""

import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames.conversion import as_frame
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.pixels import resize, white_of, without_alpha
from edgepacb.frames.placement import placement
from edgepacb.frames.spec import MAX_IMAGE_CHANNELS, Frame, FrameSpec, keep_values, plain

FIT_VERSION = 1  # goes up whenever some array would be fitted to other values

_LUMA = (19595, 38470, 7471)  # ITU-R BT.601 in 65,536ths; they sum to one, so grey comes back from colour unchanged
_EIGHT_TO_SIXTEEN_BITS = 257
_NARROW = 1 << 14  # 16-bit pictures that span less are not on the scale from black to white
_BRIGHT = 16  # a filter may overshoot 1, but not this far
_FULL_SOUND = 1 << 15
_PADDING = 114 / 255  # of white; the grey around the letterboxed images that YOLO models are trained on


def fit(frame: object, spec: FrameSpec, names: tuple[str, ...] = (), rate: int | None = None) -> Frame:
    """A plain frame of exactly `spec`'s shape and type: `frame` itself if it is one.

    `names` head its last axis. A `rate` says that it is sound, with that many samples a second.
    """
    if isinstance(frame, Decoded) and spec.kind == "image" and spec.dtype == "uint8":
        frame = _placed(frame, spec)
    if rate:
        frame = _fit_sound(as_frame(frame), rate, spec)
    if names and spec.names and names != spec.names:
        frame = _by_name(plain(frame), names, spec.names)
    if spec.full_scale == 1 and spec.kind == "image":
        _require_scale(as_frame(frame), spec)
    if type(frame) is np.ndarray and frame.shape == spec.shape and frame.dtype == spec.dtype:
        return plain(frame)
    array = as_frame(frame)
    return plain(_fit_image(array, spec) if spec.kind == "image" else _fit_window(array, spec))


def _by_name(frame: Frame, names: tuple[str, ...], wanted: tuple[str, ...]) -> Frame:
    """The wanted columns, wherever they stand. Renamed ones go by position, unless a known name has moved."""
    if set(wanted) <= set(names):
        return frame[..., [names.index(name) for name in wanted]]
    if any(name in wanted and name != other for name, other in zip(names, wanted, strict=False)):
        raise InputError(
            f"the columns are {', '.join(names)} and calibration's were {', '.join(wanted)}; choose them with --columns"
        )
    return frame


def _fit_sound(sound: Frame, rate: int, spec: FrameSpec) -> Frame:
    """Mono or stereo as `spec` is. A window at another rate lasts another time, so only its source can resample it."""
    if spec.rate not in (None, rate):
        raise InputError(
            f"the sound is at {rate} Hz and the model's is at {spec.rate} Hz; "
            f"resample it, as --sample-rate {spec.rate} does for sound files"
        )
    if spec.kind == "image":
        raise InputError(f"sound cannot become a {spec}; give it to a model that takes windows")
    if sound.dtype == np.int16 and spec.dtype.startswith("float"):
        sound = sound / (_FULL_SOUND / _full_scale(spec, "16-bit sound", "int16 (and --input-divisor 32768 for ±1)"))
    if sound.shape[1:] == (2,) and spec.channels == 1:
        mono: Frame = sound.mean(axis=1, dtype=np.float64)
        return (mono if sound.dtype.kind == "f" else np.rint(mono)).astype(sound.dtype)
    if sound.shape[1:] in ((), (1,)) and spec.channels == 2:
        return np.column_stack([sound, sound])
    return sound


def _fit_window(window: Frame, spec: FrameSpec) -> Frame:
    if window.squeeze().shape != tuple(side for side in spec.shape if side > 1):
        mend = "transpose it" if window.shape[::-1] == spec.shape else "give windows of that length and those channels"
        if window.ndim == 1 and window.size == spec.channels:
            mend = f"it looks like one row of a table, so give --window {spec.shape[0]}"
        raise InputError(f"a frame of shape {window.shape} is no {spec}, and windows are never resampled; {mend}")
    return keep_values(window.reshape(spec.shape), spec.dtype)


def _fit_image(frame: Frame, spec: FrameSpec) -> Frame:
    image = _with_channels_last(frame, spec)
    channels = image.shape[2]
    if channels in (2, 4) and channels != spec.channels:
        image = without_alpha(image)
    image = _convert_pixels(image, spec)
    if image.shape[2] == 3 and spec.channels < 3:
        image = _grey(image)
    image = _placed(image, spec)
    if image.shape[2] == 1 and spec.channels >= 3:
        image = image.repeat(3, axis=2)
    if image.shape[2] < spec.channels:
        image = np.dstack([image, np.full(spec.shape[:2], white_of(image), image.dtype)])
    return image.reshape(spec.shape)


def _placed(image: Frame | Decoded, spec: FrameSpec) -> Frame:
    rows, columns = placement((image.shape[0], image.shape[1]), spec)
    size = rows.target.stop - rows.target.start, columns.target.stop - columns.target.start
    if isinstance(image, Decoded) and size[0] * size[1] < image.shape[0] * image.shape[1]:
        resized = image = image.shrunk(rows.source, columns.source, *size)
    else:
        image = np.asarray(image)
        resized = resize(image[rows.source, columns.source], *size)
    if size == spec.shape[:2]:
        return resized
    grey = _PADDING * (spec.full_scale or white_of(image))
    frame = np.full((*spec.shape[:2], image.shape[2]), grey if image.dtype.kind == "f" else round(grey), image.dtype)
    frame[rows.target, columns.target] = resized
    return frame


def _with_channels_last(frame: Frame, spec: FrameSpec) -> Frame:
    """`frame` as (height, width, channels)."""
    if frame.shape == (spec.size,) and spec.channels == 1:  # a row of pixels, as a table holds an image
        return frame.reshape(*spec.shape[:2], 1)
    if frame.ndim == 2:
        return frame[..., None]
    if frame.ndim != 3 or frame.shape[2] > MAX_IMAGE_CHANNELS:
        raise InputError(
            f"a frame of shape {frame.shape} cannot become a {spec}; give one image at a time, as (height, width) or "
            f"(height, width, channels) with at most {MAX_IMAGE_CHANNELS} channels"
        )
    return frame


def _convert_pixels(image: Frame, spec: FrameSpec) -> Frame:
    """8 bits, 16 bits and floats from 0 to 1 all run from black to white. Other types are plain numbers."""
    source, dtype = image.dtype.name, spec.dtype
    if (source, dtype) == ("uint8", "uint16"):
        return image * np.uint16(_EIGHT_TO_SIXTEEN_BITS)
    if source == "uint16" and (dtype == "uint8" or spec.full_scale in (1, 255)):
        _require_full_range(image)
        if dtype == "uint8":
            return ((image + np.uint32(_EIGHT_TO_SIXTEEN_BITS // 2)) // _EIGHT_TO_SIXTEEN_BITS).astype(dtype)
        return (image / (65535 / (spec.full_scale or 1))).astype(dtype)
    if image.dtype.kind == "f" and dtype in ("uint8", "uint16") and image.min() >= 0 and image.max() <= 1:
        return np.rint(image * np.float64(np.iinfo(dtype).max)).astype(dtype)
    if source == "uint8" and dtype.startswith("float"):
        return (image / (255 / _full_scale(spec, "an 8-bit picture", "uint8"))).astype(dtype)
    return keep_values(image, dtype)


def _require_full_range(image: Frame) -> None:
    """Thermal and 12-bit cameras use a small part of 16 bits, so that their top 8 hold next to no picture."""
    low, high = int(image.min()), int(image.max())
    span = high - low if image.shape[2] == 1 else high
    if span < _NARROW and (image % _EIGHT_TO_SIXTEEN_BITS).any():
        raise InputError(
            f"the 16-bit picture holds only {low} to {high}, and the model takes 8 bits; say which values are black "
            "and white with --levels LOW,HIGH, as in calibration, or calibrate for uint16"
        )


def _full_scale(spec: FrameSpec, given: str, dtype: str) -> int:
    if spec.full_scale is None:
        raise InputError(
            f"the frame is {given}, and the model takes floats on a scale that it does not state; give floats on that "
            f"scale, or calibrate or serve it with --dtype {dtype}"
        )
    return spec.full_scale


def _require_scale(frame: Frame, spec: FrameSpec) -> None:
    """Whole grey levels are no picture from 0 to 1, whatever their type."""
    if frame.dtype.kind != "u" and frame.max() > _BRIGHT and not (frame % 1).any():
        raise InputError(
            f"the picture holds levels up to {frame.max():g}, and calibration's went from 0 to {spec.full_scale}; "
            "divide it, or give it as uint8"
        )


def _grey(image: Frame) -> Frame:
    red, green, blue = (image[..., [channel]] * np.float64(weight / 65536) for channel, weight in enumerate(_LUMA))
    grey = red + green + blue
    return (grey if image.dtype.kind == "f" else np.rint(grey)).astype(image.dtype)
