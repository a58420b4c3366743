"""Reads the calibration data once: thins it, fits it, and stages it in a temporary file."""

import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgepacb.errors import InputError, UsageError
from edgepacb.frames import Frame, FrameSpec, Kind, plain
from edgepacb.frames.fitting import fit, is_channels_first, supported
from edgepacb.result import Label
from edgepacb.sources import Item, Source
from edgepacb_server.progress import progress_bar

_GLANCE_FRAMES = 256
_GLANCE_BYTES = 1 << 27
_PAIRS = 200  # of neighbours, checked for likeness
_STRANGERS = 5
_NEAR = 0.25  # of the squared distance to the nearest stranger
TOO_MANY_NEAR = 0.2


class StagedFrames(NamedTuple):
    frames: Frame  # fitted, and mapped from a file that vanishes with the array
    names: list[str]
    labels: list[Label | None]


@dataclass(frozen=True)
class Thinning:
    """By position or time, never by content: dropping look-alikes would change the mix that is certified."""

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


def require_an_end(source: Source) -> None:
    if (source.live or source.options.watch) and not source.options.limit:
        raise UsageError(f"{source.title} never ends; say how many frames to take with --limit")


def glance(items: Iterator[Item]) -> list[Item]:
    """The first items, as many as are cheap to hold. They are copied, since a camera may reuse its buffer."""
    first: list[Item] = []
    held = 0
    for item in items:
        try:
            first.append(item._replace(frame=plain(supported(item.frame)).copy()))
        except InputError as error:
            raise InputError(f"{name_of(item)}: {error}") from None
        held += first[-1].frame.nbytes
        if len(first) == _GLANCE_FRAMES or held > _GLANCE_BYTES:
            break
    return first


def usual_spec(frames: list[Frame], kind: Kind | None) -> FrameSpec:
    """The commonest size and type among frames, in colour if any of them is."""
    upright = [frame[0] if frame.ndim == 4 and len(frame) == 1 else frame for frame in frames]
    upright = [np.moveaxis(frame, 0, 2) if is_channels_first(frame.shape) else frame for frame in upright]
    specs = [FrameSpec.of(frame, kind) for frame in upright]
    usual = Counter(specs).most_common(1)[0][0]
    if usual.kind == "window" or len({spec.shape[2:] for spec in specs}) == 1:
        return usual
    size = Counter(spec.shape[:2] for spec in specs).most_common(1)[0][0]
    colour = any(spec.kind == "image" and spec.channels >= 3 for spec in specs)
    return FrameSpec((*size, 3) if colour else size, usual.dtype, "image")


def fitted(item: Item, spec: FrameSpec) -> Frame:
    try:
        return fit(item.frame, spec, item.names)
    except InputError as error:
        raise InputError(f"{name_of(item)}: {error}") from None


def name_of(item: Item) -> str:
    return item.name or f"frame {item.index}"


def stage(items: Iterable[Item], spec: FrameSpec, count: int | None, progress: bool) -> StagedFrames:
    names, labels = [], []
    with tempfile.TemporaryFile() as file, progress_bar("reading frames" if progress else None, count) as advance:
        for item in items:
            frame = fitted(item, spec)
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
