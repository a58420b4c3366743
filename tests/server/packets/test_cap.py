"""`--max-bytes`."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from edgepacb import EdgepacbError, Encoder
from edgepacb.cli import main
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb_server import Bundle, CertificationError, calibrate, evaluate
from tests import toy

SAMPLE, STREAM = toy.frames(600, seed=1), toy.frames(1000, seed=2)


def test_the_cap_that_a_refusal_names_is_the_least_and_looser_ones_cost_no_more(tmp_path, capsys):
    with pytest.raises(CertificationError, match=r"--max-bytes \d+ would do") as refusal:
        calibrate(toy.model, SAMPLE, eta=0.05, max_bytes=4)
    cap = int(re.search(r"--max-bytes (\d+)", str(refusal.value))[1])
    np.save(tmp_path / "sample.npy", SAMPLE)
    command = ["calibrate", "tests.toy:model", str(tmp_path / "sample.npy"), "--eta", "0.05", "--json"]
    assert main([*command, "--max-bytes", f"222,{cap - 1},{cap}", "-o", str(tmp_path / "bundle")]) == 0
    stated = json.loads(capsys.readouterr().out)["packet_caps"]
    assert [(each["max_bytes"], each["packet_bytes"], each["certified"]) for each in stated] == [
        (cap - 1, cap - 1, False),
        (cap, cap, True),
        (222, cap, True),
    ]
    bundle = Bundle.load(tmp_path / "bundle")
    assert f"Cap of {cap - 1} bytes: cannot keep η" in bundle.certificate.summary()
    bundle.export(tmp_path / "policy")
    encoder, expected = Encoder(tmp_path / "policy"), evaluate(bundle, STREAM)
    noise = np.random.default_rng(0).integers(256, size=(50, 8, 8), dtype=np.uint8)
    packets = list(map(encoder.encode, [*STREAM, *noise, 0 * STREAM[0]]))
    assert set(map(len, packets)) == {cap}
    assert [bundle.answer(packet).label for packet in packets[:1000]] == expected.answers
    assert binomtest(expected.flips, 1000, 0.05, "greater").pvalue > 0.001
    under = [encoder.encode(STREAM[0], max_bytes=each) for each in (cap - 1, cap, 222)]
    assert [(len(each), bundle.answer(each).certified) for each in under] == [
        (cap - 1, False),
        (cap, True),
        (cap, True),
    ]


def test_a_cap_that_a_policy_cannot_meet_is_an_error(nets):
    encoder = Encoder(nets / "classify.policy")
    frame = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    packet = encoder.encode(frame)
    assert encoder.encode(frame, max_bytes=len(packet)) == packet
    for cap in (len(packet) - 1, 3, 0, 20.5):
        with pytest.raises(InputError, match=r"max.bytes"):
            encoder.encode(frame, max_bytes=cap)


def test_the_noise_of_a_fixed_length_is_estimated_closely():
    frames = np.cumsum(np.random.default_rng(0).normal(0, 30, (20, 500)), axis=1).astype(np.int16)
    policy = Policy(FrameSpec.of(frames[0]), "embedded", (1.0,), current_version("embedded"), length=60)
    for frame in frames:
        [piece] = policy.pieces(frame)
        error = policy.codec.decoder().feed(piece.payload, False).astype(float) - frame
        assert piece.sigma2 == pytest.approx(np.mean(error**2), rel=0.25)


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


@pytest.mark.parametrize(
    "options",
    [
        {"max_bytes": 3},
        {"max_bytes": 9.5},
        {"max_bytes": [51, 3]},
        {"max_bytes": []},
        {"codec": "jpeg"},
        {"max_rounds": 2},
    ],
)
def test_a_cap_that_cannot_hold_is_refused(options):
    with pytest.raises(EdgepacbError, match="--max-bytes"):
        calibrate(toy.model, SAMPLE, eta=0.05, **{"max_bytes": 20, **options})
