import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.errors import ModelError
from edgepacb_server.models import load_model
from edgepacb_server.tasks.options import TaskOptions
from tests import toy

FRAMES = toy.frames(60, seed=0)
SPEC = FrameSpec.of(FRAMES[0])


def classifier(function, **options):
    return Predictor.of(load_model(function), SPEC, FRAMES, TaskOptions(**options))


def with_dropout(frames):
    return toy.model(frames * (np.random.default_rng().random(frames.shape) > 0.2))


def with_batch_statistics(frames):
    scores = toy.model(frames)
    return scores - scores.mean(axis=0)


@pytest.mark.parametrize("function", [with_dropout, with_batch_statistics])
def test_an_unrepeatable_model_is_refused(function):
    with pytest.raises(ModelError, match=r"model\.eval"):
        classifier(function)


@pytest.mark.parametrize("squash", [lambda scores: scores, lambda scores: 1 / (1 + np.exp(-scores))])
def test_probes_tell_a_change_from_rounding(squash):
    gain = 1.0
    probed = classifier(lambda frames: squash(gain * toy.model(frames) + gain))
    gain = 1 + 1e-5
    probed.verify()
    gain = 1.05
    with pytest.raises(ModelError, match="changed since it was calibrated"):
        probed.verify()


def test_probes_can_be_made_up():
    probed = Predictor.of(load_model(toy.model), SPEC)
    assert probed.probes.dtype == np.uint8
    assert len(np.unique(probed.probe_scores[:, 0])) > 8


def test_classes_go_by_name_or_by_value():
    estimator = LogisticRegression().fit(FRAMES.reshape(60, -1) / 255, np.resize([10, 20, 30], 60))
    named = classifier(estimator, class_names=["smoke", "fire", "smoke"], threshold={"fire": 0.2})
    assert named.labels == (10, 20, 30)
    assert named.task.thresholds == {1: 0.2}
    assert named.classes.by_column({"30": 0.1, 10: 0.3}, "--protect") == {2: 0.1, 0: 0.3}
    for names, complaint in ((["fyre"], "no class; use 'smoke'"), (["smoke"], "10 or 30"), (["fire", 20], "twice")):
        with pytest.raises(UsageError, match=complaint):
            named.classes.by_column(dict.fromkeys(names, 0.1), "--protect")


def test_there_must_be_a_name_for_each_class():
    with pytest.raises(UsageError, match="3 names and the model 2 classes"):
        classifier(toy.model, class_names=["a", "b", "c"])
