"""What a nearly empty ledger sets off, and calibration on live frames."""

import numpy as np
import pytest
from scipy.stats import binomtest

from edgepacb import Agent
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.serving.guarantee import attempts
from tests import toy
from tests.live import rows, serving
from tests.processes import eventually

ETA = 0.02
SHIFTED = toy.frames(1000, seed=8, fragile=10 * ETA)  # so five times η flips
FRAGILE = toy.frames(30, seed=9, fragile=1.0)  # half of them flip, with confidence


def flips_within(eta, results, frames):
    flips = np.count_nonzero([result.label for result in results] != toy.model(frames).argmax(axis=1))
    return binomtest(flips, len(frames), eta, alternative="greater").pvalue > 0.001


def drift(agent, coins):
    """Audit every one of some fragile frames, which nearly empties any ledger."""
    coins += [0] * len(FRAGILE)
    list(agent.stream(FRAGILE))
    coins.clear()


def test_by_default_drift_costs_bytes_and_only_exact_frames_stay_certified(toy_bundle, coins):
    with serving(toy_bundle) as live, Agent(live.url) as agent:
        assert all(result.certified and result.sigma2 for result in agent.stream(toy.frames(50, seed=11)))
        drift(agent, coins)
        assert [live.status()[key] for key in ("alarm", "phase", "guarantee", "trouble")] == [
            True,
            "exact",
            "ledger",
            "",
        ]
    with serving(toy_bundle) as live, Agent(live.url) as agent:
        live.server.accounts.by_holder["model:"].ledger.balance = 200
        coins += [0, 1 - 1e-12] * 25
        results = list(agent.stream(toy.frames(50, seed=11)))
        assert live.status()["alarm"]
    assert {(result.sigma2 == 0, result.certified) for result in results} == {(True, True), (False, False)}


def test_alert_spends_nothing_more_and_ends_the_promise_until_a_new_bundle(toy_bundle, coins, tmp_path, caplog):
    arguments, calm = (toy_bundle, "--on-drift", "alert", "--results", tmp_path / "r.db"), toy.frames(100, seed=11)
    with serving(*arguments) as live, Agent(live.url) as agent:
        drift(agent, coins)
    assert "its promise ends" in caplog.text
    with serving(*arguments) as live, Agent(live.url) as agent:
        coins += [0] * 100
        results = list(agent.stream(calm))
        assert [each.code_length for each in results] == list(evaluate(toy_bundle, calm).code_lengths)
        assert (len(coins), any(each.certified for each in results), live.status()["guarantee"]) == (100, False, "none")
        coins.clear()
        (bundle := calibrate(toy.model, calm, eta=0.1)).save(toy_bundle)
        eventually(lambda: live.status()["bundle"] == bundle.id)
        eventually(lambda: agent.classify(calm[0]).certified)
        assert [(each["level"], each["ended"]) for each in live.status()["ledgers"]] == [(0, False)]
    kinds = [row["guarantee"] for row in rows(tmp_path / "r.db", "SELECT guarantee FROM results ORDER BY rowid")]
    assert (kinds[0], kinds[len(FRAGILE)], kinds[-1]) == ("ledger", "none", "ledger")
    assert "certificate" not in kinds  # not even in the batch that ended the promise


def test_recalibration_keeps_every_constraint_spends_less_delta_and_survives_restarts(tmp_path, coins):
    calibrate(toy.model, toy.frames(400, seed=12), eta=0.05, protect={1: 0.1}).save(path := tmp_path / "b")
    arguments = (path, "--on-drift", "recalibrate", "--state", tmp_path / "state")
    with serving(*arguments) as live, Agent(live.url) as agent:
        drift(agent, coins)
        gathered = eventually(lambda: agent.classify(SHIFTED[0]) and live.status()["gathered"])
    with serving(*arguments) as live, Agent(live.url) as agent:
        assert (live.status()["phase"], live.status()["gathered"]) == ("gathering", gathered)
        list(agent.stream(toy.frames(live.status()["needed"], seed=13, fragile=10 * ETA)))
        eventually(lambda: live.status()["phase"] == "certified")
    with serving(*arguments) as live, Agent(live.url) as agent:
        results = list(agent.stream(SHIFTED))
    assert all(result.certified for result in results)
    assert flips_within(0.05, results, SHIFTED)
    (successor,) = map(Bundle.load, (tmp_path / "state").glob("*.bundle"))
    assert (successor.goal.protect, successor.certificate.delta) == ({1: 0.1}, 0.05 / 2)


