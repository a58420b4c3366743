"""Which frames a broker has lost, and when to send them again. Pure: the caller brings the time."""

from collections.abc import Collection, Iterable

FIRST_PATIENCE, LAST_PATIENCE = 10.0, 240.0


class Unanswered:
    """The frames that went out in numbered messages and have no answer.

    A broker keeps messages in order, so an answer shows that the earlier ones still unanswered were lost. Silence shows
    nothing, since the server may only be away. It is met with one frame, ever more seldom, as the link may be costly.
    """

    def __init__(self) -> None:
        self.due: set[int] = set()  # to be sent, because they are new or were lost
        self._numbers: dict[int, int] = {}  # by seq: the last message that held the frame
        self._patience = FIRST_PATIENCE
        self._probe_at = 0.0

    @property
    def silent(self) -> bool:
        """Whether an answer is overdue."""
        return self._patience > FIRST_PATIENCE

    def sent(self, number: int, seqs: Iterable[int], now: float) -> None:
        if not self._numbers:
            self.excuse(now)
        for seq in seqs:
            self._numbers[seq] = number
            self.due.discard(seq)

    def answered(self, number: int, seqs: Collection[int], now: float) -> None:
        """The number proves nothing if it is not the frames' last, for it may be an earlier run's."""
        self.due.difference_update(seqs)
        if number in [self._numbers.pop(seq, None) for seq in seqs]:
            self.due |= {seq for seq, earlier in self._numbers.items() if earlier < number}
        self._patience = FIRST_PATIENCE
        self.excuse(now)

    def excuse(self, now: float) -> None:
        """The silence begins no earlier than now."""
        self._probe_at = now + self._patience

    def probe(self) -> None:
        """Count the oldest frame as lost."""
        if self._numbers:
            self.due.add(min(self._numbers))

    def probe_if_silent(self, now: float) -> None:
        if self._numbers and now >= self._probe_at:
            self._patience = min(2 * self._patience, LAST_PATIENCE)
            self.excuse(now)
            self.probe()
