"""Audits, the drift alarm, and live calibration."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from edgepacb import Agent
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Answer
from edgepacb.protocol.sensor import SensorEnd
from edgepacb_server import Bundle, calibrate
from edgepacb_server.serving.guarantee import alarm, attempts, drift
from edgepacb_server.serving.guarantee.drift import DriftTest
from edgepacb_server.serving.guarantee.state import GuaranteeState
from edgepacb_server.serving.sessions.session import Identity, PendingAudit
from tests import toy
from tests.live import Peer, rows, serving
from tests.processes import eventually

ETA = 0.02
SHIFTED = toy.frames(1000, seed=8, fragile=10 * ETA)  # so five times η flips
AUDIT_ALL = ("--audit-rate", 1)


def audits_until_alarm(detector, flips):
    for count, flipped in enumerate(flips, 1):
        detector.observe(flipped)
        if detector.alarms(1):
            return count
    return None


def flips_within(eta, results, frames):
    flips = np.count_nonzero([result.label for result in results] != toy.model(frames).argmax(axis=1))
    return binomtest(flips, len(frames), eta, alternative="greater").pvalue > 0.001


def audits_until_level(level, eta, flips):
    """The slow twin: the mean over the bets of the best likelihood ratio from any start, against `level`."""
    rates = np.array([[odds * eta / (1 - eta + odds * eta)] for odds in (1.5, 3, 8)])
    logs = np.cumsum(np.log(np.where(flips, rates / eta, (1 - rates) / (1 - eta))), axis=1)
    lowest_before = np.minimum.accumulate(np.pad(logs, ((0, 0), (1, 0))), axis=1)[:, :-1]
    reached = np.flatnonzero(np.exp(logs - lowest_before).mean(axis=0) >= level)
    return reached[0] + 1 if reached.size else None


def test_false_alarms_stay_within_the_stated_rate(monkeypatch):
    """The bound is too loose for a count to show a wrong level, so each alarm is also held to the proof's level."""
    monkeypatch.setattr(drift, "FALSE_ALARM_AUDITS", 200)  # low enough for false alarms to show
    runs = np.random.default_rng(9).random((2000, 100)) < 0.05
    delays = [audits_until_alarm(DriftTest(0.05), run.tolist()) for run in runs]
    assert delays == [audits_until_level(200, 0.05, run) for run in runs]
    alarms = sum(delay is not None for delay in delays)
    assert alarms > 0
    assert binomtest(alarms, len(runs), 100 / 200, alternative="greater").pvalue > 0.001


@pytest.mark.parametrize("protect", [{}, {0: 0.5, 1: 0.5}])
def test_the_alarm_comes_at_100000_for_each_constraint(toy_bundle, protect):
    """The flips here are originals that could not be had, which count overall and for no class."""
    bundle = Bundle.load(toy_bundle)
    bundle = replace(bundle, goal=replace(bundle.goal, protect=protect))
    state, flips = GuaranteeState(alarm.new_detectors(bundle)), np.random.default_rng(18).random(2000) < 3 * ETA
    for seq, flipped in enumerate(flips):
        audit = PendingAudit(
            Identity("s", bytes(8), seq), Answer(0), original=None if flipped else Answer(0), flipped=flipped
        )
        if alarm.observe(state, bundle, audit):
            break
    assert state.alarmed
    assert state.detectors[0].audits == audits_until_level(100_000 * (1 + len(protect)), ETA, flips)
    assert not any(test.flips for test in state.detectors[1:])


def test_a_long_quiet_time_does_not_slow_the_alarm():
    rested, flips = DriftTest(0.01), (np.random.default_rng(10).random(5000) < 0.05).tolist()
    assert audits_until_alarm(rested, [False] * 50_000) is None
    assert audits_until_alarm(rested, flips) == audits_until_alarm(DriftTest(0.01), flips) < 1000


