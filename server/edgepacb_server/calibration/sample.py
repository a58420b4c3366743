"""The calibration sample: thinned, fitted, and staged in a temporary file."""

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
from edgepacb_server.arrays import Ints, numbered
from edgepacb_server.calibration.groups import Grouping
from edgepacb_server.progress import progress_bar
from edgepacb_server.reading import fitted, name_of

_FASTEST = 250  # frames a second; closer times are those at which files were copied


class StagedFrames(NamedTuple):
    """The calibration frames, with what their source knows of them."""

    frames: Frame  # fitted, and mapped from a file that vanishes with the array
    names: list[str]
    labels: list[Label | None]
    times: list[float | None]
    groups: Ints | None  # numbered from 0, as they first appear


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

    def leaves_overlap(self, source: Source) -> bool:
        """Whether neighbouring windows still share samples."""
        stride, window = source.options.stride or 0, source.options.window or 1
        return source.overlapping and not self.seconds and stride * self.every < window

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


def stage(
    items: Iterable[Item], spec: FrameSpec, count: int | None, progress: bool, grouping: Grouping | None = None
) -> StagedFrames:
    names, labels, times, ids = [], [], [], []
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
            times.append(item.captured_at)
            if grouping:
                ids.append(grouping(item))
            advance(1)
        frames = np.memmap(file, spec.dtype, "r", shape=(len(names), *spec.shape))
        return StagedFrames(frames, names, labels, times, numbered(ids) if grouping else None)


def frame_rate(times: list[float | None]) -> float:
    """The usual number of frames a second, or 0 if their times do not say."""
    known = [time for time in times if time is not None]
    gap = float(np.median(np.abs(np.diff(known)))) if len(known) > 1 else 0.0
    return float(f"{1 / gap:.3g}") if gap * _FASTEST >= 1 else 0.0
