"""The embedded code's learned parameters, and the bytes in which a policy carries them."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import msgpack
import numpy as np
from numpy.typing import DTypeLike

from edgepacb.codecs.embedded.contexts import HEADROOMS, WEIGHTS
from edgepacb.codecs.jit import Array
from edgepacb.codecs.rangecoder import WEIGHT_FRACTION_BITS
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec

FORMAT = 1
PRIOR_BITS = WEIGHT_FRACTION_BITS + 1  # a stored weight counts double steps
MAX_LEVELS = 8
MAX_BLOCK = 256
MAX_RATE = 1024
MAX_SORTED = 4096  # coefficients in a frame that has a basis of its own
MAX_TURNS = 1 << 14
STRENGTHS = range(-32, 48)

TURN = np.dtype([("first", "<u2"), ("second", "<u2"), ("tangent", "i1")])  # of half the angle, in 256ths

_DEFAULT_LEVELS = 6
_ARRAYS: dict[str, DTypeLike] = {
    "weights": "i1",
    "points": "u1",
    "centres": "<f8",
    "strengths": "i1",
    "mean": "<f2",
    "turns": TURN,
}
_NUMBERS = ("levels", "block", "rate", "exponent", "ratio")


@dataclass(frozen=True)
class Params:
    """The embedded code's parameters: a choice of transform, and the statistics to expect of its coefficients."""

    weights: Array  # each context's log-odds, in double steps of 33/32
    points: Array  # by headroom: a new coefficient is put at 1 + point / 256 thresholds
    levels: int = 0  # of the wavelet
    block: int = 0  # if not 0, a window takes the cosine transform, in blocks of at most this length
    rate: int = 16  # at which the weights adapt within a frame
    exponent: int = 0  # that of a usual wide frame
    ratio: float = 1.0  # of σ_c² to its estimate, for a first guess
    centres: Array = field(default_factory=lambda: np.zeros(0))  # of each channel of a wide frame
    strengths: Array = field(default_factory=lambda: np.zeros(0, np.int8))  # of each band or, with a mean, coefficient
    mean: Array = field(default_factory=lambda: np.zeros(0, np.float16))
    turns: Array = field(default_factory=lambda: np.zeros(0, TURN))

    def pack(self) -> bytes:
        arrays = [np.asarray(getattr(self, name), dtype).tobytes() for name, dtype in _ARRAYS.items()]
        return bytes(msgpack.packb([FORMAT, *(getattr(self, name) for name in _NUMBERS), *arrays]))

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """For untrusted bytes. What depends on the frames' spec is checked by the plan."""
        try:
            fields = msgpack.unpackb(packed, max_array_len=16, max_map_len=0)
            match fields:
                case [1, int(), int(), int(), int(), float(), bytes(), bytes(), bytes(), bytes(), bytes(), bytes()]:
                    numbers, arrays = fields[1 : -len(_ARRAYS)], fields[-len(_ARRAYS) :]
                    values: list[Any] = [*numbers, *map(np.frombuffer, arrays, _ARRAYS.values())]
                    params = cls(**dict(zip((*_NUMBERS, *_ARRAYS), values, strict=True)))
                    if params._is_sound():
                        return params
        except ValueError:
            pass
        raise InputError("the embedded codec's parameters are malformed, or from a later edgepacb; calibrate again")

    def _is_sound(self) -> bool:
        turned = np.concatenate((self.turns["first"], self.turns["second"]))
        return bool(
            (self.weights.size, self.points.size) == (WEIGHTS, HEADROOMS)
            and type(self.levels) is type(self.block) is type(self.rate) is int  # a bool would reach the kernels as one
            and 0 <= self.levels <= MAX_LEVELS
            and 0 <= self.block <= MAX_BLOCK
            and not (self.levels and self.block)
            and 0 <= self.rate <= MAX_RATE
            and 0 < self.ratio < math.inf
            and np.isfinite(self.centres).all()
            and np.isfinite(self.mean).all()
            and np.isin(self.strengths, STRENGTHS).all()
            and self.mean.size <= MAX_SORTED
            and self.turns.size <= MAX_TURNS
            and (turned < self.mean.size).all()
        )


def default_params(spec: FrameSpec) -> tuple[Params, ...]:
    """The built-in ones. A window has two sets, for transients and for tones, and each frame takes the better."""
    length = max(spec.shape[: 2 if spec.kind == "image" else 1])
    levels = min(max((length - 1).bit_length() - 1, 0), _DEFAULT_LEVELS)
    if spec.kind == "window":
        return replace(_built_in("transients"), levels=levels), _built_in("tones")
    return (replace(_built_in("small" if spec.size <= MAX_SORTED else "images"), levels=levels),)


@cache
def _built_in(name: str) -> Params:
    """bench/priors.py wrote them. Stored codes depend on them, so they never change."""
    return Params.unpack((Path(__file__).with_name("priors") / f"{name}.msgpack").read_bytes())
