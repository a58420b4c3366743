"""The policy, which is all that a sensor is told, and the 16-bit form in which the wire carries σ²."""

import hashlib
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import Any, Self

import msgpack
import numpy as np

from edgepacb.codecs import codec_class, noise
from edgepacb.codecs.base import Codec, Piece
from edgepacb.codecs.exact import max_payload
from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec, probes
from edgepacb.frames.fitting import FIT_VERSION
from edgepacb.text import printable

MAX_RUNGS = 32
MAX_SIGMA_CODE = 0xFEFF

_FITTING = f"fit {FIT_VERSION}; "  # the start of a policy's version
_FLOAT32 = struct.Struct("<f")
_BITS = struct.Struct("<I")
_DROPPED_BITS = 15
_HUGE = 3e38  # just within float32
_MOST_BYTES = 1 << 32
_SETTLING_BYTES = 1984
_EVER_COARSER = [2.0**power for power in range(-120, 128, 8)]


def sigma_code(sigma2: float) -> int:
    """σ_c² as the wire carries it: a float32 without its sign, rounded up to 16 bits (by at most 0.4%)."""
    bits: int = _BITS.unpack(_FLOAT32.pack(min(sigma2, _HUGE)))[0]
    return -(-bits >> _DROPPED_BITS)


def carried_sigma2(code: int) -> float:
    """The σ_c² that a code of at most MAX_SIGMA_CODE stands for."""
    sigma2: float = _FLOAT32.unpack(_BITS.pack(code << _DROPPED_BITS))[0]
    return sigma2


def longest_length(spec: FrameSpec) -> int:
    """Of a policy with a fixed length. It is a little over the raw frame's, and leaves the coder room to settle."""
    return max_payload(spec) - _SETTLING_BYTES


def current_version(codec: str) -> str:
    """The versions of all that shapes a frame's bytes in this installation."""
    return _FITTING + codec_class(codec).version()


@dataclass(frozen=True)
class Policy:
    """A sensor's instructions: the frames' spec, a codec with its parameters, and a target for each round."""

    spec: FrameSpec
    codec_name: str
    ladder: tuple[float, ...]  # falling σ² targets; a last target of 0 asks for the exact frame
    version: str  # `current_version` where the policy was made
    params: bytes = b""
    relative: bool = False  # the targets are fractions of each frame's own variance
    caps: tuple[int, ...] = ()  # for the first rungs: each ends once the frame has taken this many bytes in all
    length: int = 0  # if not 0, every payload has this many bytes, and the one target is only their usual σ²

    def __post_init__(self) -> None:
        falling = all(a > b for a, b in pairwise((math.inf, *self.ladder)))
        if not (0 < len(self.ladder) <= MAX_RUNGS and falling and self.ladder[-1] >= 0):
            raise InputError(f"a ladder is 1 to {MAX_RUNGS} falling, finite σ² targets, not {self.ladder}")
        if len(self.caps) > len(self.ladder) or not all(a < b for a, b in pairwise((0, *self.caps, _MOST_BYTES))):
            raise InputError(f"a ladder's caps are rising numbers of bytes, at most one a rung, not {self.caps}")
        plain = len(self.ladder) == 1 and self.ladder[0] > 0 and self.codec_name == "embedded" and not self.caps
        if self.length and not (plain and 0 < self.length <= longest_length(self.spec)):
            raise InputError(f"a fixed length of {self.length} bytes does not suit this policy")

    @cached_property
    def codec(self) -> Codec:
        return codec_class(self.codec_name)(self.spec, self.params)

    @cached_property
    def video(self) -> bool:
        return codec_class(self.codec_name).video

    @cached_property
    def hard_cap(self) -> int:
        """The length that no payload exceeds, or 0. With several rounds, caps yield to the exact frame."""
        return self.caps[0] if self.caps and len(self.ladder) == 1 else self.length

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgpack.packb(self.pack())).hexdigest()

    def check_installation(self) -> None:
        """Raise InputError unless frames are fitted and coded here as they were where the policy was certified."""
        try:
            codec = self.codec
        except InputError as error:
            raise InputError(f"{error}. Install the same edgepacb as calibration had") from None
        if not (self.version.startswith(_FITTING) and codec.reproduces(self.version.removeprefix(_FITTING))):
            raise InputError(
                f"it was certified with [{printable(self.version)}] and this installation has "
                f"[{current_version(self.codec_name)}], which is not known to give the same bytes. Install the same "
                "edgepacb and imagecodecs as calibration had, or calibrate again with --codec embedded"
            )
        if self.spec.kind == "image" and probes.resize_digest() != probes.RESIZED:
            raise InputError(
                "the installed Pillow resizes images to other pixels than were certified; "
                "run: pip install --force-reinstall 'pillow>=11.3,<=13.0'"
            )

    def pieces(self, frame: Frame, stream: Codec | None = None) -> Iterator[Piece]:
        """A fitted frame's piece for each rung, coded only when asked for. An exact piece ends them.

        `stream` is the connection's `codec.stream()`. Its frames' first pieces must be asked for in their order.
        """
        if self.length:
            yield self.codec.cut(frame, self.length)
            return
        encoder = (stream or self.codec).encoder(frame)
        unit = min(self.variance(frame), _HUGE) if self.relative and not self.codec.by_quality else 1.0
        for target, cap in zip_longest(self.ladder, self.caps):
            piece = encoder.advance_within(target * unit, cap) if cap else encoder.advance(target * unit)
            yield self._forced_within(frame, self.hard_cap) if 0 < self.hard_cap < len(piece.payload) else piece
            if piece.exact:
                return

    def _forced_within(self, frame: Frame, cap: int) -> Piece:
        """For the rare frame that only the exact encoding brings to its target, or whose header is over the cap."""
        for target in _EVER_COARSER:
            piece = self.codec.encoder(frame).advance_within(target, cap)
            if len(piece.payload) <= cap:
                return piece
        return Piece(b"", noise.sigma2(frame, self.codec.decoder().feed(b"", False), self.spec), False)

    def variance(self, frame: Frame) -> float:
        """The mean over channels of a frame's variance, in the units of σ²."""
        variances = frame.reshape(-1, self.spec.channels).var(axis=0, dtype=np.float64)
        return float(np.mean(variances / np.square(self.spec.scales or 1.0)))

    def pack(self) -> list[Any]:
        """Plain values for msgpack."""
        ladder = [float(target) for target in self.ladder]
        packed = [self.spec.pack(), self.codec_name, ladder, self.version, self.params, self.relative]
        if self.length:
            return [*packed, self.length]
        return [*packed, list(self.caps)] if self.caps else packed

    @classmethod
    def unpack(cls, packed: Any) -> Self:
        """The inverse of `pack`, for untrusted values."""
        match packed:
            case [spec, str(codec), [*ladder], str(version), bytes(params), bool(relative)] if all(
                type(target) is float for target in ladder
            ):
                return cls(FrameSpec.unpack(spec), codec, tuple(ladder), version, params, relative)
            case [*uncapped, [*caps]] if len(uncapped) == 6 and caps and all(type(cap) is int for cap in caps):
                return replace(cls.unpack(uncapped), caps=tuple(caps))
            case [*unfixed, length] if len(unfixed) == 6 and type(length) is int and length:
                return replace(cls.unpack(unfixed), length=length)
        raise InputError("the policy is malformed")
