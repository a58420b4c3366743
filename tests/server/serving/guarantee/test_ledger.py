"""The ledger in a running server. Under a slack of 1, nearly every frame is audited, and under a huge one none."""

import itertools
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
from edgepacb_server.serving.guarantee import accounts, auditor
from edgepacb_server.serving.results.store import ResultStore
from edgepacb_server.steering.steering import Steering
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
def flipper(toy_bundle):
    """A frame whose answer under the toy bundle is a flip."""
    return FRAGILE[:40][flipped(evaluate(toy_bundle, FRAGILE[:40]).labels, FRAGILE[:40])][0]


def send(url, frames, *, first_seq=0, hang_up=False, **flags):
    """The frames' receipts, on one stream. With `hang_up` the link is cut as soon as an exact frame is asked for."""
    sensor, receipts = SensorEnd(m.Hello(bytes(8), "s", b"")), {}
    with Peer(url) as peer:
        sensor.receive(peer.ask(sensor.hello))
        for seq, frame in enumerate(frames, first_seq):
            sensor.open(seq, frame, 0.0, None)
        while sensor.open_frames:
            while sensor.has_outgoing:
                pieces = sensor.outgoing()
                peer.send(pieces._replace(openings=[each._replace(**flags) for each in pieces.openings]))
            message = peer.receive()
            if hang_up and any(isinstance(reply, m.SendExact) for reply in message.replies):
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
    after = rows(tmp_path / "r.db", "SELECT * FROM results ORDER BY rowid")[len(before)]
    assert after["balance"] <= before[-1]["balance"] + ETA * 1000 < 100  # which a refilled ledger would have


@pytest.mark.parametrize("rounds", [1, 8])
def test_an_audited_frame_gets_the_exact_frames_answer(tmp_path, coins, rounds):
    bundle = calibrate(toy.model, CALM, eta=0.05, round_cost=0, max_rounds=rounds, codec="embedded")
    bundle.save(tmp_path / "b")
    frames, lossy = FRAGILE[:20], evaluate(bundle, FRAGILE[:20])
    coins += [0] * len(frames)
    with serving(tmp_path / "b", "--slack", 10**6, "--results", tmp_path / "r.db") as live:
        receipts = send(live.url, frames)
        counters = live.status()["sensors"][0]
    recorded = rows(tmp_path / "r.db")
    assert not flipped([receipt.answer["label"] for receipt in receipts], frames).any()
    assert [row["audit_flipped"] for row in recorded] == flipped(lossy.labels, frames).tolist() != [False] * 20
    assert [(row["code_length"], row["rounds"], row["sigma2"]) for row in recorded] == [
        (length, count, 0) for length, count in zip(lossy.code_lengths, lossy.rounds, strict=True)
    ]
    assert [receipt.code_length for receipt in receipts] == [row["code_length"] for row in recorded]
    assert [row["audit_label"] for row in recorded] == [row["label"] for row in recorded]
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
        send(live.url, CALM[:256], first_seq=1)
        held = ledger_of(live)
        (receipt,) = send(live.url, [flipper])
        settled = ledger_of(live)
    assert (receipt.sigma2, flipped([receipt.answer["label"]], flipper[None])[0]) == (0, False)
    assert held["balance"] == 372 > held["free"] == pytest.approx(settled["balance"])
    assert (settled["frames"], settled["audits"], settled["flips"]) == (257, 1, 1)


def test_an_audit_that_never_comes_back_is_debited_once(toy_bundle, coins, monkeypatch):
    monkeypatch.setattr(accounts, "FORFEIT_SECONDS", 0)
    coins.append(0)
    with serving(toy_bundle, "--slack", 1000) as live:
        send(live.url, CALM[:1], hang_up=True)
        eventually(lambda: ledger_of(live)["flips"])
        debited = ledger_of(live)
        assert send(live.url, CALM[:1])[0].sigma2 == 0
        assert ledger_of(live) == debited
    assert debited["balance"] < 372


def test_frames_are_refined_further_only_below_a_quarter_of_the_capacity(toy_bundle, flipper, coins):
    def rounds_below(share):
        while ledger_of(live)["balance"] > share * 372:
            coins.append(0)
            send(live.url, [flipper], first_seq=next(seqs))
        return sum(each.rounds for each in send(live.url, CALM[:200], first_seq=next(seqs)))

    seqs = itertools.count(0, 200)
    with serving(toy_bundle, "--slack", 1000) as live:
        send(live.url, CALM[:1], first_seq=next(seqs))
        assert rounds_below(1) == rounds_below(0.9) == evaluate(toy_bundle, CALM[:200]).rounds.sum() < rounds_below(0.1)


@pytest.mark.parametrize(
    ("flags", "slack"),
    [
        ("", 1000),
        ("--audit-rate 0.1", 138),
        ("--audit-rate 0.1 --slack 70", 70),
        ("--audit-rate 0", 0),
        ("--slack off", 0),
    ],
)
def test_the_slack_comes_from_its_flag_the_audit_rate_or_the_bundle(toy_bundle, flags, slack):
    with serving(toy_bundle, *flags.split()) as live, Agent(live.url) as agent:
        certified, status = agent.classify(CALM[0]).certified, live.status()
    assert (status["promise"] or {"slack": 0})["slack"] == (slack if flags else Bundle.load(toy_bundle).default_slack)
    assert (certified, status["guarantee"]) == (True, "ledger" if slack else "certificate")


