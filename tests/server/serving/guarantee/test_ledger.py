"""The ledger in a running server. Under a slack of 1, nearly every frame is audited, and under a huge one none."""

import shutil
import sqlite3
import urllib.request
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb.codecs.video import VideoParams
from edgepacb.errors import StorageError
from edgepacb.protocol import messages as m
from edgepacb.protocol.sensor import SensorEnd
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.serving.guarantee import accounts, ledger_auditor
from edgepacb_server.serving.results.store import ResultStore
from tests import camera, toy
from tests.live import Peer, rows, serving
from tests.processes import Serve, eventually

ETA = 0.02
FRAGILE = toy.frames(600, seed=50, fragile=1.0)  # half of them flip, with confidence
CALM = toy.frames(600, seed=51)


def flipped(labels, frames):
    return np.array(labels) != toy.model(frames).argmax(axis=1)


def ledger_of(live):
    (ledger,) = live.status()["ledgers"]
    return ledger


@pytest.fixture
def coins(monkeypatch):
    """The next coins, which a test appends. A coin of 0 always audits, and by default none does unless it must."""
    coins = []
    monkeypatch.setattr(ledger_auditor, "coin", lambda *_: coins.pop(0) if coins else 1 - 1e-12)
    return coins


@pytest.fixture
def flipper(toy_bundle):
    """A frame whose answer under the toy bundle is a flip."""
    return FRAGILE[:40][flipped(evaluate(toy_bundle, FRAGILE[:40]).labels, FRAGILE[:40])][0]


def send(url, frames, *, first_seq=0, version=2, hang_up=False):
    """The frames' receipts, on one stream. With `hang_up` the link is cut as soon as an exact frame is asked for."""
    sensor, receipts = SensorEnd(bytes(8), "s"), {}
    with Peer(url) as peer:
        sensor.receive(peer.ask(sensor.hello._replace(version=version)))
        for seq, frame in enumerate(frames, first_seq):
            sensor.open(seq, frame, 0.0, None)
        while sensor.open_frames:
            while sensor.has_outgoing:
                peer.send(sensor.outgoing())
            message = peer.receive()
            if any(isinstance(reply, m.SendExact) for reply in message.replies):
                assert version == 2
                if hang_up:
                    return None
            receipts |= sensor.receive(message)
    return [receipts[seq] for seq in sorted(receipts)]


def test_long_fragile_spells_stay_within_the_promise_across_a_kill(toy_bundle, tmp_path):
    frames = np.concatenate([CALM, FRAGILE, FRAGILE, CALM, FRAGILE, FRAGILE])
    arguments = (toy_bundle, "--slack", 300, "--results", tmp_path / "r.db")
    with Serve(*arguments) as first, Agent(first.url) as agent:
        stream = agent.stream(frames)
        results = [next(stream) for _ in range(1500)]
        first.kill()
        before = rows(tmp_path / "r.db", "SELECT * FROM results ORDER BY rowid")
        with Serve(*arguments, "--bind", first.url):
            results += stream
    labels, recorded = [result.label for result in results], rows(tmp_path / "r.db")
    assert (np.cumsum(flipped(labels, frames)) <= ETA * np.arange(1, len(frames) + 1) + 300).all()
    assert np.sum(flipped(evaluate(toy_bundle, FRAGILE).labels, FRAGILE)) * 4 > 2 * (ETA * len(frames) + 300)
    assert [row["label"] for row in recorded] == labels
    assert all(result.certified for result in results)
    after = rows(tmp_path / "r.db", "SELECT * FROM results ORDER BY rowid")[len(before)]
    assert after["balance"] <= before[-1]["balance"] + ETA * 1000 < 134  # which a refilled ledger would have


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("rounds", [1, 8])
def test_an_audited_frame_gets_the_exact_frames_answer(tmp_path, coins, version, rounds):
    bundle = calibrate(toy.model, CALM, eta=0.05, round_cost=0, max_rounds=rounds, codec="embedded")
    bundle.save(tmp_path / "b")
    frames, lossy = FRAGILE[:20], evaluate(bundle, FRAGILE[:20])
    coins += [0] * len(frames)
    with serving(tmp_path / "b", "--slack", 10**6, "--results", tmp_path / "r.db") as live:
        receipts = send(live.url, frames, version=version)
        counters = live.status()["sensors"][0]
    recorded = rows(tmp_path / "r.db")
    assert not flipped([receipt.answer["label"] for receipt in receipts], frames).any()
    assert [row["audit_flipped"] for row in recorded] == flipped(lossy.labels, frames).tolist() != [False] * 20
    assert [(row["code_length"], row["rounds"], row["sigma2"]) for row in recorded] == [
        (length, count, 0) for length, count in zip(lossy.code_lengths, lossy.rounds, strict=True)
    ]
    # A sensor of protocol 1 cannot tell an audit from refinement.
    sent = [row["code_length"] + row["audit_bytes"] * (version == 1) for row in recorded]
    assert [receipt.code_length for receipt in receipts] == sent
    assert counters["audit_bytes"] == sum(row["audit_bytes"] for row in recorded) > 0


