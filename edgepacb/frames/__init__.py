"""What a frame is, and the one way in which anything becomes one."""

from edgepacb.frames.conversion import FloatScale, as_frame
from edgepacb.frames.spec import DTYPES, MAX_IMAGE_CHANNELS, MAX_SAMPLES, NATIVE_TYPES, Frame, FrameSpec, Kind, plain

__all__ = [
    "DTYPES",
    "MAX_IMAGE_CHANNELS",
    "MAX_SAMPLES",
    "NATIVE_TYPES",
    "FloatScale",
    "Frame",
    "FrameSpec",
    "Kind",
    "as_frame",
    "plain",
]
