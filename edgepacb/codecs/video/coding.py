"""The encoder and the decoder of one frame of a video: its base, then refinement, then the exact frame."""

from collections.abc import Callable

from edgepacb.codecs.base import Decoder, Encoder, Piece
from edgepacb.codecs.exact import decode_exact, encode_exact
from edgepacb.codecs.noise import sigma2
from edgepacb.codecs.video.refinement import Refinement, RefinementDecoder, RefinementEncoder
from edgepacb.frames import Frame


class VideoEncoder(Encoder):
    """The encoder of one frame. Its first piece is the base, whatever the target, and only that uses the stream."""

    def __init__(
        self, write_base: Callable[[Frame], tuple[bytes, Frame] | None], refinement: Refinement, frame: Frame
    ) -> None:
        self._write_base, self._refinement, self._frame = write_base, refinement, frame
        self._base: Frame | None = None
        self._refiner: RefinementEncoder | None = None
        self._last = Piece(b"", float("inf"), False)

    def advance(self, max_sigma2: float) -> Piece:
        if self._last.exact:
            return Piece(b"", 0.0, False)
        piece = self._first() if self._base is None else self._refine(self._base, max_sigma2)
        self._last = piece or Piece(encode_exact(self._frame, self._refinement.spec), 0.0, True)
        return self._last

    def _first(self) -> Piece | None:
        written = self._write_base(self._frame)
        if written is None:
            return None
        payload, self._base = written
        return Piece(payload, sigma2(self._frame, self._base, self._refinement.spec), False)

    def _refine(self, base: Frame, max_sigma2: float) -> Piece | None:
        if not max_sigma2:
            return None
        if max_sigma2 >= self._last.sigma2:
            return Piece(b"", self._last.sigma2, False)
        self._refiner = self._refiner or RefinementEncoder(self._refinement, self._frame, base)
        return self._refiner.advance(max_sigma2)


class VideoDecoder(Decoder):
    """The decoder of one frame. Only a first piece that is not exact uses the stream, so an audit needs none."""

    def __init__(self, read_base: Callable[[bytes], Frame], refinement: Refinement) -> None:
        self._read_base, self._refinement = read_base, refinement
        self._frame: Frame | None = None  # so far
        self._refiner: RefinementDecoder | None = None
        self._exact = False

    def feed(self, payload: bytes, exact: bool) -> Frame:
        if exact:
            self._frame, self._exact = decode_exact(payload, self._refinement.spec), True
        elif self._frame is None:
            self._frame = self._read_base(payload)
        elif payload and not self._exact:
            self._refiner = self._refiner or RefinementDecoder(self._refinement, self._frame)
            self._frame = self._refiner.feed(payload)
        return self._frame.copy()