@pytest.mark.parametrize(
    ("flags", "counted"), [({}, 40), ({"still": True}, "not empty"), ({"original": False}, 0)], ids=str
)
def test_a_still_empty_frame_and_one_without_its_original_neither_earn_nor_draw(tmp_path, coins, flags, counted):
    calibrate(toy.findings, CALM[:200], eta=0.2, task="labels").save(tmp_path / "b")
    coins += [0.999] * 40
    with serving(tmp_path / "b") as live:
        receipts = send(live.url, CALM[200:240], **flags)
        found = [bool(each.answer["labels"]) for each in receipts]
        expected = found if counted == "not empty" else [bool(counted)] * 40
        assert 0 < sum(found) < 40
        assert [each.certified for each in receipts] == expected
        assert ledger_of(live)["frames"] == sum(expected) == 40 - len(coins)


@pytest.mark.parametrize("failing", ["state", "results"])
def test_a_batch_that_cannot_be_saved_waits_and_counts_once(toy_bundle, tmp_path, monkeypatch, coins, failing):
    owner, name = (accounts.Accounts, "_save") if failing == "state" else (ResultStore, "record")
    works = getattr(owner, name)

    def fail_once(*_):
        monkeypatch.setattr(owner, name, works)
        raise StorageError("the disk is full")

    monkeypatch.setattr("edgepacb_server.serving.pipeline.RETRY_SECONDS", 0)
    with serving(toy_bundle, "--slack", 1000, "--results", tmp_path / "r.db") as live:
        monkeypatch.setattr(owner, name, fail_once)
        assert len(send(live.url, CALM[:30])) == ledger_of(live)["frames"] == 30
    assert getattr(owner, name) is works


@pytest.mark.parametrize("loss", ["emptied", "set back", "folder"])
def test_a_lost_state_ends_the_promise_aloud_and_begins_another(toy_bundle, flipper, coins, tmp_path, caplog, loss):
    arguments, state = (toy_bundle, "--slack", 1000, "--state", tmp_path / "s"), tmp_path / "s" / "state.db"
    arguments += ("--results", tmp_path / "r.db") * (loss == "folder")
    with serving(*arguments) as live:
        send(live.url, CALM[:1])
    older = state.read_bytes()
    coins.append(0)
    with serving(*arguments) as live:
        send(live.url, [flipper], first_seq=1)
    assert "was lost" not in caplog.text
    state.write_bytes(older if loss == "set back" else b"")
    if loss == "folder":
        shutil.rmtree(state.parent)
    for seq in (2, 3):
        with serving(*arguments) as live:
            send(live.url, CALM[:1], first_seq=seq)
            assert (ledger_of(live)["balance"], ledger_of(live)["frames"]) == (372, seq - 1)
            assert any("promise ended" in each for each in live.status()["warnings"]) == (seq == 2)
    assert caplog.text.count("was lost or set back") == 1


