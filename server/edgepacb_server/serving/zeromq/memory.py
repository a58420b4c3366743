"""How many frames a session may have open, how long its messages may be, and the memory that a camera may take."""

from edgepacb.codecs.exact import max_payload
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy
from edgepacb.protocol.messages import BATCH_BYTES

VIDEO_MEMORY = 8 << 30  # for all cameras together

_OPEN_SAMPLES = 5_000_000  # of all a session's open frames together: 33 photos, or a long round trip's worth
_OPEN_VIDEO_SAMPLES = 24_000_000  # most frames are never refined, and they wait for company
_MOST_OPEN, _MOST_OPEN_VIDEO = 256, 32
_COPIES = 4  # of an open frame: its base, its latest picture, its residual and its decoder's lists
_MESSAGE_SLACK = BATCH_BYTES + (16 << 10)  # the pieces before the largest, their framing, and encryption


def max_message(spec: FrameSpec) -> int:
    return max(1 << 20, max_payload(spec) + _MESSAGE_SLACK)


def default_window(policy: Policy) -> int:
    if policy.video:
        return max(2, min(_OPEN_VIDEO_SAMPLES // policy.spec.size, _MOST_OPEN_VIDEO))
    return max(1, min(_OPEN_SAMPLES // policy.spec.size, _MOST_OPEN))


def camera_bytes(policy: Policy, window: int) -> int:
    """The most that a video session holds: its decoder at its limit, and a full window of frames being refined."""
    return policy.codec.stream_bytes + _COPIES * window * policy.spec.nbytes