@pytest.mark.parametrize("task", toy.TASKS)
def test_every_tasks_answers_are_audited_and_recalled(task, tmp_path, coins):
    model, options = toy.TASKS[task]
    (bundle := calibrate(model, CALM[:200], eta=0.3, max_rounds=1, **options)).save(tmp_path / "b")
    coins += [0] * 60
    with serving(tmp_path / "b", "--slack", 10**9, "--results", tmp_path / "r.db") as live:
        first = send(live.url, CALM[200:260])
        assert [each.answer for each in send(live.url, CALM[:60])] == [each.answer for each in first]
    found = [bool(row["audit_flipped"]) for row in rows(tmp_path / "r.db")]
    assert found == evaluate(bundle, CALM[200:260]).flipped.tolist()


def test_a_retry_keeps_its_answer_and_earns_once(toy_bundle, flipper, coins):
    with serving(toy_bundle, "--slack", 1000) as live:
        (first,) = send(live.url, [flipper])
    coins.append(0)
    with serving(toy_bundle, "--slack", 1000) as live:
        other = FRAGILE[flipped([first.answer["label"]] * len(FRAGILE), FRAGILE)][0] // 3  # so the answer is recalled
        assert send(live.url, [flipper])[0].answer == send(live.url, [other])[0].answer == first.answer
        assert (ledger_of(live)["frames"], ledger_of(live)["audits"], coins) == (1, 0, [0])


def test_a_lost_audit_is_asked_for_again_even_after_a_restart(toy_bundle, flipper, coins):
    coins.append(0)
    with serving(toy_bundle, "--slack", 1000) as live:
        assert send(live.url, [flipper], hang_up=True) is None
    with serving(toy_bundle, "--slack", 1000) as live:
        send(live.url, CALM[:40], first_seq=1)
        held = ledger_of(live)
        (receipt,) = send(live.url, [flipper])
        settled = ledger_of(live)
    assert (receipt.sigma2, flipped([receipt.answer["label"]], flipper[None])[0]) == (0, False)
    assert held["balance"] == 484 > held["free"] == pytest.approx(settled["balance"])
    assert (settled["frames"], settled["audits"], settled["flips"]) == (41, 1, 1)


def test_an_audit_that_never_comes_back_is_debited_once(toy_bundle, coins, monkeypatch):
    monkeypatch.setattr(accounts, "FORFEIT_SECONDS", 0)
    coins.append(0)
    with serving(toy_bundle, "--slack", 1000) as live:
        send(live.url, CALM[:1], hang_up=True)
        eventually(lambda: ledger_of(live)["flips"])
        debited = ledger_of(live)
        assert send(live.url, CALM[:1])[0].sigma2 == 0
        assert ledger_of(live) == debited
    assert debited["balance"] < 484


def test_a_falling_balance_refines_further(toy_bundle, flipper, coins):
    with serving(toy_bundle, "--slack", 1000) as live:
        full = send(live.url, CALM[:200])
        for seq in range(200, 204):
            coins.append(0)
            send(live.url, [flipper], first_seq=seq)
        low = send(live.url, CALM[:200], first_seq=204)
    assert [each.code_length for each in full] == list(evaluate(toy_bundle, CALM[:200]).code_lengths)
    assert sum(each.rounds for each in low) > sum(each.rounds for each in full)


