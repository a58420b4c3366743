"""What the server has seen of one video frame."""

import math
from typing import NamedTuple

from edgepacb.codecs.video import contrast_of
from edgepacb.codecs.video.kernels import CELL
from edgepacb.codecs.video.stillness import Motion
from edgepacb.policy import Policy
from edgepacb.protocol.answers import Answer
from edgepacb_server.bundle.receiving import OpenFrame


class Instant(NamedTuple):
    """One frame of a camera, as its sensor knows it."""

    stream: str  # in hex
    seq: int
    at: float  # its capture time


class Sight(NamedTuple):
    """A frame's base, and the answer to it."""

    moment: Instant
    motion: Motion
    payload: bytes  # empty if the gate held the frame back
    frame: OpenFrame
    answer: Answer
    doubt: float  # about how many parts of the answer could tip either way
    empty: bool  # the answer reports nothing

    @property
    def policy(self) -> Policy:
        return self.frame.policy

    @property
    def contrast(self) -> float:
        """About the original's. A coarse base wipes out fine texture, which its σ² then holds."""
        return math.hypot(contrast_of(self.policy.spec, self.frame.frame), math.sqrt(self.frame.sigma2) / CELL)

    @property
    def counts(self) -> bool:
        """Whether it is among the frames of which η is a share."""
        return not (self.motion.still and self.empty)

    @property
    def active(self) -> bool:
        """Whether the model sees something in it, or nearly does."""
        return not self.empty or self.doubt > 0.3
