"""Live calibration attempts: what each may spend, how many frames it takes, and what comes of it."""

from dataclasses import replace
from typing import NamedTuple

from edgepacb.frames import Frame
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration import certify, frames_to_gather
from edgepacb_server.calibration.dependence import sign_of_dependence
from edgepacb_server.calibration.vacuity import has_one_answer
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset

MAX_SAMPLE_FRAMES = 1_000_000
MAX_SAMPLE_BYTES = 16 << 30


def goal_of_attempt(goal: Goal, attempt: int) -> Goal:
    """The same constraints at δ/(k(k+1)). These sum to δ, so all live certificates hold together at δ."""
    return replace(goal, delta=goal.delta / (attempt * (attempt + 1)))


def frames_of_attempt(base: Bundle, attempt: int, shares: list[float]) -> int:
    """Fixed from what was known before the attempt's first frame."""
    by_column = dict(zip(sorted(base.goal.protect), shares, strict=True))
    wanted = frames_to_gather(goal_of_attempt(base.goal, attempt), by_column)
    return min(wanted, MAX_SAMPLE_FRAMES, MAX_SAMPLE_BYTES // base.policy.spec.nbytes)


def expected_shares(base: Bundle) -> list[float]:
    """Of each protected class: as calibration saw it, or an even share where there was none."""
    if base.certificate is None:
        return [1 / max(len(base.predictor.labels), 2)] * len(base.goal.protect)
    protected = sorted(base.certificate.protected, key=lambda each: each.column)
    return [max(each.frames, 1) / base.certificate.frames for each in protected if each.column in base.goal.protect]


class AttemptResult(NamedTuple):
    """What one live calibration gave."""

    outcome: Bundle | str  # or why there is none
    shares: list[float]  # of each protected class
    too_alike: bool = False


def attempt(base: Bundle, number: int, sensors: Frame, frames: Frame, *, may_widen: bool) -> AttemptResult:
    """Certify on the frames, unless they look dependent and a wider gap between them could still help."""
    predictor, goal = base.predictor, goal_of_attempt(base.goal, number)
    whole = Subset.whole(predictor, frames)
    # A class that is absent counts as half a frame, so that the next sample is larger.
    shares = [max(int(whole.members(column).sum()), 0.5) / len(frames) for column in sorted(goal.protect)]
    sign = _sign_of_dependence(whole, sensors)
    if sign and may_widen:
        return AttemptResult(f"{sign}, and the proof needs independent frames", shares, too_alike=True)
    warnings = [f"{sign}. The proof needs independent frames, so the bound may be too low."] if sign else []
    try:
        return AttemptResult(certify(predictor, frames, goal, dependence=warnings), shares)
    except CertificationError as error:
        return AttemptResult(str(error), shares)


def _sign_of_dependence(whole: Subset, sensors: Frame) -> str:
    """The frames of one still scene are all equally alike, so neighbours do not stand out; their one answer does."""
    if has_one_answer(whole):
        return "all the frames have the same answer, as those of one scene would"
    return sign_of_dependence(whole, sensors)
