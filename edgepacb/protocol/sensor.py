"""The sensor's end of a session."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from edgepacb.codecs.base import Codec, Piece
from edgepacb.codecs.exact import encode_exact
from edgepacb.errors import EdgepacbError, InputError, ProtocolError, RejectedError
from edgepacb.frames import Frame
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
    policy: Policy
    opening: Callable[[m.WirePiece], m.Opening]
    pieces: Iterator[Piece]
    code_length: int = 0
    sigma2: float = 0.0
    rounds: int = 0
    exact: bool = False
    first: m.WirePiece | None = None  # a video's, which is coded as soon as the frame opens
    audited: bool = False  # the server has asked for the exact frame
    coming: Callable[[], m.WirePiece] | None = None  # waits for the next piece, if a worker has begun it

    def next_piece(self) -> m.WirePiece:
        coming, self.coming = self.coming, None
        return coming() if coming else self.code_piece()

    def code_piece(self) -> m.WirePiece:
        try:
            if self.audited:  # an audit's bytes are no part of the frame's code
                self.sigma2, self.exact = 0.0, True
                return m.WirePiece(encode_exact(self.frame, self.policy.spec), 0, True)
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

    def __init__(
        self,
        stream: bytes,
        name: str,
        known: Policy | None = None,
        feed: str = "",
        model: str = "",
        wants: m.Wants = m.Wants.BRIEF,
    ) -> None:
        self.hello = m.Hello(stream, name, m.policy_tag(known) if known else b"", feed, model, wants)
        self.policy: Policy | None = None  # of the next frame; none until the welcome
        self.draining = False
        self._known = known
        self._window = 0
        self._stream: Codec | None = None
        self._classes: dict[int, Class] = {}
        self._before_change: int | None = None  # the unsent frames that must leave before a change is adopted
        # Each open frame is in exactly one of these.
        self._unsent: deque[_Outgoing] = deque()
        self._unanswered: deque[_Outgoing] = deque()
        self._to_refine: deque[_Outgoing] = deque()

    @property
    def open_frames(self) -> int:
        return len(self._unsent) + len(self._unanswered) + len(self._to_refine)

    @property
    def room(self) -> int:
        return 0 if self.draining else max(0, self._window - self.open_frames)

    @property
    def owed(self) -> bool:
        """Whether the server has yet to answer something."""
        return self.policy is None or bool(self._unanswered)

    @property
    def has_outgoing(self) -> bool:
        return bool(self._unsent or self._to_refine) or self._before_change is not None

    @property
    def may_wait(self) -> bool:
        """Whether all there is to send is a few frames that a video's gate held back, which can share a message."""
        if self._to_refine or self.draining or self._before_change is not None:
            return False
        return 0 < 2 * len(self._unsent) < self._window and all(f.first and not f.first.payload for f in self._unsent)

    def open(
        self,
        seq: int,
        frame: Frame,
        captured_at: float,
        name: str | None,
        size: Size | None = None,
        *,
        original: bool = True,
        still: bool = False,
        tick: bool = False,
    ) -> None:
        """`frame` is fitted to the policy, and `seq` is higher than any before it."""
        assert self.policy is not None and self.room > 0
        at = round(captured_at * 1000)
        opening = partial(m.Opening, captured_ms=at, name=name, size=size, still=still, original=original, tick=tick)
        outgoing = _Outgoing(seq, frame, self.policy, opening, self.policy.pieces(frame, self._stream))
        if self.policy.video:
            outgoing.first = outgoing.next_piece()
        self._unsent.append(outgoing)

    def code_ahead(self, workers: Workers) -> None:
        """Begin the pieces that `outgoing` will need. A video's are coded in order, so they are left to it."""
        if self.policy and workers.suit(self.policy.spec.size):
            due = [frame for frame in (*self._to_refine, *self._unsent) if not (frame.coming or frame.policy.video)]
            started = workers.start_all([frame.code_piece for frame in due], self.policy.spec.size)
            for frame, coming in zip(due, started, strict=True):
                frame.coming = coming

    def outgoing(self) -> m.Pieces | m.Adopted:
        """Encode the next message. Call it only when `has_outgoing`."""
        if self._before_change == 0:
            self._before_change = None
            return m.Adopted()
        refinements: list[m.WirePiece] = []
        openings: list[m.Opening] = []
        first_seq = self._unsent[0].seq if self._unsent else 0
        size = 0
        while size < m.BATCH_BYTES and len(refinements) + len(openings) < _BATCH_PIECES and self._before_change != 0:
            if self._to_refine:
                frame = self._to_refine.popleft()
                refinements.append(piece := frame.next_piece())
            elif self._unsent and self._unsent[0].seq == first_seq + len(openings):
                frame = self._unsent.popleft()
                openings.append(frame.opening(piece := frame.first or frame.next_piece()))
                size += 4 * len(openings[-1].name or "")
                if self._before_change:
                    self._before_change -= 1
            else:
                break
            size += len(piece.payload)
            self._unanswered.append(frame)
        return m.Pieces(refinements, first_seq, openings)

    def receive(self, message: m.Welcome | m.Change | m.Answers | m.Drain) -> dict[int, Receipt | str]:
        """The frames that this message closes, by sequence number: each one's receipt, or why it has none."""
        match message:
            case m.Answers():
                return self._take_answers(message)
            case m.Welcome(window, offered):
                if self.policy is not None or (policy := offered or self._known) is None:
                    raise ProtocolError("a second welcome, or one without a policy")
                self._follow(policy, window)
            case _ if self.policy is None:  # it crossed our hello, and was for the last session
                pass
            case m.Change(window, policy):
                if self._before_change is not None:
                    raise ProtocolError("a change before the last was adopted")
                self._follow(policy, window)
                self._before_change = len(self._unsent)
            case m.Drain():
                self.draining = True
        return {}

    def _follow(self, policy: Policy, window: int) -> None:
        try:
            policy.check_installation()
        except InputError as error:
            raise RejectedError(f"cannot follow the server's policy: {error}") from None
        self.policy, self._window, self._stream = policy, window, policy.codec.stream()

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
            if isinstance(reply, m.Final):
                answer = reply.answer.shown(self._classes.__getitem__)
                closed[frame.seq] = Receipt(answer, frame.code_length, frame.sigma2, frame.rounds, reply.certified)
            elif isinstance(reply, str):
                closed[frame.seq] = reply
            elif frame.exact or (reply is None and frame.rounds == len(frame.policy.ladder)):
                raise ProtocolError("a request for a piece after the frame's last")
            else:
                frame.audited = reply is not None
                self._to_refine.append(frame)
        return closed
