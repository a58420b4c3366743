"""The audit ledger, which keeps flips within ηT + B on any stream of frames.

Each frame earns η. One whose answer could be wrong is audited with chance p, and if its withheld answer proves to have
flipped, the ledger pays s. The chance is set from the stake s so that exp λ(flips − debits) is a supermartingale. By
Ville's inequality, flips then never exceed debits + C, except with probability δ = exp(−λC). No answer goes unaudited
while nothing is free, which keeps the debits under C + ηT, but for the last G frames. So B = 2C + G.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable
from typing import NamedTuple

from edgepacb.errors import InputError

LEAST_DEFAULT_SLACK = 1000
MAX_SLACK = 10**9
GRACE = 32  # frames for which an open audit holds no stake back. A ledger's should cover an audit's usual delay
LOW_SHARE = 0.25  # of the capacity. A calm stream seldom falls below it, so only then are frames refined further

_TIGHTENING = 3.0  # of τ, each time the free balance falls by a factor of e
_AUDIT_BUDGET = 0.25  # of the payload, under the default slack


class Promise(NamedTuple):
    """From any start, with probability 1 − δ, for every T: the next T frames hold at most ηT + `slack` flips."""

    eta: float
    delta: float
    slack: int

    def __str__(self) -> str:
        return f"at most {self.eta:g}·T + {self.slack:,} flips in T frames, with {100 * (1 - self.delta):g}% confidence"


class Stake(NamedTuple):
    """What an open audit costs if it finds a flip, and the ledger's count of frames when it was drawn."""

    amount: float
    drawn_at: int


class Ledger:
    """The balance behind one promise. Call `draw` or `earn` once for each frame that stops, and `settle` each audit."""

    def __init__(self, promise: Promise, share: float = 1.0, frames: int = 0, grace: int = GRACE) -> None:
        """It opens with this `share` of its capacity. To resume one, give its `frames` too, and `hold` its stakes."""
        self.promise = promise
        eta, delta, slack = promise
        if not (0 < eta < 1 and 0 < delta < 1 and 1 <= slack <= MAX_SLACK and slack == int(slack)):
            raise InputError(f"a ledger needs η and δ between 0 and 1, and a whole slack from 1 to {MAX_SLACK:,}")
        self.grace = min(grace, slack // 3)
        self.capacity = (slack - self.grace) / 2
        self.rate = -math.log(delta) / self.capacity  # λ
        self.balance = min(share, 1.0) * self.capacity
        self.frames = frames
        self._recent: dict[Hashable, Stake] = {}  # open audits within their grace, oldest first
        self._overdue: dict[Hashable, Stake] = {}
        self._held = 0.0  # the sum of the overdue

    @property
    def free(self) -> float:
        """The balance that would be left if every overdue audit found a flip."""
        return max(0.0, self.balance - self._held)

    @property
    def tightening(self) -> float:
        """What to add to the stop rule's τ. It saves audits; the promise holds whatever τ is.

        Open audits do not count, since a pipelined stream always has some and nearly all of them find nothing.
        """
        return _TIGHTENING * math.log(max(1, LOW_SHARE * self.capacity / self.balance)) if self.free else math.inf

    @property
    def proved(self) -> float:
        """The share of its frames so far that may have flipped: η + B/T."""
        return min(1.0, self.promise.eta + self.promise.slack / max(self.frames, 1))

    def stake(self, risk: float) -> float:
        """For an answer that is thought to flip with probability `risk`. A wrong guess costs bytes, not the promise."""
        return self.free / (2 + 2 * math.sqrt(risk / self.promise.eta))

    def chance(self, stake: float) -> float:
        """Of an audit at this stake. It is 1 at a stake of 0."""
        return math.expm1(-self.rate) / math.expm1(-self.rate * (1 + stake))

    def earn(self) -> None:
        """Count a frame. That is all for one that ended exact."""
        self.frames += 1
        self.balance = min(self.capacity, self.balance + self.promise.eta)
        if self._recent:
            self._end_grace()

    def draw(self, audit: Hashable, risk: float, coin: float) -> Stake | None:
        """Count a frame whose answer is fixed. Given a stake, withhold that answer and serve the exact frame's.

        `coin` is uniform on [0, 1), and nothing that shaped the frame or its answer may have known it.
        """
        self.earn()
        amount = self.stake(risk)
        if coin >= self.chance(amount):
            return None
        self.hold(audit, stake := Stake(amount, self.frames))
        return stake

    def hold(self, audit: Hashable, stake: Stake) -> None:
        """Open an audit that is later than all the open ones."""
        self._recent[audit] = stake
        self._end_grace()

    def settle(self, audit: Hashable, loss: float) -> None:
        """Close an audit with its withheld answer's loss, from 0 to 1. One that will never come back has loss 1."""
        stake = self._recent.pop(audit, None)
        if stake is None:
            stake = self._overdue.pop(audit)
            self._held = max(0.0, self._held - stake.amount) if self._overdue else 0.0
        self.balance -= stake.amount * loss

    def _end_grace(self) -> None:
        while self._recent and self.frames - self._recent[oldest := next(iter(self._recent))].drawn_at >= self.grace:
            self._overdue[oldest] = stake = self._recent.pop(oldest)
            self._held += stake.amount


def audit_share(eta: float, delta: float, slack: int) -> float:
    """The share of frames that a full ledger audits, where each is thought to flip with probability η."""
    ledger = Ledger(Promise(eta, delta, slack))
    return ledger.chance(ledger.stake(eta))


def default_slack(eta: float, delta: float, mean_code_length: float, mean_exact_length: float) -> int:
    """The smallest slack, from 1,000 up, whose audits add at most a quarter to the payload."""

    def affordable(slack: int) -> bool:
        return audit_share(eta, delta, slack) * mean_exact_length <= _AUDIT_BUDGET * mean_code_length

    return LEAST_DEFAULT_SLACK + bisect_left(range(LEAST_DEFAULT_SLACK, MAX_SLACK), True, key=affordable)


def slack_for_rate(eta: float, delta: float, rate: float) -> int:
    """The smallest slack at which a full ledger audits at most this share of frames."""
    return 1 + bisect_left(range(1, MAX_SLACK), True, key=lambda slack: audit_share(eta, delta, slack) <= rate)
