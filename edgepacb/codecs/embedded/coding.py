"""The encoder and the decoder of one frame."""

import math

import numpy as np

from edgepacb.codecs.base import Decoder, Encoder, Piece
from edgepacb.codecs.embedded import kernels, partition
from edgepacb.codecs.embedded.kernels import RESUME, UNREACHABLE
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.embedded.samples import Header
from edgepacb.codecs.exact import decode_exact, encode_exact, shorter_exact
from edgepacb.codecs.noise import as_bytes
from edgepacb.frames import Frame

_NO_SOURCE = partition.Source(np.zeros(0, np.float32), np.zeros(0, partition.EVENT), np.zeros(0, np.uint8))


class EmbeddedEncoder(Encoder):
    def __init__(self, plan: Plan, frame: Frame) -> None:
        self._plan = plan
        self.state, self.source = plan.state(), plan.source()
        self._frame = frame
        self._levels = plan.blank_levels
        self._sent = 0
        self._sigma2 = math.nan  # until the first piece
        self._exact = False
        self.weight = 1.0  # the σ² that a squared error of 1 in each coefficient stands for

    def __del__(self) -> None:
        self._plan.idle_states.append(self.state)
        self._plan.idle_sources.append(self.source)

    def advance(self, max_sigma2: float) -> Piece:
        if self._exact or 0 < max_sigma2 >= self._sigma2:
            return Piece(b"", self._sigma2, False)
        piece = self.lossy(max_sigma2) if max_sigma2 > 0 else None
        if piece is None:
            payload = encode_exact(self._frame, self._plan.spec)
        elif (payload := shorter_exact(self._frame, self._plan.spec, len(piece.payload))) is None:
            return piece
        self._exact, self._sigma2 = True, 0.0
        return Piece(payload, 0.0, True)

    def lossy(self, max_sigma2: float) -> Piece | None:
        """The further bytes that meet a target below the σ_c² reached so far, or None if no prefix does."""
        plan = self._plan
        samples = as_bytes(self._frame, plan.sample_type)
        header_bits = (
            RESUME if self._sigma2 >= 0 else 0 if plan.narrow else self._write_header(samples.view(np.float64))
        )
        if header_bits is None:
            return None
        length, sigma2 = kernels.encode(
            plan.trees, plan.transform, plan.scratch(), self.state, self.source,
            samples, header_bits, self._levels, plan.scales, plan.ratio * self.weight, float(max_sigma2),
        )  # fmt: skip
        if length == UNREACHABLE:
            return None
        payload = self.source.stream[self._sent : length].tobytes()
        self._sent, self._sigma2 = length, sigma2
        return Piece(payload, sigma2, False)

    def _write_header(self, samples: Frame) -> int | None:
        ranges = self._plan.ranges
        header = ranges.header(samples.reshape(-1, self._plan.spec.channels))
        if header is None:
            return None
        self._levels, self.weight, bits = ranges.levels(header), ranges.weight(header), header.bits()
        start = (int(bits, 2) << -len(bits) % 8).to_bytes((len(bits) + 7) // 8)
        self.source.stream[: len(start)] = np.frombuffer(start, np.uint8)
        return len(bits)


class EmbeddedDecoder(Decoder):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._state = plan.state()
        self._levels = plan.blank_levels
        self._start: bytes | None = b""  # the stream so far, until its header is whole
        self._exact: Frame | None = None

    def __del__(self) -> None:
        self._plan.idle_states.append(self._state)

    def feed(self, payload: bytes, exact: bool) -> Frame:
        plan = self._plan
        if exact:
            self._exact = decode_exact(payload, plan.spec)
        if self._exact is not None:
            return self._exact.copy()
        header_bits, piece = (RESUME, bytearray(payload)) if self._start is None else self._begin(self._start + payload)
        frame = np.empty(plan.spec.shape, plan.sample_type)
        kernels.decode(
            plan.trees, plan.transform, plan.scratch(), self._state, _NO_SOURCE,
            np.frombuffer(piece, np.uint8), header_bits, self._levels, as_bytes(frame, plan.sample_type),
        )  # fmt: skip
        return frame if plan.narrow else frame.astype(plan.spec.dtype, copy=False)

    def _begin(self, stream: bytes) -> tuple[int, bytearray]:
        """How many bits of a byte the header took, and the stream from that byte on, without them."""
        if self._plan.narrow:
            self._start = None
            return 0, bytearray(stream)
        parsed = Header.parse(stream, self._plan.spec.channels)
        if parsed is None:
            self._start = stream
            return 0, bytearray()
        self._start, self._levels = None, self._plan.ranges.levels(parsed[0])
        whole, bits = divmod(parsed[1], 8)
        rest = bytearray(stream[whole:])
        if bits:
            rest[0] &= 0xFF >> bits
        return bits, rest
