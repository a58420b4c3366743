"""The sensor's end of a session."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from edgepacb.codecs.base import Codec, Piece
from edgepacb.codecs.exact import encode_exact
from edgepacb.errors import EdgepacbError, InputError, ProtocolError, RejectedError
from edgepacb.frames import Frame
from edgepacb.frames.placement import Size
from edgepacb.policy import Policy, carried_sigma2, sigma_code
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Class
from edgepacb.system.workers import Workers

RUN_SECONDS = m.MAX_RUN_MS / 1000 - 0.5  # for which still, empty frames wait to be sent as one
SHARING_SECONDS = 1.0  # for which a video's other frames wait for company, since a message costs more than most do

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
    steps: list[int] = field(default_factory=list)  # if it begins a run

    @property
    def seqs(self) -> range:
        return range(self.seq, self.seq + len(self.steps) + 1)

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


@dataclass(slots=True)
class _Run:
    """The last frame that was opened, while it is a run that later ones may join."""

    frame: _Outgoing
    likeness: tuple[object, ...]
    first_ms: int
    last_ms: int


class SensorEnd:
    """The sensor's state in one session.

    Send `hello`, then pass each message to `receive`, `open` frames while there is `room`, and send `outgoing`.
    """

    def __init__(self, hello: m.Hello, known: Policy | None = None) -> None:
        self.hello = hello._replace(policy_tag=m.policy_tag(known) if known else b"")
        self.policy: Policy | None = None  # of the next frame; none until the welcome
        self.draining = False
        self._known = known
        self._window = 0
        self._stream: Codec | None = None
        self._classes: dict[int, Class] = {}
        self._before_change: int | None = None  # the unsent frames that must leave before a change is adopted
        self._picture: m.WirePiece | None = None  # what a run repeats: a video's last first piece, without its payload
        self._changed_seq = self._empty_seq = -1  # the last frame that was no repeat, and the last answer, if empty
        self._run: _Run | None = None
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
    def unsent_bytes(self) -> int:
        """Of a video's frames."""
        return sum(len(frame.first.payload) for frame in self._unsent if frame.first)

    @property
    def patience(self) -> float:
        """The seconds for which what there is to send may wait for company."""
        video = bool(self._unsent and self._unsent[0].first)
        if self._to_refine or self.draining or self._before_change is not None or not video:
            return 0.0
        if 2 * len(self._unsent) >= self._window or self.unsent_bytes >= m.BATCH_BYTES:
            return 0.0
        return RUN_SECONDS if self._run and self._run.frame is self._unsent[0] else SHARING_SECONDS

    @property
    def has_picture(self) -> bool:
        """Whether the server has one that a run can repeat."""
        return self._picture is not None

    @property
    def shows_nothing(self) -> bool:
        """Whether the scene has had an empty answer since it last changed."""
        return self._empty_seq >= self._changed_seq >= 0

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
        repeats: bool = False,
    ) -> None:
        """`frame` is fitted to the policy, and `seq` is higher than any before it. It `repeats` a still one."""
        assert self.policy is not None and self.room > 0
        at = round(captured_at * 1000)
        opening = partial(m.Opening, captured_ms=at, name=name, size=size, still=still, original=original, tick=tick)
        outgoing = _Outgoing(seq, frame, self.policy, opening, self.policy.pieces(frame, self._stream))
        if self.policy.video:
            self._changed_seq = self._changed_seq if repeats and self._picture else seq
            outgoing.first = first = outgoing.next_piece()
            self._picture = None if first.exact else first._replace(payload=b"")  # an exact frame leaves no base
        self._unsent.append(outgoing)
        self._run = None

    def repeat(
        self, seq: int, captured_at: float, name: str | None, size: Size | None, *, still: bool, tick: bool
    ) -> bool:
        """Open a frame that takes the last picture's answer. Returns whether it joined a run, and did not begin one."""
        assert self.policy is not None and self._picture is not None and self.room > 0
        at, run = round(captured_at * 1000), self._run
        if (
            run
            and (run.likeness, run.frame.seqs.stop) == ((name, size, still), seq)
            and run.last_ms <= at <= run.first_ms + m.MAX_RUN_MS
            and len(run.frame.steps) + 1 < m.MAX_RUN
            and (still or not tick)
        ):
            run.frame.steps.append(at - run.last_ms)
            run.last_ms = at
            return True
        opening = partial(m.Opening, captured_ms=at, name=name, size=size, still=still, original=False, tick=tick)
        outgoing = _Outgoing(seq, np.empty(0), self.policy, opening, iter(()), first=self._picture, rounds=1)
        outgoing.sigma2, outgoing.exact = (
            carried_sigma2(self._picture.sigma_code),
            True,
        )  # so nothing may be asked of it
        self._unsent.append(outgoing)
        self._run = _Run(outgoing, (name, size, still), at, at)
        return False

    def code_with(self, stream: Codec) -> None:
        """Go on from a keyframe of this encoder, which the policy's decoder must be able to read."""
        self._stream = stream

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
        first_seq = next_seq = self._unsent[0].seq if self._unsent else 0
        size = 0
        while size < m.BATCH_BYTES and len(refinements) + len(openings) < _BATCH_PIECES and self._before_change != 0:
            if self._to_refine:
                frame = self._to_refine.popleft()
                refinements.append(piece := frame.next_piece())
            elif self._unsent and self._unsent[0].seq == next_seq:
                frame = self._unsent.popleft()
                opening = frame.opening(piece := frame.first or frame.next_piece())
                openings.append(opening._replace(steps=tuple(frame.steps)) if frame.steps else opening)
                next_seq = frame.seqs.stop
                self._run = self._run if self._unsent else None
                size += 4 * len(opening.name or "") + len(frame.steps)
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
        self._picture = self._run = None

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
                receipt = Receipt(answer, frame.code_length, frame.sigma2, frame.rounds, reply.certified)
                closed |= dict.fromkeys(frame.seqs, receipt)
                self._empty_seq = max(self._empty_seq, frame.seq) if reply.empty else -1
            elif isinstance(reply, str):
                closed |= dict.fromkeys(frame.seqs, reply)
            elif frame.exact or (reply is None and frame.rounds == len(frame.policy.ladder)):
                raise ProtocolError("a request for a piece after the frame's last")
            else:
                frame.audited = reply is not None
                self._to_refine.append(frame)
        return closed
