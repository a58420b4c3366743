"""What one would do without edgepacb: a standard codec at one fixed quality, held to the same test."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import imagecodecs
import numpy as np

from edgepacb.frames import Frame, FrameSpec
from edgepacb_server.calibration.binomial import constraints, passes
from edgepacb_server.calibration.part import Part
from edgepacb_server.classifier import Classifier
from edgepacb_server.decision import Flags
from edgepacb_server.goal import Goal

RoundTrip: TypeAlias = Callable[[Frame, int], tuple[int, Frame]]  # a frame and a quality, to bytes and a decoded frame

JPEG_QUALITIES = (100, 98, 96, 94, 92, 90, 85, 80, 70, 60, 50, 40, 30, 25, 20, 15, 12, 10, 8, 7, 6, 5, 4, 3, 2, 1)

_START_OF_SCAN = b"\xff\xda"


class FixedQuality(NamedTuple):
    quality: int
    mean_bytes: float
    flipped: Flags


class CertifiedJpeg(NamedTuple):
    quality: int
    mean_bytes: float  # whole files, with optimised Huffman tables
    mean_headerless_bytes: float  # scans alone, under the standard tables, since both ends could rebuild the rest


def certified_jpeg(classifier: Classifier, frames: Frame, goal: Goal) -> CertifiedJpeg | None:
    """The lowest fixed JPEG quality that certifies on all of `frames`; for colour, with the cheaper subsampling."""
    if not suits_jpeg(classifier.spec):
        return None
    whole, found = Part.whole(classifier, frames), []
    for sampling in ("420", "444") if classifier.spec.channels == 3 else ("444",):
        if best := lowest_certified(whole, goal, partial(jpeg_round_trip, sampling=sampling), JPEG_QUALITIES):
            scans = [headerless_jpeg_length(frame, best.quality, sampling) for frame in whole.each()]
            found.append(CertifiedJpeg(best.quality, best.mean_bytes, float(np.mean(scans))))
    return min(found, key=lambda jpeg: jpeg.mean_bytes, default=None)


def lowest_certified(part: Part, goal: Goal, round_trip: RoundTrip, qualities: Iterable[int]) -> FixedQuality | None:
    """`qualities` are tested from the finest down, until one fails."""
    limits, best = constraints(goal, part.columns), None
    for tried in fixed_qualities(part, round_trip, qualities):
        if not passes(tried.flipped, limits):
            break
        best = tried
    return best


def fixed_qualities(part: Part, round_trip: RoundTrip, qualities: Iterable[int]) -> Iterator[FixedQuality]:
    for quality in qualities:
        total, columns = 0, []
        for batch in part.batches(f"trying a fixed quality of {quality}"):
            lengths, decoded = zip(*(round_trip(frame, quality) for frame in batch), strict=True)
            total += sum(lengths)
            columns.append(part.classifier.columns(np.array(decoded).reshape(batch.shape)))
        yield FixedQuality(quality, total / len(part), np.concatenate(columns) != part.columns)


def suits_jpeg(spec: FrameSpec) -> bool:
    return (spec.kind, spec.dtype) == ("image", "uint8") and spec.channels in (1, 3) and max(spec.shape) <= 65500


def jpeg_round_trip(frame: Frame, quality: int, sampling: str = "420") -> tuple[int, Frame]:
    file = _jpeg(frame, quality, sampling, optimize=True)
    return len(file), imagecodecs.jpeg8_decode(file)


def headerless_jpeg_length(frame: Frame, quality: int, sampling: str = "420") -> int:
    file = _jpeg(frame, quality, sampling, optimize=False)
    marker = file.rindex(_START_OF_SCAN)  # the scan itself cannot hold a marker
    scan = marker + 2 + int.from_bytes(file[marker + 2 : marker + 4])
    return len(file) - scan - 2


def _jpeg(frame: Frame, quality: int, sampling: str, optimize: bool) -> bytes:
    colour = frame.shape[2:] == (3,)
    picture = frame if colour else frame.reshape(frame.shape[:2])
    return bytes(
        imagecodecs.jpeg8_encode(picture, quality, subsampling=sampling if colour else None, optimize=optimize)
    )
