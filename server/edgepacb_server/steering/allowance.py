"""The bytes that one camera's audits may take in a day."""

from dataclasses import dataclass

from edgepacb.protocol.ticks import LOOK_BYTES

DAILY_BYTES = 5e6
PAYLOAD_SHARE = 0.25

_DAY = 86_400
_LEAST_ELAPSED = 600.0  # seconds, since a day's first minutes say little about the rest


@dataclass
class Allowance:
    """5 MB a day, plus a quarter of that day's payload. Looks and audits of every kind come out of it."""

    exact_length: float  # of the last exact frame
    began: float = 0.0  # the day's first capture time
    now: float = 0.0
    payload: int = 0
    spent: float = 0.0
    by_ledger: float = 0.0  # of that, since its slack was last widened
    suspects: int = 0
    suspect_cost: float = LOOK_BYTES  # the running mean of an audited one

    @property
    def total(self) -> float:
        return DAILY_BYTES + PAYLOAD_SHARE * self.payload

    @property
    def half_spent(self) -> bool:
        return self.spent > self.total / 2

    def earn(self, at: float, payload: int) -> None:
        """A backlog's frames count for today. Only a clock that is set back by over a month begins a day again."""
        if at // _DAY > self.now // _DAY or at < self.now - 31 * _DAY:
            self.began = self.now = at
            self.payload = self.suspects = 0
            self.spent = self.by_ledger = 0.0
        self.now = max(self.now, at)
        self.payload += payload

    def ration(self) -> float:
        """Count a suspect, and give the highest chance of auditing it that leaves something for the day's others."""
        self.suspects += 1
        if not self.half_spent:
            return 1.0
        expected = self.suspects * (_DAY - self.now % _DAY) / max(self.now - self.began, _LEAST_ELAPSED)
        audits = (self.total - self.spent) / self.suspect_cost
        return min(audits / max(expected, 1.0), 1.0) if audits >= 1 else 0.0

    def suspect_audited(self, cost: float) -> None:
        self.suspect_cost += (cost - self.suspect_cost) / 16

    def ledger_audited(self, length: int) -> bool:
        """Whether the ledger now takes more than there is. Its chances cannot be rationed, so its slack must widen."""
        self.exact_length = length
        self.spent += length
        self.by_ledger += length
        if overdrawn := self.spent > self.total and self.by_ledger > self.total / 2:
            self.by_ledger = 0.0
        return overdrawn
