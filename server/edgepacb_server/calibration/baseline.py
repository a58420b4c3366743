"""What one would do without edgepacb: a standard codec at one fixed quality, held to the same test."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from edgepacb.frames import Frame
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.binomial import constraints, passes
from edgepacb_server.inference.jpeg import jpeg_lengths, suits_jpeg, through_jpeg
from edgepacb_server.inference.subset import Subset

JPEG_QUALITIES = (*range(1, 10), 10, 12, 15, 20, 25, 30, 40, 50, 60, 70, 80, 85, 88, *range(90, 101))


class CertifiedJpeg(NamedTuple):
    """A JPEG setting that passed the test, and its bytes."""

    quality: int
    sampling: str  # of colour: 420 or 444
    mean_bytes: float  # whole files, with optimised Huffman tables
    mean_headerless_bytes: float  # scans alone, under the standard tables, since both ends could rebuild the rest


def certified_jpeg(predictor: Predictor, frames: Frame, goal: Goal) -> CertifiedJpeg | None:
    """The lowest fixed JPEG quality that passes the test on `frames`; for colour, with the cheaper subsampling.

    This flatters JPEG: it is tested on all the frames, and pays nothing for trying many qualities.
    """
    if not suits_jpeg(predictor.spec):
        return None
    whole, found = Subset.whole(predictor, frames), []
    for sampling in ("420", "444") if predictor.spec.channels == 3 else ("444",):
        for quality in JPEG_QUALITIES:
            if certifies(whole, goal, partial(through_jpeg, quality=quality, sampling=sampling)):
                found.append(CertifiedJpeg(quality, sampling, *jpeg_lengths(whole.each(), quality, sampling)))
                break
    return min(found, key=lambda jpeg: jpeg.mean_bytes, default=None)


def certifies(subset: Subset, goal: Goal, degrade: Callable[[Frame], Frame]) -> bool:
    """The most doubtful frames go first, so that a failure shows after few calls of the model."""
    subset = subset[np.argsort(subset.margins, kind="stable")]
    limits, done = constraints(goal, subset), 0
    losses = np.zeros((len(limits), len(subset)), bool)
    for answers in subset.degraded(degrade):
        rows = slice(done, done := done + len(answers))
        losses[:, rows] = [subset[rows].losses(answers, limit.column) for limit in limits]
        if not passes(losses, limits):
            return False
    return True
