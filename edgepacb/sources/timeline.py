"""The times of a video file's pictures, whatever its container records of them."""

from fractions import Fraction
from itertools import pairwise

import av


class Timeline:
    """A clock that gives each picture its seconds from the first one, and never runs backwards.

    A picture with no timestamp follows its predecessor. So does one whose timestamp jumps back, as it does where two
    recordings were joined, and the later pictures then count from there.
    """

    def __init__(self, time_base: Fraction, rate: Fraction, by_decoding_time: bool) -> None:
        self._time_base = time_base
        self._usual_length = 1 / rate
        self._by_decoding_time = by_decoding_time
        self._stamp: int | None = None
        self._offset = self._now = self._length = Fraction(0)

    def place(self, picture: av.VideoFrame | None) -> float:
        """None stands for a picture that was too damaged to decode, and still took its time."""
        stamp = None if picture is None else picture.dts if self._by_decoding_time else picture.pts
        if stamp is None:
            self._now += self._length
        else:
            if self._stamp is None or stamp < self._stamp:
                self._offset = self._now + self._length - stamp * self._time_base
            self._stamp, self._now = stamp, max(self._now, self._offset + stamp * self._time_base)
        self._length = picture.duration * self._time_base if picture and picture.duration else self._usual_length
        return float(self._now)


def length_of(stamps: list[int | None], usual: Fraction, time_base: Fraction) -> float:
    """The seconds that packets with these decoding times last, counted as a `Timeline` does."""
    steps = [after - before for before, after in pairwise(stamps) if before is not None and after is not None]
    forward = [step for step in steps if step >= 0]
    return float(sum(forward) * time_base + (len(stamps) - len(forward)) * usual)


def are_shuffled(stamps: list[tuple[int | None, int | None]]) -> bool:
    """Whether pictures' (presentation, decoding) times show that the first were made up in the order of decoding."""
    known = [(shown, decoded) for shown, decoded in stamps if shown is not None and decoded is not None]
    return any(after[0] < before[0] and after[1] > before[1] for before, after in pairwise(known))