@pytest.mark.parametrize("failing", ["state", "results"])
def test_a_batch_that_cannot_be_saved_waits_and_counts_once(toy_bundle, tmp_path, monkeypatch, coins, failing):
    owner, name = (accounts.Accounts, "_save") if failing == "state" else (ResultStore, "record")
    works = getattr(owner, name)

    def fail_once(*_):
        monkeypatch.setattr(owner, name, works)
        raise StorageError("the disk is full")

    monkeypatch.setattr("edgepacb_server.serving.server._RETRY_SECONDS", 0)
    with serving(toy_bundle, "--slack", 1000, "--results", tmp_path / "r.db") as live:
        monkeypatch.setattr(owner, name, fail_once)
        assert len(send(live.url, CALM[:30])) == ledger_of(live)["frames"] == 30
    assert getattr(owner, name) is works


@pytest.mark.parametrize("loss", ["emptied", "set back", "folder"])
def test_a_lost_ledger_starts_empty(toy_bundle, flipper, coins, tmp_path, caplog, loss):
    arguments, state = (toy_bundle, "--slack", 1000, "--state", tmp_path / "s"), tmp_path / "s" / "state.db"
    arguments += ("--results", tmp_path / "r.db") * (loss == "folder")
    with serving(*arguments) as live:
        send(live.url, CALM[:1])
    older = state.read_bytes()
    coins.append(0)
    with serving(*arguments) as live:
        send(live.url, [flipper], first_seq=1)
        eventually(lambda: "1" in (tmp_path / "s" / "ledger.json").read_text())
    assert "was lost" not in caplog.text
    state.write_bytes(older if loss == "set back" else b"")
    if loss == "folder":
        shutil.rmtree(state.parent)
    for seq in (2, 3):
        with serving(*arguments) as live:
            send(live.url, CALM[:1], first_seq=seq)
            assert ledger_of(live)["balance"] == pytest.approx(ETA * (seq - 1))
    assert caplog.text.count("was lost or set back") == 1


def test_a_ledger_refuses_a_state_that_will_not_last(toy_bundle):
    with serving(toy_bundle), pytest.raises(StorageError, match="give --state"):
        with serving(toy_bundle, "--slack", 1000):
            pass


def test_a_new_bundle_keeps_the_promise_or_ends_it_aloud(toy_bundle, flipper, coins, caplog):
    coins.append(0)
    with serving(toy_bundle, "--slack", 1000) as live:
        send(live.url, [flipper])
        spent = ledger_of(live)["balance"]
        for eta, frames in ((ETA, 2), (0.05, 1)):
            assert "ends here" not in caplog.text
            (bundle := calibrate(toy.model, CALM, eta=eta)).save(toy_bundle)
            live.server.reload()
            eventually(lambda wanted=bundle.id: live.status()["bundle"] == wanted)
            send(live.url, CALM[:1], first_seq=round(100 * eta))
            assert ledger_of(live)["frames"] == frames
        assert ledger_of(live)["balance"] == pytest.approx(spent + ETA + 0.05)
    assert "promise of at most 0.02·T + 1,000 flips" in caplog.text


def test_only_a_streams_last_decisions_are_kept(toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger_auditor, "MAX_WINDOW", 10)
    with serving(toy_bundle, "--slack", 10**9, "--state", tmp_path / "s") as live:
        with Agent(live.url) as quiet:
            quiet.classify(CALM[0])
        send(live.url, CALM[:50])
        eventually(lambda: not live.server.guarantee._ledger_auditor._grown)
    with closing(sqlite3.connect(tmp_path / "s" / "state.db")) as state:
        assert state.execute("SELECT count(*) FROM decisions").fetchone() == (11,)


def test_status_metrics_and_results_show_the_ledger(tmp_path, coins, capsys):
    calibrate(toy.model, CALM, eta=0.1, protect={0: 0.1}).save(tmp_path / "b")
    coins.append(0)
    with serving(tmp_path / "b", "--slack", 1000, "--audit-rate", 1, "--results", tmp_path / "r.db") as live:
        send(live.url, CALM[:20])
        assert main(["status", "--metrics", live.metrics]) == 0
        metrics, status = urllib.request.urlopen(f"http://{live.metrics}/metrics").read().decode(), live.status()
    recorded, shown = rows(tmp_path / "r.db"), capsys.readouterr().out
    (audit_bytes,) = (row["audit_bytes"] for row in recorded if row["audit_bytes"])
    assert status["audit_share"] == audit_bytes / (audit_bytes + sum(row["code_length"] for row in recorded))
    assert {(row["guarantee"], row["slack"], row["balance"]) for row in recorded} == {("ledger", 1000, 484)}
    for words in ("at most 0.1·T + 1,000 flips", "balance 484.0 of 484", "--protect", f"{status['audit_share']:.1%}"):
        assert words in shown
    assert 'edgepacb_guarantee{kind="ledger"} 1.0' in metrics
    assert 'edgepacb_ledger_balance{name="",sensor=""} 484.0' in metrics


