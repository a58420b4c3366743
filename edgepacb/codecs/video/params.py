"""The settings of a video codec, and how a policy carries them."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias, get_args

import msgpack

from edgepacb.errors import InputError

Sampling: TypeAlias = Literal["420", "444"]

FORMAT = 2
DAYLIGHT = 10.0  # the contrast of a plain, lit room; most scenes have more
SAMPLINGS: tuple[Sampling, ...] = get_args(Sampling)


@dataclass(frozen=True)
class VideoParams:
    """What tuning picks for a video codec."""

    sampling: Sampling  # of colour: at half the width and height, or in full
    quality: int  # the encoder's QP or CRF, among its codec's `qualities`; lower is finer
    gate: float  # the change below which a frame is held back; 0 holds none back
    refinement: bytes = field(default=b"", repr=False)  # the embedded code's parameters, for frames less their bases
    contrast: float = DAYLIGHT  # a scene with less gets a finer quality and gate, in proportion; at 0 none does
    steady: bool = True  # it is a QP, the same for all frames; a stored bundle may have been certified with a CRF
    slow: bool = False  # the encoder takes longer for fewer bytes, if its format has such a setting

    def __post_init__(self) -> None:
        if self.sampling not in SAMPLINGS:
            raise InputError(f"{self.sampling!r} is not a colour sampling; use '420' or '444'")
        for name, value in (("gate's level", self.gate), ("contrast", self.contrast)):
            if not 0 <= value < math.inf:
                raise InputError(f"the {name} is {value}; give a finite number from 0 up")

    def pack(self) -> bytes:
        fields = [self.sampling, int(self.quality), float(self.gate), self.refinement, float(self.contrast)]
        flags = [self.steady, self.slow] if self.steady or self.slow else []
        return bytes(msgpack.packb([FORMAT, *fields, *flags]))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """For untrusted bytes. The quality and the refinement are checked by the codec."""
        try:
            match _migrate(msgpack.unpackb(packed, max_array_len=8, max_map_len=0)):
                case [2, sampling, quality, float(gate), bytes(refinement), float(contrast), *flags]:
                    if type(quality) is int and list(map(type, flags)) in ([], [bool, bool]):
                        return cls(sampling, quality, gate, refinement, contrast, *(flags or (False, False)))
        except ValueError:
            pass
        raise InputError("the video codec's parameters are malformed, or from a later edgepacb; calibrate again")


def _migrate(fields: Any) -> Any:
    match fields:
        case [1, *rest]:
            return [2, *rest, 0.0]
    return fields
