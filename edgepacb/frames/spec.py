"""What a frame is: the shapes and types that edgepacb takes, and their limits."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import InputError, UsageError

Frame: TypeAlias = NDArray[Any]
Kind: TypeAlias = Literal["image", "window"]
Fit: TypeAlias = Literal["stretch", "letterbox", "corner", "crop"]

DTYPES = ("uint8", "uint16", "int16", "int32", "float32", "float64")
MAX_SAMPLES = 1 << 25  # holds a 4K colour image
MAX_IMAGE_CHANNELS = 4
MAX_WINDOW_CHANNELS = 1024
MAX_RATE = 1 << 24

NATIVE_TYPES = {np.dtype(name): name for name in DTYPES}  # `dtype.name` is too slow to call for each frame


@dataclass(frozen=True)
class FrameSpec:
    """The layout that both ends agree on, so that no payload has to carry it.

    An image is (height, width) or (height, width, channels); a window is (samples,) or (samples, channels).
    `scales`, if given, has one divisor for each channel, and σ² is the mean of (error / scale)².
    `names`, if given, are the headings of the table's columns that make up the last axis.
    `fit`, if given, says how an image is brought to this size, and that the server is told the size that it had.
    Without it, an image is stretched.
    `rate`, if given, says that a window is sound, with this many samples a second.
    `full_scale`, if given, is the float that stands for white or for the loudest sound, such as 1 or 255.
    """

    shape: tuple[int, ...]
    dtype: str
    kind: Kind
    scales: tuple[float, ...] = ()
    names: tuple[str, ...] = ()
    fit: Fit | None = None
    rate: int | None = None
    full_scale: int | None = None

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise InputError(f"frames of type {self.dtype} are not supported; convert them to {_one_of(DTYPES)}")
        if self.kind not in ("image", "window"):
            raise InputError(f"{self.kind!r} is not a kind of frame; use 'image' or 'window'")
        if len(self.shape) - self._axes not in (0, 1) or not all(type(side) is int for side in self.shape):
            layout = "height, width" if self.kind == "image" else "samples"
            raise InputError(f"shape {self.shape} is no {self.kind}; give one frame as ({layout}[, channels])")
        if min(self.shape) < 1:
            raise InputError(f"the frame is empty (shape {self.shape}); give at least one sample")
        if self.size > MAX_SAMPLES:
            raise InputError(f"shape {self.shape} is over the limit of {MAX_SAMPLES:,} samples; shrink or split it")
        most = MAX_IMAGE_CHANNELS if self.kind == "image" else MAX_WINDOW_CHANNELS
        if self.channels > most:
            raise InputError(
                f"shape {self.shape} has {self.channels} channels and the limit for a frame of kind {self.kind} is "
                f"{most}; put the channels on the last axis, and give one frame at a time"
            )
        if self.scales and (len(self.scales) != self.channels or not all(0 < s < math.inf for s in self.scales)):
            raise InputError(f"scales must be {self.channels} positive numbers, one for each channel")
        if self.names and (len(self.names) != self.shape[-1] or not all(type(name) is str for name in self.names)):
            raise InputError(f"names must be {self.shape[-1]} texts, one for each position on the last axis")
        if self.fit not in (None, *get_args(Fit)):
            raise UsageError(f"--fit is {self.fit!r}; use {_one_of(get_args(Fit))}")
        if type(checked_rate(self.rate)) is not type(self.rate):
            raise InputError(f"the sample rate is {self.rate!r}; give an int")
        if self.full_scale is not None and not (type(self.full_scale) is int and 0 < self.full_scale < 1 << 16):
            raise InputError(f"the full scale is {self.full_scale!r}; give a whole number, such as 1 or 255")
        if self.rate and self.kind != "window":
            raise InputError("an image has no sample rate; give sound to a model that takes windows")

    @staticmethod
    def of(frame: Frame, kind: Kind | None = None) -> "FrameSpec":
        """The spec of a plain frame. Without `kind`, vectors and long, narrow tables are windows."""
        if kind is None:
            narrow = frame.ndim == 2 and frame.shape[1] <= 16 and frame.shape[0] >= 4 * frame.shape[1]
            kind = "window" if frame.ndim == 1 or narrow else "image"
        return _known_spec(frame.shape, NATIVE_TYPES.get(frame.dtype) or frame.dtype.name, str(kind))

    @property
    def _axes(self) -> int:
        return 2 if self.kind == "image" else 1

    @cached_property
    def channels(self) -> int:
        return self.shape[-1] if len(self.shape) > self._axes else 1

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        rate = f" at {self.rate} Hz" if self.rate else ""
        return f"{'×'.join(map(str, self.shape))} {self.dtype} {self.kind}{rate}"

    def pack(self) -> list[Any]:
        """Plain values for msgpack or JSON. The optional items at the end are left out while they are unused."""
        packed: list[Any] = [list(self.shape), self.dtype, self.kind, list(self.scales), list(self.names)]
        packed += [self.fit, self.rate, self.full_scale]
        while len(packed) > 4 and not packed[-1]:
            packed.pop()
        return packed

    @classmethod
    def unpack(cls, packed: Any) -> Self:
        """The inverse of `pack`, for untrusted values."""
        match packed:
            case [[*shape], str(dtype), "image" | "window" as kind, [*scales], *rest] if len(rest) <= 4:
                names, *options = rest or [[]]
                if isinstance(names, list) and all(type(scale) is float for scale in scales):
                    return cls(tuple(shape), dtype, kind, tuple(scales), tuple(names), *options)
        raise InputError("the frame's description is malformed")


_known_spec = lru_cache(maxsize=16)(FrameSpec)  # checked once, and not for each frame


def checked_rate(rate: object) -> int | None:
    if rate is None:
        return None
    if isinstance(rate, bool) or not (isinstance(rate, Real) and 1 <= float(rate) <= MAX_RATE and rate % 1 == 0):
        raise InputError(f"the sample rate is {rate!r}; give a whole number of samples a second, up to {MAX_RATE:,}")
    return int(float(rate))


def plain(frame: object) -> Frame:
    """Check `frame` and give it as a C-ordered, native-endian, writable array. It is copied only if it must be."""
    if frame is None:
        raise InputError("the frame is None; check that the camera or the file gave an image")
    try:
        array = np.asarray(frame)
    except (TypeError, ValueError) as error:
        raise InputError(f"the frame is not an array of numbers ({error}); give a numpy array") from None
    if array.dtype not in NATIVE_TYPES:
        if array.dtype.name not in DTYPES:
            raise InputError(f"frames of type {array.dtype} are not supported; convert them to {_one_of(DTYPES)}")
        array = array.astype(array.dtype.name, order="C")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"the frame is empty (shape {array.shape}); give an array with at least one sample")
    if array.size > MAX_SAMPLES:
        raise InputError(f"shape {array.shape} is over the limit of {MAX_SAMPLES:,} samples; shrink or split it")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError("the frame holds NaN or infinity; fill or drop the missing samples first")
    return array if array.flags.carray else np.array(array, order="C")


def keep_values(array: Frame, dtype: str) -> Frame:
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


def _one_of(names: tuple[str, ...]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"
