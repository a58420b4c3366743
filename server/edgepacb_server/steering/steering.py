"""Steering: which base a camera should send now. It may use any evidence, since no promise rests on it.

A camera remembers a few tunings, and follows the one whose scene is most like the present one. It goes finer than
that at once, by an octave for each doubling of doubt and for each surprise in a look, and comes back slowly.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

from edgepacb.codecs.video import VideoParams
from edgepacb_server.steering.sight import Sight
from edgepacb_server.steering.tuning import Tuning

_MOST_TUNINGS = 8
_LIKE = 2.0  # the distance, in octaves of contrast and of doubt, within which two scenes are of one kind
_NEW_LIGHT = 1.7  # the factor in contrast; someone who fills much of the picture moves it by less
# Octaves for a scene that is dimmer than its tuning's. The sensor makes up for the whole picture's contrast, but dim
# light is uneven, and a base can lose someone in a dark corner with no sign of doubt.
_UNTRIED_DIMNESS = 2

# Counts of the frames in which something happens.
_FIRST_MEMORY, _MEMORY = 10, 300  # of the mean doubt, in a new scene and in a known one
_DWELL = 100  # before a change that can wait, since each costs a keyframe
_FORGIVENESS = 1000  # after which an octave that a look called for is given back

_DOUBT_PER_FLIP = 2.5  # at a tuned base
_LOOK_FLIPS = 0.15  # the chance that two views of a frame disagree, for each unit of their doubt
_ODDS_RATIO, _SURPRISE = 8.0, 1.7  # looks test for flips at these times the expected odds, up to this log-likelihood
_FIRST_GAP, _WIDEST_GAP = 4.0, 64.0  # between looks, in summed doubt
_LEAST_PACE, _MOST_PACE = 0.02, 0.3  # by which one frame closes that gap


@dataclass
class Course:
    """All that steering has learnt beside its tunings."""

    tuning: int = 0  # the position of the one that is followed
    octaves: int = 0  # by which the base is finer than that one's
    dwelt: int = 0  # frames since either changed
    misfit: int = 0  # frames, lately, that no tuning suited
    contrast: float = 0.0  # when the light last changed
    doubt: float = 0.0
    memory: int = _FIRST_MEMORY
    suspicion: float = 0.0  # a cumulative sum of the looks' log-likelihood ratios
    distrust: float = 0.0  # the octaves that looks have called for
    look_gap: float = _FIRST_GAP
    since_look: float = 0.0


class Steering:
    """One camera's choice of base."""

    def __init__(self, eta: float, tunings: list[Tuning], course: Course | None = None) -> None:
        self._eta, self._tunings = eta, tunings
        self.course = course or Course(doubt=tunings[0].doubt)

    @property
    def tuning(self) -> Tuning:
        return self._tunings[self.course.tuning]

    @property
    def params(self) -> VideoParams:
        return self.tuning.finer(self.course.octaves)

    @property
    def can_go_finer(self) -> bool:
        return self.course.octaves < self.tuning.headroom

    @property
    def wants_look(self) -> bool:
        return self.course.since_look >= self.course.look_gap and self.can_go_finer

    def see(self, sight: Sight) -> None:
        course = self.course
        if sight.motion.tick and not sight.motion.still:
            self._see_light(sight.contrast)
        if sight.counts:
            course.memory = min(course.memory + 1, _MEMORY)
            course.doubt += (min(sight.doubt, 2.0) - course.doubt) / course.memory
            course.distrust = max(0.0, course.distrust - 1 / _FORGIVENESS)
            course.since_look += min(_LEAST_PACE + sight.doubt, _MOST_PACE)
            course.dwelt += 1
            self._steer()
            suited = not course.octaves and self._distance(self.tuning) <= _LIKE
            course.misfit = max(0, min(course.misfit + (-1 if suited else 1), 10 * _MEMORY))

    def look_taken(self) -> None:
        course = self.course
        course.since_look, course.look_gap = 0.0, min(4 * course.look_gap, _WIDEST_GAP)

    def weigh(self, *, flipped: bool, doubt: float) -> None:
        """Take a look or an audit of a frame under the present base. `doubt` is that of the lossy views compared."""
        course, expected = self.course, min(self._eta + _LOOK_FLIPS * doubt, 0.45)
        ratio = (_ODDS_RATIO if flipped else 1.0) / (1 + expected * (_ODDS_RATIO - 1))
        course.suspicion = max(0.0, course.suspicion + math.log(ratio))
        if flipped:
            course.look_gap = _FIRST_GAP
        if course.suspicion >= _SURPRISE:
            course.suspicion, course.distrust = _SURPRISE / 2, min(math.ceil(course.distrust) + 1, self.tuning.headroom)
            self._steer()

    def adopt(self, tuning: Tuning) -> None:
        """Follow a new tuning. It replaces those of like scenes."""
        others = [each for each in self._tunings if each.contrast and self._apart(each, tuning) > _LIKE]
        self._tunings = [tuning, *others[: _MOST_TUNINGS - 1]]
        self.course = Course(contrast=self.course.contrast, doubt=tuning.doubt, memory=_MEMORY, look_gap=_WIDEST_GAP)

    def pack(self) -> list[Any]:
        return [[each.pack() for each in self._tunings], asdict(self.course)]

    @classmethod
    def unpack(cls, eta: float, packed: list[Any]) -> "Steering":
        return cls(eta, list(map(Tuning.unpack, packed[0])), Course(**packed[1]))

    def _see_light(self, contrast: float) -> None:
        course = self.course
        if _octaves_apart(contrast, course.contrast) > math.log2(_NEW_LIGHT):
            course.contrast, course.memory, course.dwelt = contrast, _FIRST_MEMORY, _DWELL
            course.look_gap, course.distrust = _FIRST_GAP, max(0.0, course.distrust - 1)
        course.contrast = course.contrast or contrast

    def _steer(self) -> None:
        course = self.course
        before = course.tuning, course.octaves
        if course.dwelt >= _DWELL:
            nearest = min(self._tunings, key=self._distance)
            if self._distance(nearest) + 1 < self._distance(self.tuning):
                course.tuning, course.octaves = self._tunings.index(nearest), 0
            course.octaves = min(course.octaves, self._octaves(1.4 * course.doubt))
        # In a new scene the mean still leans to the last one's, so a steep rise is followed further than it has come.
        steep = course.memory < _DWELL and course.doubt > 4 * self._felt(self.tuning.doubt)
        course.octaves = max(course.octaves, self._octaves(course.doubt * (2 if steep else 1)))
        if (course.tuning, course.octaves) != before:
            course.dwelt = 0

    def _octaves(self, doubt: float) -> int:
        """Flips go with doubt times the quantiser's step."""
        for_doubt = round(math.log2(self._felt(doubt) / self._felt(1.15 * self.tuning.doubt)))
        dim = 0 < _NEW_LIGHT * self.course.contrast < (self.tuning.contrast or self.tuning.params.contrast)
        return min(max(for_doubt, 0) + _UNTRIED_DIMNESS * dim + math.ceil(self.course.distrust), self.tuning.headroom)

    def _felt(self, doubt: float) -> float:
        """Doubt that is too little to flip η of the frames makes no difference."""
        return max(doubt, _DOUBT_PER_FLIP * self._eta)

    def _distance(self, tuning: Tuning) -> float:
        return self._apart(tuning, self.course)

    def _apart(self, one: Tuning, other: Tuning | Course) -> float:
        in_doubt = _octaves_apart(self._felt(one.doubt), self._felt(other.doubt))
        return in_doubt + _octaves_apart(one.contrast, other.contrast)


def _octaves_apart(one: float, other: float) -> float:
    """0 if either is not known."""
    return abs(math.log2(one / other)) if one and other else 0.0
