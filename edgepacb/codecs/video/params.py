"""The settings of a video codec, and how a policy carries them."""

import math
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

import msgpack

from edgepacb.errors import InputError

Sampling: TypeAlias = Literal["420", "444"]

FORMAT = 1
SAMPLINGS: tuple[Sampling, ...] = get_args(Sampling)


@dataclass(frozen=True)
class VideoParams:
    """What calibration picks for a video codec."""

    sampling: Sampling  # of colour: at half the width and height, or in full
    quality: int  # the encoder's CRF, among its codec's `qualities`; lower is finer
    gate: float  # the change below which a frame is held back; 0 holds none back
    refinement: bytes = b""  # the embedded code's parameters, for frames less their bases

    def __post_init__(self) -> None:
        if self.sampling not in SAMPLINGS:
            raise InputError(f"{self.sampling!r} is not a colour sampling; use '420' or '444'")
        if not 0 <= self.gate < math.inf:
            raise InputError(f"the gate's level is {self.gate}; give a finite number from 0 up")

    def pack(self) -> bytes:
        return bytes(msgpack.packb([FORMAT, self.sampling, int(self.quality), float(self.gate), self.refinement]))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """For untrusted bytes. The quality and the refinement are checked by the codec."""
        try:
            match msgpack.unpackb(packed, max_array_len=8, max_map_len=0):
                case [1, sampling, quality, float(gate), bytes(refinement)] if type(quality) is int:
                    return cls(sampling, quality, gate, refinement)
        except ValueError:
            pass
        raise InputError("the video codec's parameters are malformed, or from a later edgepacb; calibrate again")
