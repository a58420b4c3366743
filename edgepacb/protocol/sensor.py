"""The sensor's end of a session."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from edgepacb.codecs.base import Codec, Piece
from edgepacb.codecs.exact import encode_exact
from edgepacb.errors import EdgepacbError, InputError, ProtocolError, RejectedError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.placement import Size
from edgepacb.policy import Policy, sigma_code
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Class
from edgepacb.system.workers import Workers

_BATCH_PIECES = 128  # less than a full window, so that both ends can work at once


class EncodingError(EdgepacbError):
    """A frame's encoder raised. The server may be owed a piece of that frame, so the session cannot go on."""

    def __init__(self, seq: int, cause: Exception) -> None:
        super().__init__(f"its encoder raised {cause!r}")
        self.seq = seq


class Receipt(NamedTuple):
    """An answer that the server has recorded, so that it needs the frame no longer."""

    answer: dict[str, Any]  # the task's fields of a Result
    code_length: int
    sigma2: float
    rounds: int
    certified: bool


@dataclass(slots=True)
class _Outgoing:
    """A fitted frame, its encoder, and what has been sent of it."""

    seq: int
    frame: Frame
    captured_ms: int
    name: str | None
    size: Size | None
    pieces: Iterator[Piece]
    code_length: int = 0
    sigma2: float = 0.0
    rounds: int = 0
    exact: bool = False
    first: m.WirePiece | None = None  # a video's, which is coded as soon as the frame opens
    audit_spec: FrameSpec | None = None  # set once the server asks for the exact frame
    coming: Callable[[], m.WirePiece] | None = None  # waits for the next piece, if a worker has begun it

    def next_piece(self) -> m.WirePiece:
        coming, self.coming = self.coming, None
        return coming() if coming else self.code_piece()

    def code_piece(self) -> m.WirePiece:
        if self.audit_spec:  # an audit's bytes are no part of the frame's code
            self.sigma2, self.exact = 0.0, True
            return m.WirePiece(encode_exact(self.frame, self.audit_spec), 0, True)
        try:
            payload, self.sigma2, self.exact = next(self.pieces)
        except Exception as error:
            raise EncodingError(self.seq, error) from error
        self.code_length += len(payload)
        self.rounds += 1
        return m.WirePiece(payload, sigma_code(self.sigma2), self.exact)


