"""Turns a ladder of σ² targets into one whose rungs end at fixed numbers of bytes."""

from dataclasses import replace

import numpy as np

from edgepacb.policy import Policy
from edgepacb_server.calibration.tuning.survey import mean_lengths
from edgepacb_server.inference.subset import Subset

_FRAMES = 32
_FINER = 64.0  # the factor by which each target falls, so that it ends the rung only for a very plain frame


def in_bytes(policy: Policy, tuning: Subset) -> Policy:
    """Each rung is capped at the bytes that its target takes on average."""
    sample = tuning[:_FRAMES]
    lengths = mean_lengths(sample, policy, sample.exact_lengths().mean())
    caps, rungs = np.unique(np.maximum.accumulate(np.ceil(lengths)).clip(1).astype(int), return_index=True)
    return replace(policy, ladder=tuple(policy.ladder[rung] / _FINER for rung in rungs), caps=tuple(caps.tolist()))
