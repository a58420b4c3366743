"""An anytime-valid alarm for a flip rate above η.

Each bet is a CUSUM of betting scores, M ← max(M, 1)·(1 + λ(flip − η)). While flips are independent with a rate of at
most η, M grows by no more than 1 an audit on average, and so does the mean over the bets. An alarm at A therefore comes
at least A audits apart on average, and within any first n audits with probability at most n/A. As M never rests below
1, a long quiet time does not slow the alarm.
"""

from dataclasses import dataclass, field
from statistics import fmean

FALSE_ALARM_AUDITS = 100_000

# Each bet is the likelihood ratio for a rate whose odds are this many times those of η: slight, clear and gross drift.
_ODDS_RATIOS = (1.5, 3.0, 8.0)


@dataclass
class DriftTest:
    """The sequential test of one constraint's flip rate."""

    eta: float
    audits: int = 0
    flips: int = 0
    wealth: list[float] = field(default_factory=lambda: [1.0] * len(_ODDS_RATIOS))

    def observe(self, flipped: bool) -> None:
        self.audits += 1
        self.flips += flipped
        self.wealth = [
            min(max(wealth, 1.0) * (ratio if flipped else 1.0) / (1 + self.eta * (ratio - 1)), 1e300)
            for wealth, ratio in zip(self.wealth, _ODDS_RATIOS, strict=True)
        ]

    def alarms(self, constraints: int) -> bool:
        """The level is raised by the number of `constraints` watched, so the rate holds for all of them together."""
        return fmean(self.wealth) >= FALSE_ALARM_AUDITS * constraints
