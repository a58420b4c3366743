"""Choosing a policy on some frames and certifying it on others. docs/guarantee.md says why the result is true."""

from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.calibrating import calibrate, prices
from edgepacb_server.calibration.certifying import certify
from edgepacb_server.calibration.split import frames_to_gather

__all__ = ["Goal", "calibrate", "certify", "frames_to_gather", "prices"]
