"""What replaying the held-out frames showed, from which calibration certifies and a report draws."""

from typing import NamedTuple, Self

from edgepacb_server.arrays import Flags
from edgepacb_server.bundle import Bundle
from edgepacb_server.inference.replay import Endings
from edgepacb_server.inference.subset import Subset


class Point(NamedTuple):
    """A setting's means over the frames of the overall test."""

    code_length: float
    rounds: float
    flip_rate: float
    passed: bool  # and so did every setting before it

    @classmethod
    def of(cls, endings: Endings, flipped: Flags, members: Flags, passed: bool) -> Self:
        code_length, rounds, flip_rate = (float(each[members].mean()) for each in (*endings[1:], flipped))
        return cls(code_length, rounds, flip_rate, passed)

    def cost(self, round_cost: float) -> float:
        return self.code_length + round_cost * self.rounds


class Evidence(NamedTuple):
    """A certified bundle, how the held-out frames ended under it, and the point of every setting tried."""

    bundle: Bundle
    tested: Subset
    endings: Endings
    curve: list[Point]
