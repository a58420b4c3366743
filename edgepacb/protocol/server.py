"""The server's end of a session."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from edgepacb.codecs.exact import max_payload
from edgepacb.errors import ProtocolError
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Class


class Turn(NamedTuple):
    """A piece that awaits its answer."""

    seq: int
    part: m.WirePiece
    opening: m.Opening | None  # of a frame's first piece


def sendable(named: Class) -> Class:
    """With its texts cut to the wire's limit."""
    column, label, name = named
    return Class(column, label[: m.MAX_TEXT] if isinstance(label, str) else label, name[: m.MAX_TEXT])


class ServerEnd:
    """The server's state in one session. Send `welcome`, `receive` pieces, and `answer` the `turns`, oldest first."""

    def __init__(self, hello: m.Hello, policy: Policy, window: int, class_of: Callable[[int], Class]) -> None:
        self.welcome = m.Welcome(window, None if hello.policy_tag == m.policy_tag(policy) else policy)
        self._max_payload = max_payload(policy.spec)
        self._class_of = class_of
        self._can_skip = hello.version > 1
        self._named: set[int] = set()
        self._next_seq = 0
        self._openings_left: int | None = None  # set once the sensor is asked to renew
        # Each open frame is in exactly one of these.
        self.turns: deque[Turn] = deque()
        self._refining: deque[int] = deque()
        self._audit_due: set[int] = set()
        self._audit_taken: set[int] = set()

    @property
    def open_frames(self) -> int:
        return len(self.turns) + len(self._refining) + len(self._audit_due) + len(self._audit_taken)

    @property
    def renewing(self) -> bool:
        return self._openings_left is not None

    def receive(self, pieces: m.Pieces) -> None:
        refinements, first_seq, openings = pieces
        if len(refinements) > len(self._refining):
            raise ProtocolError("a refinement that was not asked for")
        if openings:
            self._admit(first_seq, len(openings))
        turns = [Turn(self._refining.popleft(), part, None) for part in refinements]
        turns += [Turn(seq, opening.part, opening) for seq, opening in enumerate(openings, first_seq)]
        self._check_size(max(len(turn.part.payload) for turn in turns))
        self.turns += turns

    def receive_audit(self, audit: m.Audit) -> None:
        if audit.seq not in self._audit_due:
            raise ProtocolError("an audit that was not asked for")
        self._check_size(len(audit.payload))
        self._audit_due.remove(audit.seq)
        self._audit_taken.add(audit.seq)

    def answer(self, replies: list[m.Reply], certified: bool) -> m.Answers:
        """Answer the oldest turns. A sensor of protocol 1 cannot skip to the exact frame, and is asked to refine."""
        if not self._can_skip:
            replies = [None if isinstance(reply, m.SendExact) else reply for reply in replies]
        columns: set[int] = set()
        for reply in replies:
            seq = self.turns.popleft().seq
            if reply is None or isinstance(reply, m.SendExact):
                self._refining.append(seq)
            elif isinstance(reply, m.Final):
                columns.update(reply.answer.classes)
                if reply.audit:
                    self._audit_due.add(seq)
        classes = [sendable(self._class_of(column)) for column in sorted(columns - self._named)]
        self._named |= columns
        return m.Answers(replies, classes, certified)

    def release(self, seqs: list[int]) -> m.Release:
        self._audit_taken.difference_update(seqs)
        return m.Release(seqs)

    def renew(self) -> m.Renew:
        """Frames may be on their way already, but no more than a window of them."""
        self._openings_left = self.welcome.window
        return m.Renew()

    def _admit(self, first_seq: int, count: int) -> None:
        if first_seq < self._next_seq:
            raise ProtocolError("frames out of order")
        if self.open_frames + count > self.welcome.window:
            raise ProtocolError(f"more than {self.welcome.window} open frames")
        if self._openings_left is not None:
            self._openings_left -= count
            if self._openings_left < 0:
                raise ProtocolError("new frames under a policy that was withdrawn")
        self._next_seq = first_seq + count

    def _check_size(self, size: int) -> None:
        if size > self._max_payload:
            raise ProtocolError(f"a payload of {size} bytes, where the limit is {self._max_payload}")
