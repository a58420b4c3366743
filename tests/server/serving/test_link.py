"""A camera on a metered link that fails: runs of still frames, the budget, outages, gaps and the bill."""

import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import av
import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb.errors import UsageError
from edgepacb.protocol import messages as m
from edgepacb.protocol.sensor import SensorEnd
from edgepacb.sensor.spool import Spool
from edgepacb_server import calibrate
from edgepacb_server.bundle.video import finer_base
from tests import camera
from tests.live import Peer, rows, serving
from tests.processes import eventually, free_port
from tests.relay import Relay

EMPTY, START = camera.scene(None), 1_700_000_000
WALK = [camera.scene(left) for left in range(0, 50, 2)]


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("link") / "video.bundle"
    options = {"min_score": 0.5, "video": True, "codec": "h264", "max_rounds": 1}
    bundle = calibrate(camera.detector, camera.clip(80, seed=1), eta=0.1, **options)
    policy = finer_base(bundle.policy, 12)  # at which no frame flips
    replace(bundle, policy=policy, certificate=replace(bundle.certificate, policy_digest=policy.digest)).save(path)
    return path


@pytest.fixture
def live(calibrated, tmp_path):
    with serving(shutil.copy(calibrated, tmp_path / "bundle"), "--results", tmp_path / "r.db") as live:
        yield live


def film(agent, frames, first=0, start=START):
    """At about ten frames a second of capture time."""
    return [agent.submit(frame, captured_at=start + n / 10 + n % 7 / 1000) for n, frame in enumerate(frames, first)]


def nowhere():
    return f"127.0.0.1:{free_port()}"


def test_still_empty_frames_cost_a_byte_each_and_each_has_its_row(live):
    with Relay(live.url) as relay, Agent(relay.url) as agent:
        for number in range(3):
            film(agent, [EMPTY], number)[0].result(60)
        before = agent.billed_bytes
        futures = film(agent, [EMPTY] * 900, 3)
        assert not futures[-1].done()
        visit = film(agent, WALK[10:11], 903)[0]
        eventually(visit.done, 20)  # though no one waits for it
        # A look may be on its way, and the agent counts it before the others do.
        eventually(lambda: agent.billed_bytes - before - live.status()["feeds"][0]["audit_bytes"] < 900 + 4000, 20)
        eventually(lambda: live.status()["feeds"][0]["billed_month"] == pytest.approx(relay.billed, rel=0.15), 20)
        eventually(lambda: agent.billed_bytes == pytest.approx(relay.billed, rel=0.1), 20)
    recorded = rows(live.results)
    assert [row["captured_at"] for row in recorded] == [round(START + n / 10 + n % 7 / 1000, 3) for n in range(904)]
    assert [row["detections"] != "[]" for row in recorded] == [False] * 903 + [True]
    assert not any(row["certified"] for row in recorded[3:903])
    assert len(rows(live.results, "SELECT * FROM frames")) < 12


def test_someone_who_stands_still_is_still_audited(live, coins):
    with Agent(live.url) as agent:
        film(agent, WALK[10:11] * 5)[-1].result(60)
        coins.append(0)
        film(agent, WALK[10:11], 5)
    assert [row["audit_bytes"] is not None for row in rows(live.results)] == [False] * 5 + [True]


def test_a_run_is_one_event_and_takes_no_cover_from_an_earlier_answer_to_its_first_frame(live):
    for steps in ((), (1000,) * 20):
        with Peer(live.url) as peer:
            end = SensorEnd(m.Hello(bytes(8), "yard", b""), None)
            end.receive(peer.ask(end.hello))
            end.open(0, WALK[10], START, None, None)
            end.open(1, WALK[10], START + 1, None, None, still=True)
            first, second = end.outgoing().openings
            if steps:  # it is sent again, from a spool that has kept no still frame
                second = m.Opening(m.WirePiece(b"", 0, False), second.captured_ms, None, None, True, False, steps=steps)
            peer.ask(m.Pieces([], 0, [first, second]))
    covers = [
        row["guarantee"]
        for row in rows(
            live.results,
        )
    ]
    assert covers == ["ledger"] * 2 + ["none"] * 20
    assert rows(live.results, f"SELECT last_seen_at - {START} AS s FROM events") == [{"s": 21}]