def test_a_cold_start_earns_and_a_low_balance_recalibrates(tmp_path, coins):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8", "--cold-start", "--eta", 0.1)
    options = ("--slack", 1000, "--on-drift", "recalibrate", "--state", tmp_path / "s")
    with serving(*model, *options) as live, Agent(live.url) as agent:
        needed = eventually(lambda: live.status()["needed"])
        assert not any(result.sigma2 for result in agent.stream(toy.frames(needed, seed=52)))
        eventually(lambda: live.status()["phase"] == "certified")
        assert (ledger_of(live)["frames"], ledger_of(live)["audits"]) == (needed, 0)
        assert Bundle.load(*(tmp_path / "s").glob("*.bundle")).goal.delta < live.status()["promise"]["delta"] == 0.05
        coins += [0] * 60
        list(agent.stream(FRAGILE[:60]))
        assert (live.status()["phase"], live.status()["guarantee"]) == ("gathering", "ledger")


@pytest.fixture(scope="module")
def blind():
    """A video bundle with no refinement, whose gate holds back every frame after a keyframe."""
    bundle = calibrate(camera.detector, camera.clip(80, seed=1), eta=0.1, min_score=0.5, video=True, codec="h264")
    shut = replace(VideoParams.unpack(bundle.policy.params), gate=1e9)
    policy = replace(bundle.policy, ladder=bundle.policy.ladder[:1], params=shut.pack())
    return replace(bundle, policy=policy, certificate=replace(bundle.certificate, policy_digest=policy.digest))


def test_a_video_sensor_tightens_alone_and_recovers(blind, tmp_path, coins):
    def policy_of(name):
        sessions = list(live.server.table.sessions.values())
        return next((each.terms.policy for each in sessions if each.counters.name == name), None)

    blind.save(tmp_path / "b")
    with serving(tmp_path / "b", "--slack", 232) as live:
        with Agent(live.url, name="busy") as busy, Agent(live.url, name="quiet") as quiet:
            policies = []
            for present in [0, 1] * 100:
                coins.append(0)
                assert len(busy.classify(camera.scene(20 if present else None)).detections) == present
                if (policy := eventually(lambda: policy_of("busy"))) not in policies:
                    policies.append(policy)
                if not policy.video:
                    break
            coins.clear()
            assert policies == [blind.tighter(level) for level in range(4)]
            assert (quiet.classify(camera.scene(None)).sigma2 > 0, policy_of("quiet")) == (True, blind.policy)
            assert {each["sensor"]: each["level"] for each in live.status()["ledgers"]} == {"busy": 3, "quiet": 0}
            assert busy.classify(camera.scene(None)).sigma2 == 0
            eventually(lambda: busy.classify(camera.scene(None)).sigma2)
            assert policy_of("busy") == blind.tighter(2)


def test_a_gated_frame_is_audited_and_an_estimate_needs_the_ledger(blind, tmp_path, coins, capsys):
    blind.save(path := tmp_path / "b")
    frames = [camera.scene(None), camera.scene(20), camera.scene(20)]
    coins += [0.999, 0, 0.999]
    with serving(path, "--results", tmp_path / "r.db") as live, Agent(live.url) as agent:
        results = [agent.classify(frame) for frame in frames]
        assert live.status()["promise"]["slack"] == blind.default_slack
    assert [(len(each.detections), each.code_length > 0) for each in results] == [(0, True), (1, False), (0, False)]
    assert [row["audit_flipped"] for row in rows(tmp_path / "r.db")] == [None, 1, None]
    with serving(path, "--slack", "off") as live, Agent(live.url) as agent:
        assert (results[0].certified, agent.classify(frames[0]).certified) == (True, False)
        assert (main(["status", "--metrics", live.metrics]), live.status()["guarantee"]) == (0, "none")
    assert "UNCERTIFIED: an estimate" in capsys.readouterr().out
