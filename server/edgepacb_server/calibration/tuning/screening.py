"""A cheap look at the other codecs, so that only a promising one is surveyed.

Flips are too rare to compare on a few frames, so the standard codecs are ranked by how far they move the model.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgepacb.codecs import CODECS
from edgepacb.codecs.opus import Opus
from edgepacb.codecs.search import QUALITY_OCTAVES, ImageCodec
from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.subset import CompressedFrameError, Subset

# Shares of a frame's variance that stand for 4.6 to 64 kbit/s, closest where speech starts to be understood.
OPUS_TARGETS = [
    float(f"{10 ** (-decibels / 10):.3g}") for decibels in (3, 4.5, 6, 7.5, 9, 11, 13, 16, 20, 26, 34, 45, 60)
]

_PROMISING = 0.95  # of the incumbent's bytes
_LEEWAY = 1.1  # in bytes, since qualities are sized on few frames
_SIZED, _COMPARED = 64, 10  # frames
_SURVEYED_POWERS = np.array([2, 0.5, -0.5, -2, -4, -6])

logger = logging.getLogger(__name__)


class StandardCodecs:
    """The standard codecs at fixed qualities, tried on a few of the tuning frames."""

    def __init__(self, tuning: Subset) -> None:
        self._tuning, spec = tuning, tuning.predictor.spec
        self._runs = [  # of each one's settings, at their coarsest
            Policy(spec, name, (1.0,), current_version(name), bytes([run]), relative=True)
            for name, codec in CODECS.items()
            if issubclass(codec, ImageCodec) and codec.supports(spec)
            for run in range(len(codec(spec).settings()))
        ]

    def shortest(self) -> float:
        """The bytes that any of them takes, however coarse it is."""
        return min((_mean_length(run, self._typical) for run in self._runs), default=math.inf)

    def best_within(self, length: float) -> Policy | None:
        """The fixed quality that moves the model least in about so many bytes, if any fits."""
        if not (fitting := [policy for run in self._runs if (policy := self._within(run, length))]):
            return None
        predictor, frames = self._tuning.predictor, np.array(list(self._tuning.spread(_COMPARED).each()))
        straying = predictor.task.straying(predictor.model, frames)

        def demerit(policy: Policy) -> float:
            pieces = [next(policy.pieces(frame)) for frame in frames]
            try:
                moved = straying(np.array([policy.codec.decoder().feed(each.payload, each.exact) for each in pieces]))
            except ModelError:
                return math.inf
            return (moved + 1e-30) * sum(len(each.payload) for each in pieces)

        least, best = min(zip(map(demerit, fitting), fitting, strict=True), key=lambda pair: pair[0])
        return best if least < math.inf else None

    @cached_property
    def _typical(self) -> list[Frame]:
        """The frames whose files are nearest to the mean length, by the first codec, which is the fastest."""
        some, middling = self._tuning.spread(_SIZED), replace(self._runs[0], ladder=(2.0 ** (-QUALITY_OCTAVES / 2),))
        lengths = np.array([_mean_length(middling, [frame]) for frame in some.each()])
        return list(some[np.argsort(np.abs(lengths - lengths.mean()), kind="stable")[:3]].each())

    def _within(self, run: Policy, length: float) -> Policy | None:
        qualities = [replace(run, ladder=(2.0 ** (-step / 2),)) for step in range(2 * QUALITY_OCTAVES)]
        if _mean_length(run, self._typical[:1]) > length:
            return None
        longer = bisect_left(qualities, True, 1, key=lambda each: _mean_length(each, self._typical) > length)
        return qualities[longer - 1]


def promising_standard(tuning: Subset, surveyed: Subset, length: float, budget: float) -> Policy | None:
    """A fixed quality that comes near the budget in about so many bytes. Its trial ends as soon as it has lost."""
    if (quality := StandardCodecs(tuning).best_within(_LEEWAY * length)) is None:
        return None
    spare = 1.5 * budget * len(surveyed) + 1
    try:
        for frames, trace in surveyed.traces(quality, StopRule(), f"trying {quality.codec_name}"):
            if (spare := spare - frames.losses(trace.answers).sum()) < 0:
                return None
    except CompressedFrameError:
        return None
    return quality


def around(quality: Policy) -> Policy:
    """The qualities to survey: from somewhat coarser than this one to much finer."""
    targets = np.clip(quality.ladder[0] * 2.0**_SURVEYED_POWERS, 2.0**-QUALITY_OCTAVES, 1)
    return replace(quality, ladder=tuple(sorted(set(targets.tolist()), reverse=True)))


def advise_on_opus(spec: FrameSpec, cost: float, forecast: Callable[[list[float]], float]) -> None:
    """Say so if Opus would beat a plan of this `cost`. `forecast` gives the cost of its best plan on some targets."""
    if not Opus.supports(spec):
        return
    try:
        share = forecast(OPUS_TARGETS[::2]) / cost
    except (InputError, ModelError) as error:
        logger.info("Opus was not tried: %s", error)
        return
    if share < _PROMISING:
        logger.warning(
            "Opus is forecast to send %.0f%% fewer bytes for this sound. To certify it, calibrate with --codec opus; "
            "every sensor then needs PyAV",
            100 * (1 - share),
        )


def _mean_length(policy: Policy, frames: list[Frame]) -> float:
    return float(np.mean([len(next(policy.pieces(frame)).payload) for frame in frames]))
