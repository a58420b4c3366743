"""Voting and the slow encoder, from tuning through a real server and agent."""

import time
from dataclasses import replace

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.codecs.video import VideoParams, ffmpeg
from edgepacb.frames import FrameSpec
from edgepacb_server import calibrate, evaluate
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.bundle.video import finer_base, video_policy
from edgepacb_server.calibration.cold_start import first_bundle
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.tasks.options import TaskOptions
from tests import camera
from tests.live import serving

NO_AUDITS = ("--audit-rate", 0)
WALK = [camera.scene(3 * (at % 16)) for at in range(24)]


def twins(frames):
    """The square, and a rival for it that is two pixels to the right."""
    return [
        (np.vstack([boxes, np.add(boxes, (2, 0, 2, 0))]), np.append(scores, scores - 0.01), np.append(columns, columns))
        for boxes, scores, columns in camera.detector(frames)
    ]


def bundle_of(model, codec, params, **options):
    spec = FrameSpec.of(WALK[0])
    loaded = load_model(model, ModelOptions(), sample=spec)
    predictor = Predictor.of(loaded, spec, np.array(WALK), TaskOptions(min_score=0.5, **options))
    cold = first_bundle(predictor, Goal(0.1, video=True, codec=codec))
    policy = video_policy(predictor.spec, codec, params, (0.0,))
    return replace(cold, policy=policy, certificate=replace(cold.certificate, frames=700, policy_digest=policy.digest))


def streamed(bundle, folder, frames, flags=NO_AUDITS):
    bundle.save(folder / "video.bundle")
    with serving(folder / "video.bundle", *flags) as live, Agent(live.url) as agent:
        return [agent.submit(frame, captured_at=at / 10) for at, frame in enumerate(frames, 10**10)]


def lefts(answers):
    return np.array([boxes[0].box[0] for boxes in answers])


def test_only_lossy_frames_vote_and_only_under_a_bundle_that_was_made_so(tmp_path):
    bundle = bundle_of(twins, "h264", VideoParams("444", 10, 0.0), nms_iou=0.45)
    voted = evaluate(bundle, WALK)
    own = lefts(voted.original_answers)
    assert own.tolist() == [3 * (at % 16) for at in range(24)]
    assert lefts(voted.answers) - own == pytest.approx(0.94, abs=0.1)
    assert [each.result().detections for each in streamed(bundle, tmp_path, WALK)] == voted.answers

    stored = {name: value for name, value in bundle.stop.pack().items() if name != "vote"}
    assert (lefts(evaluate(replace(bundle, stop=StopRule.unpack(stored)), WALK).answers) == own).all()
    exact = replace(bundle, stop=replace(bundle.stop, tau=np.inf))
    assert evaluate(exact, WALK).answers == voted.original_answers


def test_a_sensor_that_is_too_slow_changes_to_the_quick_encoder_and_loses_nothing(tmp_path, monkeypatch):
    written, start, write = [], ffmpeg.PacketWriter.__init__, ffmpeg.PacketWriter.write

    def starting(self, *settings):
        start(self, *settings)
        self.slow = settings[-1].slow

    def writing(self, planes):
        written.append(self.slow)
        time.sleep(0.1 * self.slow)
        return write(self, planes)

    monkeypatch.setattr(ffmpeg.PacketWriter, "__init__", starting)
    monkeypatch.setattr(ffmpeg.PacketWriter, "write", writing)
    monkeypatch.setattr("edgepacb.sensor.pace._MOST_BEHIND", 0.2)
    futures = streamed(
        bundle_of(camera.detector, "vp9", VideoParams("444", 20, 0.0, contrast=5.0, slow=True)), tmp_path, WALK
    )
    assert written[0] and not any(written[4:])
    assert all(each.result().detections for each in futures)


def test_tuning_buys_no_bytes_against_flips_that_any_quality_has():
    frames = camera.clip(80, seed=1)
    tied = {frame.tobytes() for frame in frames[[30, 31, 32, 33, 70, 71]]}

    def fickle(batch):
        """Six originals have no box. That is within η, but more than a certificate would allow."""
        kept = [frame.astype(np.uint8).tobytes() not in tied for frame in batch]
        found = zip(camera.detector(batch), kept, strict=True)
        return [(boxes, scores * keep, columns) for (boxes, scores, columns), keep in found]

    bundle = calibrate(fickle, frames, eta=0.1, min_score=0.5, video=True, codec="vp9")
    params = VideoParams.unpack(bundle.policy.params)
    assert bundle.certificate.mean_rounds == 1 and 6 <= bundle.certificate.flips <= 8
    assert params.quality > 30 and params.slow and bundle.stop.vote


def test_tuning_keeps_three_steps_in_hand():
    frames = np.array(camera.lit(camera.visit(90, 60), 1))
    bundle = calibrate(camera.brightest, frames, eta=0.1, tolerance=1.0, video=True, codec="h264")
    flips = [evaluate(replace(bundle, policy=finer_base(bundle.policy, -steps)), frames).flips for steps in (0, 3, 4)]
    assert max(flips[:2]) <= 6 < flips[2]
