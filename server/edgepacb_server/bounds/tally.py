"""The tally, which bounds the misses of one class on any stream of frames, with no slack.

A *suspect* is a frame that may hide a miss. Each is audited with a chance p that is fixed before its coin, and m counts
the unaudited ones that do hide one. The tally keeps 20 rows, each an upper bound U on m, which start at 1, 2, 4, ….
A row with λ = ln(20/δ)/U₀ pays a stake s for an audit that finds a miss, where (1 − p)e^λ + p·e^(−λs) = 1. If p is too
small for any stake to do that, the row pays 1 for each unaudited suspect. Either way exp λ(m − payments) is a
supermartingale, so by Ville's inequality m never exceeds any row, except with probability δ in all.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from edgepacb.errors import InputError

ROWS = 20


@dataclass
class Tally:
    """The account of one class's misses. Call `draw` once for each suspect, and `settle` each audit that returns.

    An audit is charged as lost when it is drawn, and refunded when it returns. So the bound holds at every moment, and
    a tally that was saved with audits open needs no repair.
    """

    aim: float  # misses for each one reported
    delta: float
    reported: int = 0
    late: int = 0  # of those, the ones that only an audit found
    unseen: int = 0  # suspects that were not audited, or whose audits have not returned
    rows: list[float] = field(default_factory=lambda: [2.0**row for row in range(ROWS)])

    def __post_init__(self) -> None:
        if not (0 < self.aim < 1 and 0 < self.delta < 1 and len(self.rows) == ROWS):
            raise InputError(f"a tally needs an aim and a δ between 0 and 1, and {ROWS} rows")
        self._rates = [math.log(ROWS / self.delta) / 2**row for row in range(ROWS)]  # λ
        self._floors = [-math.expm1(-rate) for rate in self._rates]  # a row can set a stake at any chance above this

    @property
    def bound(self) -> int:
        """With probability 1 − δ, the misses never exceed this."""
        return min(self.unseen, math.floor(min(self.rows) + 1e-9))

    def chance(self) -> float:
        """The least chance of an audit that leaves some row within the aim, whatever the audit finds."""
        allowed, chance = self.reported * self.aim, 1.0
        for row, rate in zip(self.rows, self._rates, strict=True):
            if row < allowed:
                stake = min((allowed - row) / 2, 1 / rate)
                chance = min(chance, math.expm1(-rate) / math.expm1(-rate * (1 + stake)))
        return chance

    def stakes(self, chance: float) -> list[float]:
        """What each row pays for a miss that an audit at this chance finds."""
        return [
            max(0.0, -math.log1p(-floor / chance) / rate - 1) if chance > floor else 0.0
            for rate, floor in zip(self._rates, self._floors, strict=True)
        ]

    def draw(self, chance: float, coin: float) -> bool:
        """Count a suspect, and say whether to audit it. Any `chance` is valid; below `chance()` the bound widens.

        `coin` is uniform on [0, 1), and nothing that shaped the frame or `chance` may have known it.
        """
        if coin >= chance:
            self.spare([chance])
            return False
        self._pay([stake + 1 for stake in self.stakes(chance)])
        self.unseen += 1
        return True

    def spare(self, chances: Iterable[float]) -> None:
        """Count suspects whose coins, at these chances, gave no audit."""
        rising = sorted(chances)
        self._pay([bisect_right(rising, floor) for floor in self._floors])
        self.unseen += len(rising)

    def lose(self, count: int) -> None:
        """Count suspects that could not be audited."""
        self._pay([count] * ROWS)
        self.unseen += count

    def settle(self, chance: float, *, missed: bool) -> None:
        """Close an audit that was drawn at this chance. A miss that it found is reported late, so is no longer one."""
        self._pay([-1 - stake * (not missed) for stake in self.stakes(chance)])
        self.unseen -= 1

    def _pay(self, amounts: Sequence[float]) -> None:
        self.rows = [row + amount for row, amount in zip(self.rows, amounts, strict=True)]