@pytest.mark.parametrize(("slack", "window"), [(1000, 256), (300, 100), (30, 64)])
def test_no_more_frames_are_in_flight_than_an_audits_grace_covers(toy_bundle, slack, window):
    with serving(toy_bundle, "--slack", slack) as live, Peer(live.url) as peer:
        assert peer.greet().window == window
        send(live.url, CALM[:1])
        assert ledger_of(live)["capacity"] == (slack - min(256, slack // 3)) / 2


def test_two_servers_cannot_share_a_state(toy_bundle):
    with serving(toy_bundle), pytest.raises(StorageError, match="--state folder of its own"), serving(toy_bundle):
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
    monkeypatch.setattr(auditor, "MAX_WINDOW", 10)
    with serving(toy_bundle, "--slack", 10**9, "--state", tmp_path / "s") as live:
        with Agent(live.url) as quiet:
            quiet.classify(CALM[0])
        send(live.url, CALM[:50])
    with closing(sqlite3.connect(tmp_path / "s" / "state.db")) as state:
        assert state.execute("SELECT count(*) FROM decisions").fetchone() == (11,)


def test_status_metrics_and_results_show_the_ledger(tmp_path, coins, capsys):
    calibrate(toy.model, CALM, eta=0.1).save(tmp_path / "b")
    coins.append(0)
    with serving(tmp_path / "b", "--slack", 1000, "--audit-rate", 1, "--results", tmp_path / "r.db") as live:
        send(live.url, CALM[:20])
        assert main(["status", "--metrics", live.metrics]) == 0
        metrics, status = urllib.request.urlopen(f"http://{live.metrics}/metrics").read().decode(), live.status()
    recorded, shown = rows(tmp_path / "r.db"), capsys.readouterr().out
    (audit_bytes,) = (row["audit_bytes"] for row in recorded if row["audit_bytes"])
    assert status["audit_share"] == audit_bytes / (audit_bytes + sum(row["code_length"] for row in recorded))
    assert {(row["guarantee"], row["slack"], row["balance"]) for row in recorded} == {("ledger", 1000, 372)}
    for words in ("at most 0.1·T + 1,000 flips", "balance 372.0 of 372", f"{status['audit_share']:.1%}"):
        assert words in shown
    assert 'edgepacb_guarantee{kind="ledger",model="b"} 1.0' in metrics
    assert 'edgepacb_ledger_balance{feed="",model="b",name="",sensor=""} 372.0' in metrics


def test_a_cold_start_earns_and_a_low_balance_recalibrates(tmp_path, coins):
    model = ("tests.toy:model", "--shape", "8,8", "--dtype", "uint8", "--cold-start", "--eta", 0.1)
    options = ("--slack", 1000, "--on-drift", "recalibrate", "--state", tmp_path / "s")
    with serving(*model, *options) as live, Agent(live.url) as agent:
        needed = eventually(lambda: live.status()["needed"])
        assert not any(result.sigma2 for result in agent.stream(toy.frames(needed, seed=52)))
        eventually(lambda: live.status()["phase"] == "certified")
        assert (ledger_of(live)["frames"], ledger_of(live)["audits"]) == (needed, 0)
        assert Bundle.load(*(tmp_path / "s").glob("*.bundle")).goal.delta < live.status()["promise"]["delta"] == 0.05
        eventually(lambda: agent.classify(CALM[0]).sigma2)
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


def test_a_cameras_base_gets_finer_a_step_at_a_time_and_no_other_cameras(blind, tmp_path, coins, monkeypatch):
    monkeypatch.setattr(Steering, "_steer", lambda _: None)  # which would mend the base before the ledger had to

    def policy_of(name):
        return next(each.terms.policy for each in live.server.sessions.by_route.values() if each.feed.name == name)

    blind.save(tmp_path / "b")
    with serving(tmp_path / "b", "--slack", 232) as live:
        with Agent(live.url, feed="busy") as busy, Agent(live.url, feed="quiet") as quiet:
            policies = []
            for present in [0, 1] * 100:
                coins.append(0)
                assert len(busy.classify(camera.scene(20 if present else None)).detections) == present
                if (policy := policy_of("busy")) not in policies:
                    policies.append(policy)
                if len(policies) == 4:
                    break
            coins.clear()
            assert [VideoParams.unpack(each.params).gate for each in policies] == [1e9 / 4**level for level in range(4)]
            assert (quiet.classify(camera.scene(None)).sigma2 > 0, policy_of("quiet")) == (True, policies[0])
            assert {each["feed"]: each["level"] for each in live.status()["ledgers"]} == {"busy": 3, "quiet": 0}
            eventually(lambda: busy.classify(camera.scene(20)) and policy_of("busy") == policies[2])


def test_a_camera_with_a_low_ledger_is_not_refined_until_it_is_nearly_empty(tmp_path, coins):
    frames = camera.clip(40, seed=2)
    calibrate(camera.detector, camera.clip(80, seed=1), eta=0.1, min_score=0.5, video=True, codec="h264").save(
        tmp_path / "b"
    )
    rounds = {}
    for share in (1, 0.15, 0.001):
        with serving(tmp_path / "b", "--slack", 40_000) as live, Agent(live.url, feed="yard") as agent:
            agent.classify(frames[0])
            account = live.server.accounts.by_holder["feed:yard"]
            account.ledger.balance = share * account.ledger.capacity
            account.update_level()
            rounds[share] = sum(each.rounds for each in agent.stream(frames))
    assert rounds[0.15] <= rounds[1] < rounds[0.001]


def test_a_gated_frame_is_audited_and_an_estimate_is_certified_once_the_slack_is_within_eta(blind, tmp_path, coins):
    blind.save(path := tmp_path / "b")
    frames = [camera.scene(None), camera.scene(20), camera.scene(20)]
    coins += [0.999, 0, 0.999]
    with serving(path, "--results", tmp_path / "r.db") as live, Agent(live.url) as agent:
        results = [agent.classify(frame) for frame in frames]
        assert live.status()["promise"]["slack"] == blind.default_slack
    assert [(len(each.detections), each.code_length > 0) for each in results] == [(0, True), (1, False), (1, False)]
    assert [(row["audit_flipped"], row["certified"]) for row in rows(tmp_path / "r.db")] == [
        (None, 0),
        (1, 1),
        (None, 0),
    ]
    with serving(path, "--slack", 5) as live, Agent(live.url) as agent:
        marks = [agent.classify(camera.scene(20)).certified for _ in range(51)]
        assert (marks[-3:], live.status()["feeds"][0]["proved"]) == ([False, True, True], 0.1 + 5 / 51)
    with serving(path, "--slack", "off") as live, Agent(live.url) as agent:
        assert (agent.classify(frames[0]).certified, live.status()["guarantee"]) == (False, "none")
