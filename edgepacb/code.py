"""Compression without a server: `compress` a frame to a target σ², and `decompress` it again."""

from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Real
from typing import Self

import msgpack

from edgepacb.codecs import codec_class
from edgepacb.codecs.base import Codec
from edgepacb.codecs.exact import CHECKSUM_BYTES, checksum
from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import Frame, FrameSpec, Kind, plain

_MAGIC = b"\xe9P"
_VERSION = 1
_LONGEST_LIST = 1024


@dataclass(frozen=True)
class Code:
    """A compressed frame. `bytes(code)` describes itself, and every later edgepacb will decompress it."""

    payload: bytes = field(repr=False)
    sigma2: float  # the mean squared error of the frame that `decompress` gives
    spec: FrameSpec
    codec: str
    exact: bool  # the payload is the lossless encoding

    @property
    def code_length(self) -> int:
        """d_c: the bytes that a sensor would send, since the server knows the rest."""
        return len(self.payload)

    def __bytes__(self) -> bytes:
        fields = [self.spec.pack(), self.codec, self.exact, self.sigma2, self.payload]
        content: bytes = _MAGIC + bytes([_VERSION]) + msgpack.packb(fields)
        return content + checksum(content)

    @classmethod
    def _parse(cls, stored: bytes) -> Self:
        content, start = stored[:-CHECKSUM_BYTES], len(_MAGIC) + 1
        if len(content) < start or not content.startswith(_MAGIC):
            raise DecodeError("these bytes are not an edgepacb code; give bytes(code), not code.payload")
        if content[start - 1] > _VERSION:
            raise DecodeError(f"this is a version {content[start - 1]} code; upgrade edgepacb to read it")
        if checksum(content) != stored[-CHECKSUM_BYTES:]:
            raise DecodeError("the code is cut short or damaged; copy it again")
        try:
            match msgpack.unpackb(content[start:], max_array_len=_LONGEST_LIST, max_map_len=0):
                case [spec, str(codec), bool(exact), float(sigma2), bytes(payload)]:
                    code = cls(payload, sigma2, FrameSpec.unpack(spec), codec, exact)
                    _codec(code.codec, code.spec)
                    return code
        except ValueError as error:
            raise DecodeError(f"the code is malformed: {error}") from None
        raise DecodeError("the code is malformed")


def compress(frame: object, max_sigma2: float, *, codec: str = "embedded", kind: Kind | None = None) -> Code:
    """The shortest code found whose mean squared error, in the frame's own units, is at most `max_sigma2`.

    `frame` is an image, (height, width[, channels]), or a window, (samples[, channels]); `kind` says which where the
    shape does not. A target of 0, or one that `codec` cannot reach, gives the lossless encoding.
    """
    if not (isinstance(max_sigma2, (float, Real)) and max_sigma2 >= 0):
        raise InputError(f"max_sigma2 is a mean squared error, so give a number from 0 up, not {max_sigma2!r}")
    array = plain(frame)
    chosen = _codec(codec, FrameSpec.of(array, kind))
    piece = chosen.encoder(array).advance(float(max_sigma2))
    return Code(piece.payload, piece.sigma2, chosen.spec, codec, piece.exact)


def decompress(code: Code | bytes | bytearray | memoryview) -> Frame:
    """The frame in a `Code`, or in `bytes(code)`, in its original shape and type. The bytes may be untrusted."""
    if isinstance(code, bytes | bytearray | memoryview):
        code = Code._parse(bytes(code))
    if not isinstance(code, Code):
        raise InputError(f"cannot decompress a {type(code).__name__}; give what compress returned, or its bytes")
    return _codec(code.codec, code.spec).decoder().feed(code.payload, code.exact)


@lru_cache(maxsize=4)
def _codec(name: str, spec: FrameSpec) -> Codec:
    chosen = codec_class(name)
    if chosen.video:
        raise InputError(f"{name} codes a camera's stream, not one frame; use the embedded codec")
    return chosen(spec)
