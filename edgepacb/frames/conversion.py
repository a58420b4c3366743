"""The one way in which anything becomes a frame, for the agent, the sources and calibration alike."""

import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.spec import MAX_IMAGE_CHANNELS, NATIVE_TYPES, Frame, keep_values, plain

_WIDENED = {"bool": "uint8", "int8": "int16", "float16": "float32"}


def as_frame(given: object, *, bgr: bool = False) -> Frame:
    """An array, a tensor, a list or a Pillow image as a plain frame, which may share its memory.

    Its values are kept, in a type that frames may have. A batch of one image is unwrapped, channels go to the last
    axis, and with `bgr` the colours go from OpenCV's order to RGB.
    """
    frame = plain(given if type(given) is np.ndarray and given.dtype in NATIVE_TYPES else _in_frame_type(given))
    if frame.ndim == 4 and len(frame) == 1:
        frame = frame[0]
    if frame.ndim == 3:
        if len(frame) <= MAX_IMAGE_CHANNELS < frame.shape[2]:  # as PyTorch keeps images
            frame = np.moveaxis(frame, 0, 2)
        if bgr and frame.shape[2] in (3, 4):
            frame = frame[..., [2, 1, 0, 3][: frame.shape[2]]]
    return np.ascontiguousarray(frame)


class FloatScale:
    """Whether one run's floats go from 0 to 1 or count grey levels, for the frames that cannot tell by themselves.

    `fit` scales floats that are all within 0 to 1, so it would turn a dark frame of levels 0 and 1 white. Pass each
    frame through `pin`, in order, before it is spooled or fitted.
    """

    def __init__(self) -> None:
        self._levels = False

    def pin(self, frame: Frame) -> Frame:
        """A frame of zeros and ones is read as the last frame that could tell was. Integers are never scaled."""
        if frame.dtype.kind != "f":
            return frame
        if frame.max() > 1:
            self._levels = bool(frame.max() >= 2) or self._levels  # a filter may overshoot 1 a little
        elif self._levels and frame.any():
            self._levels = bool(np.isin(frame, (0, 1)).all())
            return frame.astype(np.int16) if self._levels else frame
        return frame

    def take(self, given: object, *, bgr: bool = False) -> Frame | Decoded:
        """The next frame, pinned and ready for `fit`. A decoder's picture stays as it is."""
        return given if isinstance(given, Decoded) else self.pin(as_frame(given, bgr=bgr))


def _in_frame_type(given: object) -> object:
    """What is no array of numbers is left for `plain` to refuse."""
    if hasattr(given, "getbands"):
        from edgepacb.frames.pillow import pixels

        return pixels(given)  # type: ignore[arg-type]  # a Pillow image, whose raw array may be palette indices
    if isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False)):
        raise InputError("the frame has masked samples; fill or drop them first")
    try:
        array = np.asarray(given)
    except (TypeError, ValueError):
        return given
    if array.dtype.kind not in "biuf":
        return given
    if array.dtype.kind in "iu" and array.dtype.itemsize >= 4:
        narrow = int(array.min(initial=0)) >= -(2**31) and int(array.max(initial=0)) < 2**31
        return keep_values(array, "int32" if narrow else "float64")
    return array.astype(_WIDENED.get(array.dtype.name, array.dtype), copy=False)
