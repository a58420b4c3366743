"""The embedded code: every prefix decodes, so choosing d_c is choosing where to cut. docs/code-format.md defines it."""

from collections.abc import Sequence

from edgepacb.codecs.base import Codec, Decoder, Encoder
from edgepacb.codecs.embedded import learning
from edgepacb.codecs.embedded.coding import EmbeddedDecoder, EmbeddedEncoder
from edgepacb.codecs.embedded.params import Params, default_params
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.exact import EXACT_VERSION
from edgepacb.frames import Frame, FrameSpec


class Embedded(Codec):
    name = "embedded"
    embedded = True

    def __init__(self, spec: FrameSpec, params: bytes = b"") -> None:
        super().__init__(spec, params)
        self._plan = Plan(spec, Params.unpack(params) if params else default_params(spec))

    @classmethod
    def learn(cls, spec: FrameSpec, frames: Sequence[Frame], max_sigma2: float) -> bytes:
        return learning.learn(spec, frames, max_sigma2).pack() if len(frames) else b""

    @classmethod
    def supports(cls, spec: FrameSpec) -> bool:
        return True

    @classmethod
    def version(cls) -> str:
        return f"embedded 0; exact {EXACT_VERSION}"

    def encoder(self, frame: Frame) -> Encoder:
        return EmbeddedEncoder(self._plan, frame)

    def decoder(self) -> Decoder:
        return EmbeddedDecoder(self._plan)
