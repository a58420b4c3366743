"""The encoder and the decoder of one frame."""

import math
from collections.abc import Sequence

import numpy as np

from edgepacb.codecs.base import Decoder, Encoder, Piece
from edgepacb.codecs.embedded import kernels
from edgepacb.codecs.embedded.cut import NOWHERE
from edgepacb.codecs.embedded.kernels import RESUME
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.embedded.state import EVENT, Encoding, WalkState
from edgepacb.codecs.exact import decode_exact, encode_exact, shorter_exact
from edgepacb.codecs.noise import as_bytes
from edgepacb.frames import Frame

_NO_CAP = 1 << 62
_UNKNOWN_SIGMA2 = 3e38  # within float32
_NO_ARRAYS = Encoding(np.zeros(0, np.float32), np.zeros(0, EVENT), np.zeros(0, np.uint8))


class EmbeddedEncoder(Encoder):
    """An encoder whose pieces are consecutive parts of one frame's stream."""

    def __init__(self, plan: Plan, frame: Frame) -> None:
        self._plan = plan
        self.state, (self._log, self._stream) = plan.state(), plan.records()
        self._own_values = plan.values()
        self.values = _NO_ARRAYS.values  # the coefficients after a round; the plan's next round may overwrite them
        self._token = object()  # not `self`, which the workspace would keep alive
        self._frame = frame
        self._levels = plan.headers.blank_levels
        self._sent = 0
        self._sigma2 = math.nan  # until the first piece
        self._exact = False
        self.weight = 1.0  # the σ² that a squared error of 1 in each coefficient stands for

    def __del__(self) -> None:
        self._plan.idle_states.append(self.state)
        self._plan.idle_records.append((self._log, self._stream))
        if self._own_values is not None:
            self._plan.idle_values.append(self._own_values)

    def advance(self, max_sigma2: float) -> Piece:
        return self.advance_within(max_sigma2, _NO_CAP)

    def advance_within(self, max_sigma2: float, cap: int) -> Piece:
        if self._exact or 0 < max_sigma2 >= self._sigma2:
            return Piece(b"", self._sigma2, False)
        piece = self.lossy(max_sigma2, cap) if max_sigma2 > 0 else None
        payload = shorter_exact(self._frame, self._plan.spec, piece) if piece else b""
        if piece and not payload:
            return piece
        self._exact, self._sigma2 = True, 0.0
        return Piece(payload or encode_exact(self._frame, self._plan.spec), 0.0, True)

    def lossy(self, max_sigma2: float, cap: int = _NO_CAP) -> Piece | None:
        """The further bytes that meet a target below the σ_c² reached so far, or None if no prefix does."""
        plan = self._plan
        header_bits = RESUME if self._sigma2 >= 0 else 0 if plan.headers.empty else self._write_header()
        if header_bits is None:
            return None
        workspace = plan.workspace()
        if self._own_values is None:
            self.values, analysed = workspace.values, workspace.owner is self._token
            workspace.owner = self._token
        else:
            self.values, analysed = self._own_values, True
        encoding = Encoding(self.values, self._log, self._stream)
        cap = max(cap, self._sent, (header_bits + 7) // 8)  # part of a header decodes to nothing
        length, sigma2 = kernels.encode(
            plan.trees, plan.transform, workspace.scratch, self.state, encoding,
            as_bytes(self._frame, plan.sample_type), analysed, header_bits, self._levels, plan.scales,
            plan.ratio * self.weight, float(max_sigma2), cap,
        )  # fmt: skip
        plan.idle_workspaces.append(workspace)
        if length == NOWHERE:
            return None
        payload = self._stream[self._sent : length].tobytes()
        self._sent, self._sigma2 = length, sigma2
        return Piece(payload, sigma2, False)

    def cut(self, length: int) -> Piece:
        """A frame's only piece, as the C encoder gives it. A stream that ends sooner is filled up with zeros.

        σ_c² is estimated from the coefficients, as they were when the coder reached that length.
        """
        self.lossy(-math.inf, length)
        if not self.values.size:  # the frame overflows once it is scaled
            return Piece(b"", _UNKNOWN_SIGMA2, False)
        written, events = self.state.walk[["at", "events"]].item(0)
        kept = np.arange(max(events - self._log.size, 0), events) % self._log.size
        errors = self._log["error"][kept[self._log["at"][kept] < length]]  # none if the header fills the piece
        sigma2 = self._plan.ratio * self.weight * float(errors[-1]) if errors.size else math.inf
        payload = self._stream[: min(written, length)].tobytes().ljust(length, b"\0")
        return Piece(payload, min(sigma2, _UNKNOWN_SIGMA2) if sigma2 > 0 else 0.0, False)

    def _write_header(self) -> int | None:
        headers = self._plan.headers
        header = headers.of(self._frame)
        if header is None:
            return None
        self._levels, self.weight, bits = headers.levels(header), headers.weight(header), headers.bits(header)
        start = (int(bits, 2) << -len(bits) % 8).to_bytes((len(bits) + 7) // 8)
        self._stream[: len(start)] = np.frombuffer(start, np.uint8)
        return len(bits)


class BestOfPlans(Encoder):
    """An encoder that tries each plan on the first target, and stays with the one that needs the fewest bytes."""

    def __init__(self, plans: Sequence[Plan], frame: Frame) -> None:
        self._encoders = [EmbeddedEncoder(plan, frame) for plan in plans]

    def advance(self, max_sigma2: float) -> Piece:
        return self.advance_within(max_sigma2, _NO_CAP)

    def advance_within(self, max_sigma2: float, cap: int) -> Piece:
        """Of plans that the cap stops short of the target, the nearest wins."""
        tries = ((each.advance_within(max_sigma2, cap), each) for each in self._encoders[: None if max_sigma2 else 1])
        piece, winner = min(tries, key=lambda tried: (len(tried[0].payload), max(tried[0].sigma2, max_sigma2)))
        self._encoders = [winner]
        return piece


class EmbeddedDecoder(Decoder):
    """A decoder that resumes one frame's stream with each piece."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._plans = plans  # of two, the stream's first bit chooses one
        self._plan = plans[0]
        self._state: WalkState | None = None  # until the header is whole
        self._start = b""  # the stream until then
        self._levels = self._plan.headers.blank_levels
        self._exact: Frame | None = None

    def __del__(self) -> None:
        if self._state:
            self._plan.idle_states.append(self._state)

    def feed(self, payload: bytes, exact: bool) -> Frame:
        spec = self._plan.spec
        if exact:
            self._exact = decode_exact(payload, spec)
        if self._exact is not None:
            return self._exact.copy()
        header_bits, piece = (RESUME, bytearray(payload)) if self._state else self._begin(payload)
        if not self._state:
            return np.zeros(spec.shape, spec.dtype)
        plan, frame = self._plan, np.empty(spec.shape, self._plan.sample_type)
        workspace = plan.workspace()
        kernels.decode(
            plan.trees, plan.transform, workspace.scratch, self._state, _NO_ARRAYS,
            np.frombuffer(piece, np.uint8), header_bits, self._levels, as_bytes(frame, plan.sample_type),
        )  # fmt: skip
        plan.idle_workspaces.append(workspace)
        return frame if plan.narrow else frame.astype(spec.dtype, copy=False)

    def _begin(self, payload: bytes) -> tuple[int, bytearray]:
        """How many bits of a byte the header took, and the stream from that byte on, without them."""
        whole = bits = 0
        stream = self._start + payload
        if not self._plan.headers.empty:
            self._plan = self._plans[stream[0] >> 7 if stream and len(self._plans) > 1 else 0]
            parsed = self._plan.headers.parse(stream)
            if parsed is None:
                self._start = stream
                return 0, bytearray()
            self._levels, (whole, bits) = self._plan.headers.levels(parsed[0]), divmod(parsed[1], 8)
        self._state, rest = self._plan.state(), bytearray(stream[whole:])
        if bits:
            rest[0] &= 0xFF >> bits
        return bits, rest