def test_a_cold_start_is_exact_until_it_can_certify(tmp_path):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8")
    with serving(*model, "--eta", ETA, "--state", tmp_path / "s") as live, Agent(live.url) as agent:
        before = list(agent.stream(toy.frames(eventually(lambda: live.status()["needed"]), seed=14)))
        eventually(lambda: live.status()["phase"] == "certified")
        eventually(lambda: agent.classify(SHIFTED[1] // 3).sigma2)
        after = list(agent.stream(frames := toy.frames(2000, seed=15)))
    assert not any(result.sigma2 for result in before)
    assert np.mean([result.code_length for result in after]) < np.mean([result.code_length for result in before]) / 2
    assert flips_within(ETA, after, frames)


def test_a_failed_attempt_counts_and_the_next_takes_fresh_frames(tmp_path):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8", "--protect", "1=0.1", "--gather-gap", 0)
    only_left = np.tile(np.repeat(np.uint8([100, 20]), 4), (8, 1))
    with serving(*model, "--cold-start", "--eta", 0.1, "--state", tmp_path / "s") as live, Agent(live.url) as agent:
        first = eventually(lambda: live.status()["needed"])
        list(agent.stream([only_left] * first))
        eventually(lambda: live.status()["attempts"] == 2)
        assert (live.status()["phase"], live.status()["gathered"]) == ("gathering", 0)
        assert live.status()["needed"] > first


@pytest.mark.parametrize("scenes", [1, 12])
def test_a_cold_start_on_video_does_not_certify_and_widens_its_gap(tmp_path, caplog, scenes):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8")
    with serving(*model, "--cold-start", "--eta", 0.1, "--state", tmp_path / "s") as live, Agent(live.url) as agent:
        needed = eventually(lambda: live.status()["needed"])
        list(agent.stream(toy.frames(scenes, seed=17)[np.arange(needed) * scenes // needed]))
        eventually(lambda: live.status()["attempts"] == 2)
        for tenths in range(25):
            agent.classify(SHIFTED[tenths], captured_at=tenths / 10)
        assert (live.status()["phase"], live.status()["gathered"]) == ("gathering", 3)
    assert ("same answer" if scenes == 1 else "near-duplicates") in caplog.text


def test_a_live_sample_stops_at_its_limit(toy_bundle, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_SAMPLE_BYTES", 64 * 50)
    assert attempts.frames_of_attempt(Bundle.load(toy_bundle), 1, []) == 50


def test_with_a_fixed_gap_near_duplicates_only_warn(tmp_path):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8", "--gather-gap", 0)
    with serving(*model, "--cold-start", "--eta", 0.1, "--state", tmp_path / "s") as live, Agent(live.url) as agent:
        needed = eventually(lambda: live.status()["needed"])
        list(agent.stream(toy.frames(12, seed=17)[np.arange(needed) * 12 // needed]))
        assert "near-duplicates" in " ".join(eventually(lambda: live.status()["warnings"]))


def test_losing_the_gathered_frames_holds_no_label_back(tmp_path):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8")
    with serving(*model, "--cold-start", "--eta", ETA, "--state", tmp_path / "s") as live, Agent(live.url) as agent:
        list(agent.stream(SHIFTED[:10]))
        next((tmp_path / "s").glob("*.sample")).unlink()
        assert len(list(agent.stream(SHIFTED[10:15]))) == live.status()["gathered"] == 5


def test_gathering_thins_by_time(tmp_path):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8", "--gather-gap", 10)
    with serving(*model, "--cold-start", "--eta", ETA, "--state", tmp_path / "s") as live, Agent(live.url) as agent:
        for second in range(35):
            agent.classify(SHIFTED[second], captured_at=second)
        assert live.status()["gathered"] == 4
