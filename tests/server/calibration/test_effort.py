import pytest

from edgepacb.frames import FrameSpec
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.tuning.effort import Effort
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models import ModelOptions, load_model
from tests import toy


def subset(model, frames):
    return Subset.whole(Predictor.of(load_model(model, ModelOptions()), FrameSpec.of(frames[0]), frames), frames)


@pytest.fixture(scope="module")
def large():
    return subset(toy.rough, toy.textures(150, seed=0))


def test_a_classifier_of_large_frames_is_surveyed_on_some_from_all_over(large):
    positions = Effort.of(large, Goal(0.05), {None: 0.033}).frames.positions
    assert len(set(positions)) == len(positions) < 80
    assert positions.max() > 140


@pytest.mark.parametrize("budgets", [{None: 0.01}, {None: 0.033, 0: 0.05}])
def test_nothing_is_spared_where_the_test_tolerates_few_flips(large, budgets):
    effort = Effort.of(large, Goal(0.05), budgets)
    assert (len(effort.frames), effort.start_at, effort.call_cost) == (150, 0, 0)


def test_nothing_is_spared_on_small_frames():
    effort = Effort.of(subset(toy.model, toy.frames(150, seed=0)), Goal(0.05), {None: 0.033})
    assert (len(effort.frames), effort.start_at, effort.call_cost) == (150, 0, 0)