class SensorEnd:
    """The sensor's state in one session.

    Send `hello`, then pass each message to `receive`, `open` frames while there is `room`, and send `outgoing`.
    """

    def __init__(self, stream: bytes, name: str, known: Policy | None = None, version: int = m.VERSIONS[0]) -> None:
        self.hello = m.Hello(stream, name, m.policy_tag(known) if known else b"", version)
        self.policy: Policy | None = None  # until the welcome
        self.renewing = False
        self._known = known
        self._window = 0
        self._stream: Codec | None = None
        self._classes: dict[int, Class] = {}
        # Each open frame is in exactly one of the first four.
        self._unsent: deque[_Outgoing] = deque()
        self._unanswered: deque[_Outgoing] = deque()
        self._to_refine: deque[_Outgoing] = deque()
        self._audited: dict[int, Receipt] = {}
        self._to_audit: deque[_Outgoing] = deque()

    @property
    def open_frames(self) -> int:
        return len(self._unsent) + len(self._unanswered) + len(self._to_refine) + len(self._audited)

    @property
    def room(self) -> int:
        return 0 if self.renewing else self._window - self.open_frames

    @property
    def owed(self) -> bool:
        """Whether the server has yet to answer something."""
        return self.policy is None or bool(self._unanswered or self._audited)

    @property
    def has_outgoing(self) -> bool:
        return bool(self._unsent or self._to_refine or self._to_audit)

    @property
    def may_wait(self) -> bool:
        """Whether all there is to send is a few frames that a video's gate held back, which can share a message."""
        if self._to_refine or self._to_audit or self.renewing or not 0 < 2 * len(self._unsent) < self._window:
            return False
        return all(frame.first and not frame.first.payload for frame in self._unsent)

    def open(self, seq: int, frame: Frame, captured_at: float, name: str | None, size: Size | None = None) -> None:
        """`frame` is fitted to the policy, and `seq` is higher than any before it."""
        assert self.policy is not None and self.room > 0
        outgoing = _Outgoing(seq, frame, round(captured_at * 1000), name, size, self.policy.pieces(frame, self._stream))
        if self.policy.video:
            outgoing.first = outgoing.next_piece()
        self._unsent.append(outgoing)

    def code_ahead(self, workers: Workers) -> None:
        """Begin the pieces that `outgoing` will need. A video's are coded in order, so they are left to it."""
        if self.policy and not self.policy.video and workers.suit(self.policy.spec.size):
            due = [frame for frame in (*self._to_refine, *self._unsent) if not frame.coming]
            started = workers.start_all([frame.code_piece for frame in due], self.policy.spec.size)
            for frame, coming in zip(due, started, strict=True):
                frame.coming = coming

    def outgoing(self) -> m.Pieces | m.Audit:
        """Encode the next message. Call it only when `has_outgoing`."""
        assert self.policy is not None
        if self._to_audit:
            frame = self._to_audit.popleft()
            try:
                return m.Audit(frame.seq, b"" if frame.exact else encode_exact(frame.frame, self.policy.spec))
            except Exception as error:
                raise EncodingError(frame.seq, error) from error
        refinements: list[m.WirePiece] = []
        openings: list[m.Opening] = []
        first_seq = self._unsent[0].seq if self._unsent else 0
        size = 0
        while size < m.BATCH_BYTES and len(refinements) + len(openings) < _BATCH_PIECES:
            if self._to_refine:
                frame = self._to_refine.popleft()
                refinements.append(piece := frame.next_piece())
            elif self._unsent and self._unsent[0].seq == first_seq + len(openings):
                frame = self._unsent.popleft()
                openings.append(
                    m.Opening(piece := frame.first or frame.next_piece(), frame.captured_ms, frame.name, frame.size)
                )
                size += 4 * len(frame.name or "")
            else:
                break
            size += len(piece.payload)
            self._unanswered.append(frame)
        return m.Pieces(refinements, first_seq, openings)

    def receive(self, message: m.Welcome | m.Answers | m.Release | m.Renew) -> dict[int, Receipt | str]:
        """The frames that this message closes, by sequence number: each one's receipt, or why it has none."""
        match message:
            case m.Answers():
                return self._take_answers(message)
            case m.Release(seqs):
                unsent = {frame.seq for frame in self._to_audit}
                if len(set(seqs)) != len(seqs) or not self._audited.keys() - unsent >= set(seqs):
                    raise ProtocolError("a release of a frame that was not audited")
                return {seq: self._audited.pop(seq) for seq in seqs}
            case m.Welcome():
                self._take_welcome(message)
            case m.Renew():
                self.renewing = self.policy is not None  # else it crossed our hello, and was for the last session
        return {}

    def _take_welcome(self, welcome: m.Welcome) -> None:
        policy = welcome.policy or self._known
        if self.policy is not None or policy is None:
            raise ProtocolError("a second welcome, or one without a policy")
        try:
            policy.check_installation()
        except InputError as error:
            raise RejectedError(f"cannot follow the server's policy: {error}") from None
        self.policy, self._window, self._stream = policy, welcome.window, policy.codec.stream()

    def _take_answers(self, message: m.Answers) -> dict[int, Receipt | str]:
        if self.policy is None or len(message.replies) > len(self._unanswered):
            raise ProtocolError("an answer to a piece that was not sent")
        used = {column for each in message.replies if isinstance(each, m.Final) for column in each.answer.classes}
        self._classes.update((each.column, each) for each in message.classes if each.column in used)
        if not used <= self._classes.keys():
            raise ProtocolError("a label of a class that was never named")
        closed: dict[int, Receipt | str] = {}
        for reply in message.replies:
            frame = self._unanswered.popleft()
            if reply is None:
                if frame.exact or frame.rounds == len(self.policy.ladder):
                    raise ProtocolError("a request to refine past the last rung")
                self._to_refine.append(frame)
            elif isinstance(reply, m.SendExact):
                if frame.exact:
                    raise ProtocolError("a request for an exact frame that was sent already")
                frame.audit_spec = self.policy.spec
                self._to_refine.append(frame)
            elif isinstance(reply, str):
                closed[frame.seq] = reply
            else:
                answer = reply.answer.named(self._classes.__getitem__)
                receipt = Receipt(answer, frame.code_length, frame.sigma2, frame.rounds, message.certified)
                if reply.audit:
                    self._audited[frame.seq] = receipt
                    self._to_audit.append(frame)
                else:
                    closed[frame.seq] = receipt
        return closed
