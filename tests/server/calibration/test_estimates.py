"""Dependent frames get an estimate, and nothing that shows it claims more."""

import json

import numpy as np
import pytest

from edgepacb.cli import main
from edgepacb_server import Bundle, calibrate
from edgepacb_server.bounds.ledger import audit_share
from edgepacb_server.calibration.sample import frame_rate
from tests import camera, toy
from tests.server.calibration.test_groups import BURSTS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("estimate")
    frames = np.random.default_rng(0).permutation(BURSTS)
    np.savez(folder / "bursts.npz", x=frames, y=toy.model(frames).argmax(axis=1))
    options = {"eta": 0.1, "protect": {1: 0.2}, "report": folder / "page.html"}
    calibrate("tests.toy:model", folder / "bursts.npz", **options).save(folder / "b")
    return folder


def test_the_summary_gives_the_estimate_the_promise_and_its_cost(folder):
    certificate = Bundle.load(folder / "b").certificate
    assert (certificate.estimate, certificate.bound, certificate.error_rate) == (True, 1, None)
    assert certificate.mean_audit_length == audit_share(0.1, 0.05, certificate.slack) * certificate.mean_exact_length
    summary = certificate.summary()
    heads = [line.partition(":")[0] for line in summary.splitlines()]
    assert heads == [
        "Estimate, not a certificate",
        "Estimate for 1",
        "Estimate for 0",
        "Enforced",
        "Cost",
        "Bytes",
        "Billed",
        "Warning",
    ]
    assert f"B = {certificate.slack:,}" in summary
    assert "--group" in summary


def test_the_report_claims_no_more(folder):
    page = (folder / "page.html").read_text()
    assert "<h1>Estimate" in page
    assert not [claim for claim in ("% confidence", "ertified", "at most 20%", "drawn independently") if claim in page]


def test_json_claims_no_more(folder, capsys):
    main(["calibrate", "tests.toy:model", str(folder / "bursts.npz"), "--eta=0.1", "-o", str(folder / "c"), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert (printed["estimate"], printed["bound"]) == (True, 1)
    assert printed["slack"] == Bundle.load(folder / "c").default_slack


def test_evaluate_does_not_judge_chance_against_an_estimate(folder, capsys):
    np.save(folder / "shifted.npy", toy.frames(100, seed=0, fragile=1))
    main(["evaluate", str(folder / "b"), str(folder / "shifted.npy")])
    printed = capsys.readouterr().out
    assert int(printed.split()[0]) > 30
    assert ("beyond chance" in printed, "no ledger" in printed) == (False, True)


def test_the_slack_is_also_told_in_time_and_as_a_rate_for_a_day(tmp_path):
    camera.save(tmp_path / "clip.mkv", camera.clip(40, seed=1))
    found = calibrate(camera.detector, tmp_path / "clip.mkv", eta=0.1, min_score=0.5, video=True, codec="h264")
    slack, summary = found.default_slack, found.certificate.summary()
    assert f"At 10 frames a second, as here, B is {slack / 600:.0f} minutes" in summary
    daily = float(summary.partition("a day's flips are at most ")[2].partition("%")[0])
    assert 0 <= daily - (10 + 100 * slack / 864_000) < 0.1


@pytest.mark.parametrize(
    ("times", "rate"),
    [([0, 0.5, 1, 9000, 9000.5], 2), ([120, 60, 0], 0.0167), ([None] * 3, 0), ([5, 5, 5], 0), ([0, 1e-4, 2e-4], 0)],
)
def test_the_rate_is_that_of_the_usual_gap(times, rate):
    assert frame_rate(times) == rate
