"""Chooses whether the server adds grain, by how far a few frames' scores stray from their originals'."""

import numpy as np

from edgepacb.frames import Frame
from edgepacb.policy import Policy
from edgepacb_server.bundle.grain import with_grain
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.subset import Subset

_STRENGTH = 0.7  # of σ_c
_FRAMES = 12
_CLEARLY_CLOSER = 0.92  # the share of the scores' error that grain may leave


def helpful_grain(tuning: Subset, policy: Policy) -> float:
    """The strength of grain for `policy`, which has one rung. Only large 8-bit pictures get any."""
    predictor = tuning.predictor
    if not (tuning.photographs and predictor.task.name in ("classify", "distance")):
        return 0.0
    frames = np.array(list(tuning[:_FRAMES].each()))
    pieces = [next(policy.pieces(frame)) for frame in frames]
    decoded = [policy.codec.decoder().feed(piece.payload, piece.exact) for piece in pieces]
    straying = predictor.task.straying(predictor.model, frames)

    def error(strength: float) -> float:
        seen: Frame = np.array([with_grain(f, strength, p.sigma2) for f, p in zip(decoded, pieces, strict=True)])
        return straying(seen)

    try:
        return _STRENGTH if error(_STRENGTH) < _CLEARLY_CLOSER * error(0.0) else 0.0
    except ModelError:  # the survey leaves out the targets on which the model fails
        return 0.0
