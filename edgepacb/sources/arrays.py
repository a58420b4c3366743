"""Frames that Python or a file holds as arrays."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames import MAX_SAMPLES, NATIVE_TYPES, Frame, FrameSpec, as_frame
from edgepacb.result import Label
from edgepacb.sources.base import Item, Source
from edgepacb.sources.history import History
from edgepacb.sources.options import SourceOptions

_BLOCK_BYTES = 1 << 18


class Stack(NamedTuple):
    """An array with frames along its first axis, read a block of frames at a time so that it need not fit in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[int], Iterator[Frame]]  # given the frames in a block

    @classmethod
    def of(cls, array: Frame) -> Self:
        return cls(array.shape, array.dtype, lambda step: (array[at : at + step] for at in range(0, len(array), step)))

    @property
    def step(self) -> int:
        """The frames in a block of a handy size."""
        return max(1, _BLOCK_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))

    def frame_type(self, title: object, holds_images: Callable[[], bool]) -> np.dtype[Any]:
        """One type for all the frames, which holds every value."""
        if self.dtype.kind not in "biuf" or self.dtype.itemsize > 8:
            raise InputError(f"{title} holds {self.dtype}; save the frames as plain integers or floats")
        dtype = np.dtype(self.dtype.name)
        if dtype in NATIVE_TYPES:
            return dtype
        if dtype.itemsize < 4:
            return as_frame(np.zeros(1, dtype)).dtype
        low = high = 0
        for block in self.blocks(self.step):
            low, high = min(low, int(block.min())), max(high, int(block.max()))
        # Pixels from 0 to 255 are 8-bit however they were saved. A window keeps room for louder ones to come.
        if low >= 0 and high <= 255 and holds_images():
            return np.dtype(np.uint8)
        if max(-low, high) > 2**53:
            raise InputError(f"{title} holds integers beyond 2^53; scale them, or save them as floats")
        return np.dtype(np.int32 if low >= -(2**31) and high < 2**31 else np.float64)


class ArraySource(Source):
    """The frames along an array's first axis, all in one type."""

    takes = ("bgr", "sample_rate")

    def __init__(self, stack: Stack, labels: Frame | None, path: Path | None, options: SourceOptions) -> None:
        super().__init__(str(path or "the array"), options)
        self._check(stack)
        self._stack = stack
        self._dtype = stack.frame_type(self.title, self._holds_images)
        self._labels = None if labels is None else self._label_list(labels)
        self._path = path
        self._set_count(stack.shape[0], self._labels)

    def _items(self) -> Generator[Item, None, None]:
        labels = repeat(None) if self._labels is None else self._labels
        histories = self._histories(self._path, labels) if self._path else {}
        for index, (frame, label) in enumerate(zip(self._frames(), labels, strict=False)):
            history = histories.get(repr(label))
            item = Item(frame, index, label=label, rate=self.options.sample_rate, history=history)
            if history:
                item = item._replace(origin=history.origin(index), aliases=((history.version, index),))
            yield item

    def _histories(self, path: Path, labels: Iterable[Label | None]) -> dict[str, History]:
        """One for each label, since each has its own bookmark. Labels go by their `repr`, as NaN equals nothing."""
        histories = defaultdict[str, History](lambda: self._history_of(path))
        frames = chain.from_iterable(self._stack.blocks(self._stack.step))
        with suppress(InputError):  # met again in reading, after the frames before it
            for index, (frame, label) in enumerate(zip(frames, labels, strict=False)):
                histories[repr(label)].add((b"" if label is None else b"%d " % index) + frame.tobytes())
        return histories

    def _frames(self) -> Iterator[Frame]:
        for block in self._stack.blocks(self._stack.step):
            for frame in np.array(block, self._dtype, order="C"):
                yield _frame_if_any(frame, self.options.bgr)

    def _check(self, stack: Stack) -> None:
        if not 2 <= len(stack.shape) <= 4 or min(stack.shape) < 1:
            raise InputError(
                f"{self.title} has shape {stack.shape}; give one or more frames along the first axis, as (frames, "
                "height, width[, channels]) or (frames, samples[, channels]), or cut a long .npy with --window"
            )
        if math.prod(stack.shape[1:]) > MAX_SAMPLES:
            raise InputError(
                f"{self.title} has frames of shape {stack.shape[1:]}, over the limit of {MAX_SAMPLES:,} samples; "
                "shrink or split them"
            )

    def _holds_images(self) -> bool:
        shape = self._stack.shape[1:]
        return len(shape) == 3 or FrameSpec.of(np.broadcast_to(np.uint8(0), shape), self.kind).kind == "image"

    def _label_list(self, labels: Frame) -> list[Label]:
        frames = self._stack.shape[0]
        if labels.shape == (frames, 1):
            labels = labels[:, 0]
        elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
            labels = labels.argmax(axis=1)
        if labels.shape != (frames,) or labels.dtype.kind not in "biufSU":
            raise InputError(
                f"{self.title} has {frames:,} frames and {labels.dtype} labels of shape {labels.shape}; give one "
                "number or name for each frame"
            )
        values: list[Label] = (
            np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
        ).tolist()
        return values


def as_one_array(frames: object) -> Frame | None:
    """An array, a tensor or a data frame as an array. So too a list of int64 frames, whose type depends on all."""
    if isinstance(frames, np.ndarray) and np.any(getattr(frames, "mask", False)):
        raise InputError("the array has masked samples; fill or drop them first")
    with suppress(ValueError, TypeError):  # frames of several shapes
        wide = isinstance(frames, list | tuple) and len(frames) > 0 and np.asarray(frames[0]).dtype == np.int64
        if (wide or hasattr(frames, "__array__")) and (array := np.asarray(frames)).dtype != object:
            return array
    return None


class IterableSource(Source):
    """Any iterable of frames."""

    takes = ("bgr", "sample_rate")

    def __init__(self, frames: Iterable[object], options: SourceOptions) -> None:
        super().__init__("the iterable", options)
        self._frames = frames
        self._set_count(len(frames) if isinstance(frames, Sized) else None)

    def _items(self) -> Generator[Item, None, None]:
        for index, given in enumerate(self._frames):
            frame = _frame_if_any(given, self.options.bgr)
            # A copy, because a camera's loop often fills one buffer again and again.
            yield Item(frame.copy() if isinstance(frame, np.ndarray) else frame, index, rate=self.options.sample_rate)


def _frame_if_any(given: Any, bgr: bool) -> Any:
    """What is no frame passes through, so that its reader can refuse it by name and go on."""
    try:
        return as_frame(given, bgr=bgr)
    except InputError:
        return given
