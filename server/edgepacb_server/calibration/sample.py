"""The calibration sample: thinned, fitted, staged in a temporary file, and checked for dependence."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgepacb.errors import InputError, UsageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.result import Label
from edgepacb.sources import Item, Source
from edgepacb_server.progress import progress_bar
from edgepacb_server.reading import fitted, name_of

_PAIRS = 200  # of neighbours, checked for likeness
_STRANGERS = 5
_NEAR = 0.25  # of the squared distance to the nearest stranger
TOO_MANY_NEAR = 0.2


class StagedFrames(NamedTuple):
    """The calibration frames, with their names and any true labels."""

    frames: Frame  # fitted, and mapped from a file that vanishes with the array
    names: list[str]
    labels: list[Label | None]


@dataclass(frozen=True)
class Thinning:
    """Keeps frames by position or time, never by content: dropping look-alikes would change the certified mix."""

    every: int = 1
    seconds: float = 0.0

    def __post_init__(self) -> None:
        if self.every not in range(1, 1 << 62):
            raise UsageError(f"--every is {self.every!r}; give a whole number from 1 up")
        if not 0 <= self.seconds < math.inf:
            raise UsageError(f"--thin is {self.seconds!r}; give a number of seconds")

    def __call__(self, source: Source) -> Iterator[Item]:
        taken: dict[int, float] = {}  # by slot of time, since a folder's times need not rise
        for position, item in enumerate(source):
            if position % self.every:
                continue
            if self.seconds:
                if item.captured_at is None:
                    raise UsageError(f"--thin goes by time and {source.title} has no times; use --every N")
                time = item.captured_at / self.seconds
                slot = math.floor(time)
                if any(abs(time - taken.get(near, math.inf)) < 1 - 1e-4 for near in (slot - 1, slot, slot + 1)):
                    continue
                taken[slot] = time
            yield item


def stage(items: Iterable[Item], spec: FrameSpec, count: int | None, progress: bool) -> StagedFrames:
    names, labels = [], []
    with tempfile.TemporaryFile() as file, progress_bar("reading frames" if progress else None, count) as advance:
        for item, frame in fitted(items, spec):
            try:
                file.write(frame.data)
                file.flush()
            except OSError as error:
                raise InputError(
                    f"cannot stage the frames in {tempfile.gettempdir()}: {error.strerror}. Free some space there, "
                    "point TMPDIR elsewhere, or take fewer frames with --every or --limit"
                ) from None
            names.append(name_of(item))
            labels.append(item.label)
            advance(1)
        return StagedFrames(np.memmap(file, spec.dtype, "r", shape=(len(names), *spec.shape)), names, labels)


def near_duplicate_share(frames: Frame, order: Frame | None = None) -> float:
    """The share of frames that are far closer to the next one, in `order`, than to any of a few taken at random."""
    rows = np.arange(len(frames)) if order is None else order
    random = np.random.default_rng(0)
    step = max(1, frames[0].size // 4096) | 1

    def distance(one: int, other: int) -> float:
        first, second = (frames[rows[position]].ravel()[::step] for position in (one, other))
        return float(np.mean(np.subtract(first, second, dtype=float) ** 2))

    near = []
    for position in random.permutation(len(frames) - 1)[:_PAIRS]:
        strangers = (position + random.integers(len(frames) // 8, len(frames) * 7 // 8 + 1, _STRANGERS)) % len(frames)
        near.append(distance(position, position + 1) <= _NEAR * min(distance(position, other) for other in strangers))
    return float(np.mean(near)) if near else 0.0


def dependence_warnings(frames: Frame, source: Source, thinning: Thinning) -> list[str]:
    stakes = "The proof needs independent frames, so the bound may be too low."
    options = source.options
    if source.overlapping and not thinning.seconds and (options.stride or 0) * thinning.every < (options.window or 1):
        return [f"neighbouring windows share samples. {stakes} Leave out --stride, or thin with --every or --thin."]
    if (share := near_duplicate_share(frames)) >= TOO_MANY_NEAR:
        return [
            f"{share:.0%} of frames are near-duplicates of the next. {stakes} "
            "Thin them with --thin SECONDS or --every N."
        ]
    return []
