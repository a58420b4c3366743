"""The price of η, and the plans among which the cheapest is taken."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb_server import CertificationError, calibrate, evaluate, prices
from edgepacb_server.calibration import Goal
from edgepacb_server.calibration.preparing import prepare
from edgepacb_server.calibration.pricing import price_list
from edgepacb_server.calibration.split import split
from tests import camera, toy
from tests.live import serving

FRAMES = toy.frames(400, seed=0)
LUMA = np.array([0.299, 0.587, 0.114])


def luma(frames):
    return frames @ LUMA - 128


def tinted(count, seed):
    """Faint grey patterns under loud coloured noise, on which a code for the least σ² spends most of its bytes."""
    random = np.random.default_rng(seed)
    noise = random.normal(0, 25, (count, 24, 24, 3))
    grey = random.normal(128, 12, (count, 6, 6, 1)).repeat(4, axis=1).repeat(4, axis=2)
    return (grey + noise - (noise @ LUMA)[..., np.newaxis]).clip(0, 255).astype(np.uint8)


def test_the_forecast_is_near_what_calibration_gives_and_says_what_is_lacking():
    found = prices(toy.lead, FRAMES, tolerance=2, round_cost=0)
    assert [(each.eta, each.more_needed) for each in found] == [
        (0.005, 796),
        (0.01, 198),
        (0.02, 0),
        (0.05, 0),
        (0.1, 0),
    ]
    assert [each.code_length for each in found] == sorted((each.code_length for each in found), reverse=True)
    assert all(each.billed > each.code_length + 200 * each.rounds for each in found)
    certificate = calibrate(toy.lead, FRAMES, tolerance=2, round_cost=0, eta=0.1).certificate
    assert found[-1].code_length == pytest.approx(certificate.mean_code_length, rel=0.25)


def test_no_frame_that_a_priced_eta_tests_has_a_say():
    whole, goal, *_ = prepare(toy.model, FRAMES[:160], Goal(0.1, max_rounds=2, codec="embedded"))
    found = price_list(whole, goal, dependent=False)
    tested = [split(whole, replace(goal, eta=each.eta)).tested.positions for each in found if not each.more_needed]
    changed = FRAMES[:160].copy()
    changed[np.concatenate(tested)] //= 2
    assert len(tested) == 2
    assert price_list(prepare(toy.model, changed, goal).whole, goal, dependent=False) == found


def test_a_protected_class_has_its_price():
    plain, strict = (prices(toy.model, FRAMES, max_rounds=1, protect=each)[-1] for each in ({}, {1: 0.025}))
    assert strict.code_length > plain.code_length


def test_too_few_frames_get_no_forecast():
    with pytest.raises(CertificationError, match="70 leave too few"):
        prices(toy.model, FRAMES[:70])


def test_a_video_has_prices_too():
    found = prices(camera.brightest, camera.lit(camera.visit(90, 60), 1), video=True, tolerance=1.0, codec="h264")
    assert found[0].code_length > found[-1].code_length > 0
    assert (found[0].more_needed, found[-1].more_needed) == (538, 0)


def test_the_command_prints_the_table_and_the_report_has_the_same(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("frames.npy", FRAMES[:100])
    command = ["calibrate", "tests.toy:model", "frames.npy", "--max-rounds", "1"]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["prices"]
    assert main([*command, "-o", "b"]) == 2
    printed = capsys.readouterr()
    assert "nothing was written" in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["frames.npy"]
    assert main([*command, "--eta", "0.1", "-o", "b", "--report", "r.html"]) == 0
    for line, price in zip(printed.out.splitlines()[1:6], found, strict=True):
        eta, length, billed, *_ = line.split()
        assert (float(length), int(billed)) == pytest.approx((price["code_length"], price["billed"]), abs=0.5)
        assert f"<td>{eta}</td><td>{length}</td><td>{billed}</td>" in (tmp_path / "r.html").read_text()


def test_a_standard_codec_is_taken_where_it_wins_and_is_served(tmp_path):
    options = {"distance": "cosine", "tolerance": 0.03, "eta": 0.1}
    free, embedded = (calibrate(luma, tinted(100, 0), codec=each, **options) for each in (None, "embedded"))
    assert "fixed quality" in free.describe_policy()
    assert free.certificate.mean_code_length < 0.7 * embedded.certificate.mean_code_length
    free.save(tmp_path / "b")
    expected = evaluate(free, stream := tinted(20, 1))
    with serving(tmp_path / "b") as live, Agent(live.url, arrays=True) as agent:
        assert np.array_equal([each.answer for each in agent.stream(stream)], expected.answers)


def test_one_round_ends_at_a_number_of_bytes_where_that_wins():
    """At the σ² that a faint frame needs, a loud one takes far more bytes than keep its direction."""
    random = np.random.default_rng(0)
    frames = np.rint(128 + random.normal(size=(100, 8, 8)) * random.uniform(2, 40, (100, 1, 1))).astype(np.uint8)
    bundle = calibrate(lambda batch: batch - 128.0, frames, eta=0.1, max_rounds=1, distance="cosine", tolerance=0.1)
    assert 0 < bundle.policy.hard_cap < 30