def test_no_count_of_lost_ticks_is_too_large_to_store(live):
    with Peer(live.url) as peer:
        peer.greet()
        gaps = tuple(m.FeedGap(at, at + 1, "frames dropped", m.MAX_SEQ) for at in range(m.MAX_GAPS))
        assert len(peer.ask(m.Ping(0, 0, gaps=gaps)).gaps) == m.MAX_GAPS


def test_an_ignored_part_costs_nothing_and_shows_nothing(live):
    with Agent(live.url, ignore=[(0, 0.3, 1, 0.6)]) as agent:
        results = list(agent.stream(WALK))
    assert not any(each.detections or each.code_length for each in results[2:])
    with pytest.raises(UsageError, match="shares from 0 to 1"):
        Agent(live.url, ignore=["0,0,640,100"])


def test_after_an_outage_live_frames_go_first_and_the_backlog_follows_with_audits(live, tmp_path, coins):
    heard, day = [], [*[EMPTY] * 300, *WALK, *[EMPTY] * 300]
    options = {"spool": tmp_path / "spool", "when_full": "drop", "spool_after": 5}
    with Agent(live.url, **options) as agent:
        agent.classify(EMPTY, captured_at=START - 1)
    with Agent(nowhere(), timeout=0.1, **options) as agent:
        film(agent, day)
    with closing(Spool(tmp_path / "spool")) as spool:
        assert (spool.count, spool._file.size < (len(WALK) + 15) * EMPTY.nbytes + 64 * len(day)) == (len(day), True)
    coins += [0] * 3
    with Agent(live.url, on_result=heard.append, **options) as agent:
        eventually(lambda: agent._sender.connected)
        agent.classify(WALK[5], captured_at=START + 100)
    times = [round(each.captured_at, 3) for each in heard]
    assert (
        times.index(START + 100) < len(day) and sorted(times) == [row["captured_at"] for row in rows(live.results)][1:]
    )
    late = rows(live.results)[1:-1]
    assert [row["detections"] != "[]" for row in late[5:]] == [frame is not EMPTY for frame in day[5:]]
    assert sum(row["audit_bytes"] is not None for row in rows(live.results)) == 3
    assert len(live.status()["feeds"]) == 1


def test_a_spool_keeps_a_cameras_own_packets_and_only_where_something_changed(live, tmp_path, capsys):
    with av.open(clip := tmp_path / "clip.mkv", "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "10", "crf": "10"}, width=128, height=128)
        for frame in [*[EMPTY] * 60, *WALK[5:15], *[EMPTY] * 60]:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.repeat(2, 0).repeat(2, 1), "rgb24")))
        container.mux(stream.encode())
    with Agent(live.url, spool=tmp_path / "spool") as agent:
        agent.classify(EMPTY)
    command = ["agent", str(clip), "--spool", str(tmp_path / "spool"), "--server"]
    assert main([*command, nowhere(), "--timeout", "0.1"]) in (0, 1)
    with closing(sqlite3.connect(tmp_path / "spool" / "spool.db")) as sql:
        assert 0 < sql.execute("SELECT total(length(data)) FROM parts").fetchone()[0] < clip.stat().st_size / 2
    assert main([*command, live.url]) == 0
    found = [
        row["detections"] != "[]"
        for row in rows(live.results, "SELECT * FROM results WHERE feed = 'clip' ORDER BY seq")
    ]
    assert len(found) == 130 and sum(found) == sum(found[60:70]) > 5


def test_what_a_full_spool_drops_is_a_gap(live, tmp_path):
    options = {"spool": tmp_path / "spool", "when_full": "drop", "spool_limit": 5 * EMPTY.nbytes}
    with Agent(nowhere(), timeout=0.1, **options) as agent:
        film(agent, WALK)
    with Agent(live.url, **options):
        eventually(lambda: rows(live.results, "SELECT * FROM gaps"))
    (gap,), kept = rows(live.results, "SELECT * FROM gaps"), rows(live.results)
    assert (gap["started_at"], gap["reason"], 0 < len(kept) < 6) == (START, "frames dropped", True)
    assert kept[0]["captured_at"] - gap["ended_at"] == pytest.approx(0.1, abs=0.01)


