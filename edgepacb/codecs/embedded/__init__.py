"""The embedded code. Until its kernels land, it meets every target with the exact frame."""

from edgepacb.codecs.base import Codec, Decoder, Encoder, Piece
from edgepacb.codecs.exact import decode_exact, encode_exact
from edgepacb.frames import Frame, FrameSpec


class Embedded(Codec):
    name = "embedded"
    embedded = True

    @classmethod
    def supports(cls, spec: FrameSpec) -> bool:
        return True

    @classmethod
    def version(cls) -> str:
        return "embedded 0"

    def encoder(self, frame: Frame) -> Encoder:
        return _Exact(self.spec, frame)

    def decoder(self) -> Decoder:
        return _Exact(self.spec, None)


class _Exact(Encoder, Decoder):
    def __init__(self, spec, frame):
        self.spec, self.frame = spec, frame

    def advance(self, max_sigma2: float) -> Piece:
        return Piece(encode_exact(self.frame, self.spec), 0.0, True)

    def feed(self, payload: bytes, exact: bool) -> Frame:
        return decode_exact(payload, self.spec)
