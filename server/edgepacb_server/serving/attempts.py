"""Live calibration attempts: what each may spend, and how many frames it takes."""

from dataclasses import replace

import numpy as np

from edgepacb.frames import Frame
from edgepacb_server.bundle import Bundle
from edgepacb_server.calibration import frames_to_gather
from edgepacb_server.classifier import Classifier
from edgepacb_server.goal import Goal
from edgepacb_server.replay import batch_size

MAX_SAMPLE_FRAMES = 1_000_000
MAX_SAMPLE_BYTES = 16 << 30


def goal_of_attempt(goal: Goal, attempt: int) -> Goal:
    """The same constraints at δ/(k(k+1)). These sum to δ, so all live certificates hold together at δ."""
    return replace(goal, delta=goal.delta / (attempt * (attempt + 1)))


def frames_of_attempt(base: Bundle, attempt: int, shares: list[float]) -> int:
    """Fixed from what was known before the attempt's first frame."""
    wanted = frames_to_gather(
        goal_of_attempt(base.goal, attempt), dict(zip(sorted(base.goal.protect), shares, strict=True))
    )
    return min(wanted, MAX_SAMPLE_FRAMES, MAX_SAMPLE_BYTES // base.policy.spec.nbytes)


def expected_shares(base: Bundle) -> list[float]:
    """Of each protected class: as calibration saw it, or an even share where there was none."""
    if base.certificate is None:
        return [1 / len(base.classifier.labels)] * len(base.goal.protect)
    protected = sorted(base.certificate.protected, key=lambda each: each.column)
    return [max(each.frames, 1) / base.certificate.frames for each in protected]


def seen_shares(classifier: Classifier, goal: Goal, frames: Frame) -> list[float]:
    """Of each protected class in `frames`. One that is absent counts as half a frame, so the next sample is larger."""
    if not goal.protect:
        return []
    step = batch_size(classifier.spec)
    columns = np.concatenate([classifier.columns(np.array(frames[i : i + step])) for i in range(0, len(frames), step)])
    return [max(int(np.sum(columns == column)), 0.5) / len(frames) for column in sorted(goal.protect)]
