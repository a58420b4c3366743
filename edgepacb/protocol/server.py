"""The server's end of a session."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from edgepacb.codecs.exact import max_payload
from edgepacb.errors import ProtocolError
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Class, ClassOf
from edgepacb.protocol.arrays import MAX_ANSWER_BYTES


class Turn(NamedTuple):
    """A piece that awaits its reply."""

    seq: int
    part: m.WirePiece
    opening: m.Opening | None  # of a frame's first piece


class ServerEnd:
    """The server's state in one session. Send `welcome`, `receive` pieces, and `answer` their turns, oldest first."""

    def __init__(self, hello: m.Hello, policy: Policy, window: int) -> None:
        self.welcome = m.Welcome(window, None if hello.policy_tag == m.policy_tag(policy) else policy)
        self._window, self._max_payload = window, max_payload(policy.spec)  # the largest that the session has had
        self._wants = hello.wants
        self._named: dict[int, Class] = {}
        self._next_seq = 0
        self._openings_left: int | None = None  # before the sensor must adopt a change
        # Each open frame is in exactly one of these.
        self._turns: deque[int] = deque()
        self._refining: deque[int] = deque()

    @property
    def open_frames(self) -> int:
        return len(self._turns) + len(self._refining)

    @property
    def changing(self) -> bool:
        """Whether the sensor has yet to adopt a change. There is one at a time."""
        return self._openings_left is not None

    def receive(self, pieces: m.Pieces) -> list[Turn]:
        refinements, first_seq, openings = pieces
        if len(refinements) > len(self._refining):
            raise ProtocolError("a refinement that was not asked for")
        seqs = list(accumulate((1 + len(opening.steps) for opening in openings), initial=first_seq))
        if openings:
            self._admit(first_seq, len(openings))
            self._next_seq = seqs[-1]
        if any(opening.steps and (opening.original or opening.part.payload) for opening in openings):
            raise ProtocolError("a run with a picture of its own")
        turns = [Turn(self._refining.popleft(), part, None) for part in refinements]
        turns += [Turn(seq, opening.part, opening) for seq, opening in zip(seqs, openings, strict=False)]
        if (size := max(len(turn.part.payload) for turn in turns)) > self._max_payload:
            raise ProtocolError(f"a payload of {size} bytes, where the limit is {self._max_payload}")
        self._turns += (turn.seq for turn in turns)
        return turns

    def answer(self, replies: list[m.Reply], class_of: ClassOf) -> m.Answers:
        """Reply to the oldest turns."""
        replies = list(map(self._wants.of, replies))
        for reply in replies:
            seq = self._turns.popleft()
            if reply is None or isinstance(reply, m.SendExact):
                self._refining.append(seq)
        classes = [each for each in classes_in(replies, class_of) if self._named.get(each.column) != each]
        self._named.update((each.column, each) for each in classes)
        return m.Answers(replies, classes)

    def in_messages(self, replies: Iterable[m.Reply]) -> list[list[m.Reply]]:
        """The replies in runs that each fit a message, however large the answers."""
        runs: list[list[m.Reply]] = []
        size = 0
        for reply in map(self._wants.of, replies):
            size += (more := reply.answer.nbytes if isinstance(reply, m.Final) else 0)
            if not runs or size > MAX_ANSWER_BYTES:
                runs.append([])
                size = more
            runs[-1].append(reply)
        return runs

    def change(self, policy: Policy, window: int) -> m.Change:
        """Frames may be on their way under the old policy, but no more than a window of them."""
        self._openings_left = self._window
        self._window, self._max_payload = max(self._window, window), max(self._max_payload, max_payload(policy.spec))
        return m.Change(window, policy)

    def adopted(self) -> None:
        if not self.changing:
            raise ProtocolError("the adoption of a change that was not made")
        self._openings_left = None

    def _admit(self, first_seq: int, count: int) -> None:
        if first_seq < self._next_seq:
            raise ProtocolError("frames out of order")
        if self.open_frames + count > self._window:
            raise ProtocolError(f"more than {self._window} open frames")
        if self._openings_left is not None:
            self._openings_left -= count
            if self._openings_left < 0:
                raise ProtocolError("new frames under a policy that was withdrawn")


def classes_in(replies: Sequence[m.Reply], class_of: ClassOf) -> list[Class]:
    columns = {column for reply in replies if isinstance(reply, m.Final) for column in reply.answer.classes}
    return list(map(class_of, sorted(columns)))
