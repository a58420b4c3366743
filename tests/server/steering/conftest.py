from dataclasses import replace

import pytest

from edgepacb.codecs.video import VideoParams
from edgepacb.frames import FrameSpec
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.video import video_policy
from edgepacb_server.calibration.cold_start import first_bundle
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.tasks.options import TaskOptions
from tests import camera


@pytest.fixture(scope="session")
def cold():
    spec = FrameSpec.of(camera.scene(None))
    model = load_model(camera.watchman, ModelOptions(), sample=spec)
    predictor = Predictor.of(model, spec, camera.clip(40, seed=0), TaskOptions(min_score=0.5))
    return first_bundle(predictor, Goal(0.02, video=True, codec="h264"))


@pytest.fixture(scope="session")
def coarse(cold):
    """As if calibrated on sure visitors, to a base that is three octaves from the cautious one."""
    policy = video_policy(cold.policy.spec, "h264", VideoParams("420", 40, 150.0), (0.0,))
    return replace(cold, policy=policy, certificate=replace(cold.certificate, frames=700, mean_code_length=0.01))


@pytest.fixture(autouse=True)
def short_recordings(monkeypatch):
    monkeypatch.setattr("edgepacb_server.steering.recording.ENOUGH", 50)
    monkeypatch.setattr("edgepacb_server.steering.recording._PATIENCE", 30)
