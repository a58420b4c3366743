"""The embedded code: every prefix decodes, so choosing d_c is choosing where to cut.

docs/reference/code-format.md defines it.
"""

from collections.abc import Sequence

from edgepacb.codecs.base import Codec, Decoder, Encoder, Piece
from edgepacb.codecs.embedded import learning
from edgepacb.codecs.embedded.coding import BestOfPlans, EmbeddedDecoder, EmbeddedEncoder
from edgepacb.codecs.embedded.params import Params, default_params
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.exact import EXACT_VERSION
from edgepacb.frames import Frame, FrameSpec


class Embedded(Codec):
    """edgepacb's own codec: a wavelet or cosine transform, sent by bit plane through a range coder."""

    name = "embedded"
    embedded = True

    def __init__(self, spec: FrameSpec, params: bytes = b"") -> None:
        super().__init__(spec, params)
        sets = (Params.unpack(params),) if params else default_params(spec)
        self._plans = [Plan(spec, one, prefix=f"{i}" if len(sets) > 1 else "") for i, one in enumerate(sets)]

    @classmethod
    def learn(cls, spec: FrameSpec, frames: Sequence[Frame], max_sigma2: float) -> bytes:
        params = learning.learn(spec, frames, max_sigma2) if len(frames) else None
        return params.pack() if params else b""

    @classmethod
    def supports(cls, spec: FrameSpec) -> bool:
        return True

    @classmethod
    def version(cls) -> str:
        return f"embedded 1; exact {EXACT_VERSION}"

    def cut(self, frame: Frame, length: int) -> Piece:
        return EmbeddedEncoder(self._plans[0], self._checked(frame)).cut(length)

    def _encoder(self, frame: Frame) -> Encoder:
        return EmbeddedEncoder(self._plans[0], frame) if len(self._plans) == 1 else BestOfPlans(self._plans, frame)

    def decoder(self) -> Decoder:
        return EmbeddedDecoder(self._plans)
