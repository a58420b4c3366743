import math

import pytest
from scipy.stats import binom

from edgepacb_server.calibration import Goal, frames_to_gather
from edgepacb_server.calibration.binomial import allowed_flips, frames_needed


@pytest.mark.parametrize(("eta", "delta"), [(0.01, 0.05), (0.05, 0.05), (0.3, 0.2), (0.002, 1e-4)])
def test_the_allowed_count_is_the_largest_that_a_rate_of_eta_rarely_gives(eta, delta):
    for frames in (0, 1, 58, 59, 299, 450, 3750, 100_000):
        allowed = allowed_flips(frames, eta, delta)
        assert binom.cdf(allowed, frames, eta) <= delta < binom.cdf(allowed + 1, frames, eta)
    assert frames_needed(eta, delta) == math.ceil(math.log(delta) / math.log1p(-eta))
    needed = frames_needed(eta, delta, flips=5)
    assert (allowed_flips(needed - 1, eta, delta), allowed_flips(needed, eta, delta)) == (4, 5)


def test_a_rare_protected_class_sets_how_many_frames_to_gather():
    goal = Goal(0.01, protect={1: 0.05})
    assert frames_to_gather(goal, {1: 0.5}) == frames_to_gather(Goal(0.01), {}) > 3 * frames_needed(0.01, 0.05)
    assert frames_to_gather(goal, {1: 0.01}) > 150 * frames_needed(0.05, 0.05)
