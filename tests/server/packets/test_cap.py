"""`--max-bytes`."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from edgepacb import EdgepacbError, Encoder
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb_server import Bundle, CertificationError, calibrate, evaluate
from tests import toy

SAMPLE, STREAM = toy.frames(600, seed=1), toy.frames(1000, seed=2)


def test_the_cap_that_a_refusal_names_certifies_and_no_packet_exceeds_it(tmp_path):
    with pytest.raises(CertificationError, match=r"--max-bytes \d+ would do") as refusal:
        calibrate(toy.model, SAMPLE, eta=0.05, max_bytes=4)
    cap = int(re.search(r"--max-bytes (\d+)", str(refusal.value))[1])
    calibrate(toy.model, SAMPLE, eta=0.05, max_bytes=cap).save(tmp_path / "bundle")
    bundle = Bundle.load(tmp_path / "bundle")
    bundle.export(tmp_path / "policy")
    noise = np.random.default_rng(0).integers(256, size=(50, 8, 8), dtype=np.uint8)
    packets = list(map(Encoder(tmp_path / "policy").encode, [*STREAM, *noise]))
    expected = evaluate(bundle, STREAM)
    assert max(map(len, packets)) == cap == bundle.goal.max_bytes < 40
    assert [bundle.answer(packet).label for packet in packets[:1000]] == expected.answers
    assert binomtest(expected.flips, 1000, 0.05, "greater").pvalue > 0.001


def last_bit(frames):
    lead = frames[:, 0].view(np.int32) % 2 - 0.5
    return np.stack([lead, -lead], axis=1)


def test_a_model_that_needs_exact_frames_is_told_that_no_cap_would_do():
    frames = np.random.default_rng(0).normal(size=(62, 16)).astype(np.float32)
    with pytest.raises(CertificationError, match="nor under any other cap"):
        calibrate(last_bit, frames, eta=0.05, max_bytes=20)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("target", [0.0, 1e-6, 100.0])
def test_no_frame_exceeds_a_hard_cap_and_its_noise_is_stated(dtype, target):
    frames = (np.random.default_rng(0).normal(size=(3, 32, 2)) * [[[0]], [[3]], [[9e3]]]).astype(int).astype(dtype)
    policy = Policy(FrameSpec((32, 2), dtype, "window"), "embedded", (target,), current_version("embedded"))
    for cap in (1, 2, 5, 40):
        for frame in frames:
            [piece] = replace(policy, caps=(cap,)).pieces(frame)
            error = policy.codec.decoder().feed(piece.payload, piece.exact).astype(float) - frame
            assert len(piece.payload) <= cap
            assert piece.sigma2 == pytest.approx(np.mean(error**2), rel=1e-4)


@pytest.mark.parametrize("options", [{"max_bytes": 3}, {"max_bytes": 9.5}, {"codec": "jpeg"}, {"max_rounds": 2}])
def test_a_cap_that_cannot_hold_is_refused(options):
    with pytest.raises(EdgepacbError, match="--max-bytes"):
        calibrate(toy.model, SAMPLE, eta=0.05, **{"max_bytes": 20, **options})
