"""What one would do without edgepacb: a standard codec at one fixed quality, held to the same test."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import imagecodecs
import numpy as np

from edgepacb.frames import Frame, FrameSpec
from edgepacb_server.bundle.classifier import Classifier
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.binomial import constraints, passes
from edgepacb_server.inference.subset import Subset
from edgepacb_server.tasks.classify import Ints

Degrade: TypeAlias = Callable[[Frame], Frame]  # from a frame to what a codec makes of it

JPEG_QUALITIES = (*range(1, 10), 10, 12, 15, 20, 25, 30, 40, 50, 60, 70, 80, 85, 88, *range(90, 101))

_START_OF_SCAN = b"\xff\xda"


class CertifiedJpeg(NamedTuple):
    quality: int
    sampling: str  # of colour: 420 or 444
    mean_bytes: float  # whole files, with optimised Huffman tables
    mean_headerless_bytes: float  # scans alone, under the standard tables, since both ends could rebuild the rest


def certified_jpeg(classifier: Classifier, frames: Frame, goal: Goal) -> CertifiedJpeg | None:
    """The lowest fixed JPEG quality that passes the test on `frames`; for colour, with the cheaper subsampling.

    This flatters JPEG: it is tested on all the frames, and pays nothing for trying many qualities.
    """
    if not suits_jpeg(classifier.spec):
        return None
    whole, found = Subset.whole(classifier, frames), []
    for sampling in ("420", "444") if classifier.spec.channels == 3 else ("444",):
        for quality in JPEG_QUALITIES:
            if certifies(whole, goal, partial(through_jpeg, quality=quality, sampling=sampling)):
                found.append(CertifiedJpeg(quality, sampling, *jpeg_lengths(whole.each(), quality, sampling)))
                break
    return min(found, key=lambda jpeg: jpeg.mean_bytes, default=None)


def certifies(part: Subset, goal: Goal, degrade: Degrade) -> bool:
    """The most doubtful frames go first, so that a failure shows after few calls of the model."""
    part = part[np.argsort(part.margins, kind="stable")]
    limits, flipped, done = constraints(goal, part.columns), np.zeros(len(part), bool), 0
    for columns in degraded_columns(part, degrade):
        rows = slice(done, done := done + len(columns))
        flipped[rows] = columns != part.columns[rows]
        if not passes(flipped, limits):
            return False
    return True


def degraded_columns(part: Subset, degrade: Degrade, title: str | None = None) -> Iterator[Ints]:
    for batch in part.batches(title):
        yield part.classifier.columns(np.array([degrade(frame) for frame in batch]).reshape(batch.shape))


def suits_jpeg(spec: FrameSpec) -> bool:
    return (spec.kind, spec.dtype) == ("image", "uint8") and spec.channels in (1, 3) and max(spec.shape) <= 65500


def through_jpeg(frame: Frame, quality: int, sampling: str = "420") -> Frame:
    return np.asarray(imagecodecs.jpeg8_decode(_jpeg(frame, quality, sampling, optimize=False)))


def jpeg_lengths(frames: Iterable[Frame], quality: int, sampling: str = "420") -> tuple[float, float]:
    """The mean bytes of whole files, and of scans alone."""
    lengths = []
    for frame in frames:
        file = _jpeg(frame, quality, sampling, optimize=False)
        marker = file.rindex(_START_OF_SCAN)  # the scan itself cannot hold a marker
        scan = file[marker + 2 + int.from_bytes(file[marker + 2 : marker + 4]) : -2]
        lengths.append((len(_jpeg(frame, quality, sampling, optimize=True)), len(scan)))
    whole, headerless = np.mean(lengths, axis=0).tolist()
    return whole, headerless


def _jpeg(frame: Frame, quality: int, sampling: str, optimize: bool) -> bytes:
    if frame.shape[2:] == (3,):
        return bytes(imagecodecs.jpeg8_encode(frame, quality, subsampling=sampling, optimize=optimize))
    return bytes(imagecodecs.jpeg8_encode(frame.reshape(frame.shape[:2]), quality, optimize=optimize))
