"""Choosing a policy on some frames and certifying it on others. docs/guarantee.md says why the result is true."""

from edgepacb_server.calibration.calibrating import calibrate
from edgepacb_server.calibration.certifying import certify
from edgepacb_server.calibration.split import frames_to_gather
from edgepacb_server.goal import Goal

__all__ = ["Goal", "calibrate", "certify", "frames_to_gather"]
