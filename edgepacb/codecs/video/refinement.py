"""Refinement: the embedded code of a frame's residual, which is the frame less its base."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from edgepacb.codecs.base import Piece
from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.embedded.params import Params
from edgepacb.codecs.noise import sigma2
from edgepacb.frames import Frame, FrameSpec


def residual(frame: Frame, base: Frame) -> Frame:
    return np.subtract(frame, base, dtype=np.int16)


class Refinement:
    """The codec of one spec's residuals. All streams share it, and its tables are built when it is first used."""

    def __init__(self, spec: FrameSpec, params: bytes) -> None:
        if params:
            Params.unpack(params)  # to refuse malformed ones now
        self.spec, self.residual_spec, self._params = spec, replace(spec, dtype="int16"), params

    @cached_property
    def codec(self) -> Embedded:
        return Embedded(self.residual_spec, self._params)


class RefinementDecoder:
    """The decoder of one frame's refinement."""

    def __init__(self, refinement: Refinement, base: Frame) -> None:
        self._decoder, self._base = refinement.codec.decoder(), base

    def feed(self, payload: bytes) -> Frame:
        refined = np.add(self._base, self._decoder.feed(payload, False), dtype=np.int32)
        return refined.clip(0, 255, out=refined).astype(np.uint8)


class RefinementEncoder:
    """The encoder of one frame's refinement. It decodes too, since clipping makes σ² less than the residual's."""

    def __init__(self, refinement: Refinement, frame: Frame, base: Frame) -> None:
        self._spec, self._frame = refinement.spec, frame
        self._encoder = refinement.codec.encoder(residual(frame, base))
        self._decoder = RefinementDecoder(refinement, base)

    def advance(self, max_sigma2: float) -> Piece | None:
        """None if it is time for the exact frame."""
        piece = self._encoder.advance(max_sigma2)
        if piece.exact or len(piece.payload) > self._spec.nbytes:
            return None
        return Piece(piece.payload, sigma2(self._frame, self._decoder.feed(piece.payload), self._spec), False)
