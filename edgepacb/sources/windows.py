"""A recording as a run of blocks of samples, and the cutting of it into windows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgepacb.frames import Frame, FrameSpec
from edgepacb.sources.options import SourceOptions


class Recording(NamedTuple):
    """An open file's samples, in blocks of (samples[, channels])."""

    blocks: Iterator[Frame]
    rate: int | None
    began: float  # Unix seconds


def history_step(options: SourceOptions) -> int:
    """The samples from one key of a recording's history to the next: a window's stride, within handy bounds."""
    return min(max(options.stride or options.window or 0, 16), 1 << 14)


def cut(blocks: Iterator[Frame], length: int, stride: int) -> Iterator[Frame]:
    """Each whole window. Only a window and a block are held at a time."""
    held: list[Frame] = []
    count = 0  # the samples from the next window's start, which is below zero between windows
    for block in blocks:
        if not held:
            _check(block, length)
        held.append(block[max(0, -count) :])
        count += len(block)
        if count >= length:
            samples = np.concatenate(held)
            starts = range(0, count - length + 1, stride)
            yield from (samples[start : start + length].copy() for start in starts)
            held, count = [samples[len(starts) * stride :]], count - len(starts) * stride
        elif count <= 0:
            held.clear()


def padded(blocks: Iterator[Frame], length: int) -> Iterator[Frame]:
    """The first window, with zeros where the recording is shorter. An empty recording has none."""
    window, filled = None, 0
    for block in blocks:
        if window is None:
            _check(block, length)
            window = np.zeros((length, *block.shape[1:]), block.dtype)
        window[filled : filled + len(block)] = block[: length - filled]
        filled += len(block)
        if filled >= length:
            break
    if window is not None and filled:
        yield window


def _check(block: Frame, length: int) -> None:
    """Refuses a window that is over the limits before memory is spent on it."""
    FrameSpec((length, *block.shape[1:]), block.dtype.name, "window")