def test_a_dead_camera_is_told_from_a_quiet_one_and_a_stop_is_a_gap(live, tmp_path, monkeypatch):
    def gaps():
        return rows(live.results, "SELECT * FROM gaps ORDER BY started_at")

    monkeypatch.setattr("edgepacb.sensor.gaps._LEAST_SILENCE", 0.5)
    with Agent(live.url, spool=tmp_path / "spool") as agent:
        agent.classify(EMPTY)
        agent._queue.expect_frames(0)
        last = agent.classify(EMPTY).captured_at
        assert live.status()["feeds"][0]["up_since"]
        eventually(gaps)
        (feed,) = live.status()["feeds"]
        assert (feed["sessions"], feed["up_since"]) == (1, None)
        final = agent.classify(EMPTY).captured_at
    with Agent(live.url, spool=tmp_path / "spool") as agent:
        agent._queue.expect_frames(10)
        eventually(lambda: len(gaps()) == 2)
    down, stopped = gaps()
    assert [down["started_at"], down["ended_at"], stopped["started_at"]] == pytest.approx([last, final, final], abs=0.1)
    assert (down["reason"], stopped["reason"]) == ("camera down", "agent stopped")


def test_a_budget_gives_up_audits_quality_and_pictures_and_both_ends_say_so(live, coins, caplog, monkeypatch):
    monkeypatch.setattr("edgepacb.protocol.liveness._REPORT_EVERY", 0)
    coins += [0] * 1000
    noise, began = np.random.default_rng(0), time.monotonic()
    with Relay(live.url) as relay, Agent(relay.url, budget="100kB/20s") as agent:
        agent.classify(EMPTY)
        for number in range(150):
            agent.submit(camera.scene(number % 50, noise.normal(0, 30, EMPTY.shape)))
            time.sleep(0.01)
        eventually(lambda: "frame rate" in live.status()["feeds"][0]["given_up"])
    recorded, (feed,) = rows(live.results), live.status()["feeds"]
    assert relay.billed < 5000 + 5000 * (time.monotonic() - began) + 2000
    assert (len(recorded), feed["budget"], feed["budget_period"], feed["audits"]) == (151, 100_000, "20 s", 0)
    assert 1 < sum(row["code_length"] > 0 for row in recorded) < 140
    assert not any(row["certified"] for row in recorded) and "frame rate" in caplog.text


def test_a_long_round_trip_drops_and_writes_nothing(live, tmp_path):
    large = EMPTY.repeat(17, 0).repeat(30, 1)
    with Relay(live.url, delay=0.2) as relay:
        with Agent(relay.url, when_full="drop", spool=tmp_path / "spool", spool_after=30, spool_limit=8 << 20) as agent:
            agent.classify(large)
            futures = film(agent, [large] * 20)
    assert not any(each.exception() for each in futures)
    assert rows(tmp_path / "spool" / "spool.db", "SELECT * FROM sqlite_sequence") == []


def test_old_frames_wait_for_the_budget_and_keep_their_pictures(live):
    noise = np.random.default_rng(0)
    with Agent(live.url, budget="20kB/2s") as agent:
        futures = film(agent, [camera.scene(None, noise.normal(0, 60, EMPTY.shape)) for _ in range(25)])
    assert all(each.result().code_length for each in futures) and agent.billed_bytes > 4000


def test_a_handshake_that_a_dead_link_swallows_is_soon_given_up_but_a_slow_one_is_not(live, monkeypatch):
    monkeypatch.setattr("edgepacb.sensor.connection._STEP_SECONDS", 1.0)
    with Relay(live.url, delay=0.25) as relay:
        relay.swallowing = True
        with Agent(relay.url, timeout=20) as agent:
            eventually(lambda: "handshake got no answer" in agent._sender.trouble, 20)
            relay.swallowing = False
            assert agent.classify(EMPTY).code_length
