"""The encoder and the decoder of one frame."""

import math

import numpy as np

from edgepacb.codecs.base import Decoder, Encoder, Piece
from edgepacb.codecs.embedded import kernels, partition
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.embedded.samples import Header
from edgepacb.codecs.exact import decode_exact, encode_exact, max_payload
from edgepacb.codecs.rangecoder import WINDOW
from edgepacb.errors import DecodeError
from edgepacb.frames import Frame

_NO_SOURCE = partition.Source(np.zeros(0, np.float32), np.zeros(0, partition.EVENT))


class EmbeddedEncoder(Encoder):
    def __init__(self, plan: Plan, frame: Frame) -> None:
        self._plan = plan
        self._frame = frame
        self._sent = 0
        self._sigma2 = math.inf
        self._started = False
        self._exact = False

    def advance(self, max_sigma2: float) -> Piece:
        if self._exact or (0 < max_sigma2 >= self._sigma2 and self._started):
            return Piece(b"", self._sigma2, False)
        if max_sigma2 > 0 and (piece := self._lossy(max_sigma2)):
            return piece
        self._exact, self._sigma2 = True, 0.0
        return Piece(encode_exact(self._frame, self._plan.spec), 0.0, True)

    def _lossy(self, max_sigma2: float) -> Piece | None:
        plan, failing = self._plan, self._sent if self._started else -1
        if not self._started and not self._start():
            return None
        length, sigma2, self._ratio = kernels.search(
            plan.trees,
            self.state,
            self.source,
            plan.transform,
            plan.scratch(),
            self._job,
            max_sigma2,
            failing,
            self._ratio,
        )
        if length == kernels.UNREACHABLE:
            return None
        payload = self._job.stream[self._sent : length].tobytes()
        self._sent, self._sigma2 = length, sigma2
        return Piece(payload, sigma2, False)

    def _start(self) -> bool:
        plan = self._plan
        self.state, self.source = plan.new_state(), plan.new_source()
        stream = np.empty(plan.spec.nbytes + 64 + 20 * plan.spec.channels, np.uint8)
        flat, levels, self._ratio = self._frame.ravel(), plan.blank_levels, plan.ratio / self._frame.size
        walk = self.state.walk[0]
        walk["range"] = WINDOW
        if not plan.narrow:
            flat = flat.astype(np.float64, copy=False)
            header = plan.ranges.header(flat.reshape(-1, plan.spec.channels))
            if header is None:
                return False
            levels, bits, weight = plan.ranges.levels(header), header.bits(), plan.ranges.weight(header)
            self._ratio *= weight * weight
            whole, spare = divmod(len(bits), 8)
            stream[: whole + 1] = list((int(bits, 2) << 8 - spare).to_bytes(whole + 1))
            walk["at"], walk["low"], walk["range"] = whole, int(stream[whole]) << 24, WINDOW >> spare
        walk["error"] = kernels.analyse(
            flat, levels, plan.transform, plan.trees.grids, self.source.values, plan.scratch()
        )
        self._job = kernels.Job(flat, np.empty_like(flat), levels, plan.scales, stream)
        self._started = True
        return True


class EmbeddedDecoder(Decoder):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._state = plan.new_state()
        self._levels = plan.blank_levels
        self._held = None if plan.narrow else b""  # the start of a header
        self._exact: Frame | None = None
        walk = self._state.walk[0]
        walk["range"], walk["slack"] = WINDOW, WINDOW - 1

    def feed(self, payload: bytes, exact: bool) -> Frame:
        plan = self._plan
        if exact:
            self._exact = decode_exact(payload, plan.spec)
        if self._exact is not None:
            return self._exact.copy()
        piece = bytearray(payload)
        if self._held is not None:
            piece = self._after_header(self._held + payload)
        if self._held is None:
            kernels.decode(plan.trees, self._state, np.frombuffer(piece, np.uint8), _NO_SOURCE)
        frame = np.empty(plan.spec.size, np.uint8 if plan.narrow else np.float64)
        kernels.reconstruct(plan.trees, self._state, plan.transform, self._levels, plan.scratch(), frame)
        return frame.reshape(plan.spec.shape).astype(plan.spec.dtype, copy=False)

    def _after_header(self, stream: bytes) -> bytearray:
        parsed = Header.parse(stream, self._plan.spec.channels)
        if parsed is None:
            self._held = stream
            return bytearray()
        self._held, self._levels = None, self._plan.ranges.levels(parsed[0])
        whole, spare = divmod(parsed[1], 8)
        rest = bytearray(stream[whole:])
        if spare:
            rest[0] &= 0xFF >> spare
            self._state.walk[0]["range"] = WINDOW >> spare
        return rest
