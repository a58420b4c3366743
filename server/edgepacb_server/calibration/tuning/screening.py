"""A cheap look at the other codecs, so that only a promising one is surveyed.

Flips are too rare to compare on a few frames, so codecs are compared by how far they move the model's scores.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from edgepacb.codecs import codec_class
from edgepacb.codecs.opus import Opus
from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.subset import Subset

# Shares of a frame's variance that stand for 4.6 to 64 kbit/s, closest where speech starts to be understood.
OPUS_TARGETS = [
    float(f"{10 ** (-decibels / 10):.3g}") for decibels in (3, 4.5, 6, 7.5, 9, 11, 13, 16, 20, 26, 34, 45, 60)
]

_PROMISING = 0.95  # of the bytes that the incumbent needs to move the scores as little
_HOPELESS = 2.0  # times the incumbent's bytes at the same σ²

logger = logging.getLogger(__name__)


def better_codec(tuning: Subset, incumbent: Policy, codecs: Iterable[str]) -> str | None:
    """The codec that most clearly beats `incumbent`, a policy of one rung, if any does."""
    sample = tuning[: 24 if tuning.costly else 64]
    model, frames = sample.predictor.model, np.array(list(sample.each()))
    straying = sample.predictor.task.straying(model, frames)

    def movement(decoded: Frame) -> float:
        return float(np.log(straying(decoded) + 1e-30))

    curve = [_code(replace(incumbent, ladder=(incumbent.ladder[0] * factor,)), frames) for factor in (1 / 4, 1 / 2, 1)]
    lengths = [length for length, _ in curve]
    movements = np.maximum.accumulate([movement(decoded) for _, decoded in curve])
    ratios = {}
    for name in codecs:
        if name != incumbent.codec_name and codec_class(name).supports(incumbent.spec):
            length, decoded = _code(
                replace(incumbent, codec_name=name, version=current_version(name), params=b""), frames
            )
            if length < _HOPELESS * lengths[-1]:
                try:
                    ratios[name] = length / np.interp(movement(decoded), movements, lengths)
                except ModelError:
                    continue
    return min((name for name in ratios if ratios[name] < _PROMISING), key=lambda name: ratios[name], default=None)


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


def _code(policy: Policy, frames: Frame) -> tuple[float, Frame]:
    """The mean length of the first pieces, and the frames that they decode to."""
    pieces = [next(policy.pieces(frame)) for frame in frames]
    decoded = [policy.codec.decoder().feed(piece.payload, piece.exact) for piece in pieces]
    return float(np.mean([len(piece.payload) for piece in pieces])), np.array(decoded)