def test_the_alarm_marks_results_uncertified_and_survives_a_restart(toy_bundle, tmp_path):
    arguments = (toy_bundle, "--results", tmp_path / "r.db", *AUDIT_ALL)
    with serving(*arguments) as live, Agent(live.url) as agent:
        assert all(result.certified for result in agent.stream(toy.frames(1000, seed=11)))
        marks = [result.certified for result in agent.stream(SHIFTED)]
        assert (marks[0], marks[-1], live.status()["trouble"]) == (True, False, "")
    with serving(*arguments) as live, Agent(live.url) as agent:
        assert not agent.classify(SHIFTED[0]).certified
        assert live.status()["constraints"][0]["audits"] == 2001
        with serving(*arguments) as second:  # it cannot have the state, but must heed it
            assert second.status()["phase"] == "uncertified"
    with serving(*arguments, "--on-drift", "exact") as live, Agent(live.url) as agent:
        result = agent.classify(SHIFTED[0])
        assert (result.sigma2, result.certified, live.status()["phase"]) == (0, True, "exact")
    assert [row["certified"] for row in rows(tmp_path / "r.db", "SELECT * FROM results")[-2:]] == [0, 1]


def test_a_protected_class_has_its_own_alarm(tmp_path):
    calibrate(toy.model, toy.frames(1500, seed=12), eta=0.3, protect={0: ETA}).save(path := tmp_path / "b")
    with serving(path, *AUDIT_ALL) as live, Agent(live.url) as agent:
        assert not list(agent.stream(np.tile(SHIFTED, (2, 1, 1))))[-1].certified
        overall, protected = live.status()["constraints"]
    assert overall["flips"] < 0.3 * overall["audits"]
    assert 0 < protected["audits"] < overall["audits"]


def test_recalibration_keeps_every_constraint_spends_less_delta_and_survives_restarts(tmp_path):
    calibrate(toy.model, toy.frames(1500, seed=12), eta=ETA, protect={1: 0.05}).save(path := tmp_path / "b")
    arguments = (path, "--on-drift", "recalibrate", "--state", tmp_path / "state", *AUDIT_ALL)
    with serving(*arguments) as live, Agent(live.url) as agent:
        batches = iter(toy.frames(3000, seed=16, fragile=10 * ETA).reshape(30, 100, 8, 8))
        while not (gathered := live.status()["gathered"]):
            list(agent.stream(next(batches)))
    with serving(*arguments) as live, Agent(live.url) as agent:
        assert (live.status()["phase"], live.status()["gathered"]) == ("gathering", gathered)
        list(agent.stream(toy.frames(live.status()["needed"], seed=13, fragile=10 * ETA)))
        eventually(lambda: live.status()["phase"] == "certified")
    with serving(*arguments) as live, Agent(live.url) as agent:
        results = list(agent.stream(SHIFTED))
    assert all(result.certified for result in results)
    assert flips_within(ETA, results, SHIFTED)
    (successor,) = map(Bundle.load, (tmp_path / "state").glob("*.bundle"))
    assert (successor.goal.protect, successor.certificate.delta) == ({1: 0.05}, 0.05 / 2)


def test_a_cold_start_is_exact_until_it_can_certify(tmp_path):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8")
    with serving(*model, "--cold-start", "--eta", ETA, "--state", tmp_path / "s") as live, Agent(live.url) as agent:
        before = list(agent.stream(toy.frames(eventually(lambda: live.status()["needed"]), seed=14)))
        eventually(lambda: live.status()["phase"] == "certified")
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


@pytest.mark.parametrize("keyed", [False, True])
def test_a_retry_meets_the_same_audits_which_count_once(toy_bundle, keyring, tmp_path, keyed):
    """Without keys that holds across a restart; with them, across replicas too."""
    key_flags = ("--key", keyring / "server.key", "--allow", keyring / "allowed") if keyed else ()
    keys = {"key": keyring / "sensor.key", "server_key": keyring / "server.pub"} if keyed else {}
    audited = []
    for replica in (0, keyed):
        state = ("--state", tmp_path / f"state-{replica:d}")
        with serving(toy_bundle, "--audit-rate", 0.5, *key_flags, *state) as live, Peer(live.url, **keys) as peer:
            audited.append(audited_seqs(peer, SHIFTED[:60]))
            assert live.status()["constraints"][0]["audits"] == len(audited[0])
    assert audited[0] == audited[1]
    assert 10 < len(audited[0]) < 50


def audited_seqs(peer, frames):
    sensor, seqs = SensorEnd(bytes(8), "s"), []
    sensor.receive(peer.ask(sensor.hello))
    for seq, frame in enumerate(frames):
        sensor.open(seq, frame, 0.0, None)
    while sensor.open_frames:
        while sensor.has_outgoing:
            peer.send(sensor.outgoing())
        sensor.receive(message := peer.receive())
        seqs += message.seqs if isinstance(message, m.Release) else []
    return seqs
