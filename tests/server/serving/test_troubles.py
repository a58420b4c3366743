"""A model that raises, a disk that fills, and what the operator sees of it."""

import http.client
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgepacb import Agent, FrameError
from edgepacb.cli import main
from edgepacb.errors import InputError, StorageError
from edgepacb.protocol import messages as m
from edgepacb_server import Bundle
from edgepacb_server.serving import pipeline, server, worker
from tests import toy
from tests.live import Peer, rows, serving
from tests.processes import eventually, free_port

FRAMES = toy.frames(300, seed=7)


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(pipeline, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(worker, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(worker, "_PROBE_SECONDS", 0.1)


def get(live, path):
    with closing(http.client.HTTPConnection(live.metrics, timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_a_frame_that_the_model_cannot_bear_fails_alone_and_is_set_aside(toy_bundle, tmp_path):
    bundle = Bundle.load(toy_bundle)
    Bundle.exact(bundle.predictor, bundle.goal).save(toy_bundle)
    poison = np.full((8, 8), toy.POISON, np.uint8)
    with serving(toy_bundle) as live, Agent(live.url, spool=tmp_path / "spool") as agent:
        futures = [agent.submit(frame) for frame in [*FRAMES[:20], poison, *FRAMES[:20]]]
        with pytest.raises(FrameError, match=r"frame 20 has no label.*cannot bear"):
            futures.pop(20).result(60)
        assert [future.result(60).label for future in futures] == toy.model(FRAMES[:20]).argmax(axis=1).tolist() * 2
        assert get(live, "/health")[0] == 200
    assert [path.name[-7:] for path in (tmp_path / "spool" / "failed").iterdir()] == ["-20.png"]


def test_frames_wait_while_the_model_is_down_and_the_health_check_says_so(toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_BROKEN_FLAG", str(flag := tmp_path / "broken"))
    monkeypatch.setattr("edgepacb.protocol.liveness.PATIENCE", 0.3)
    with serving(toy_bundle) as live, Agent(live.url) as agent:
        assert get(live, "/health") == (200, "ok\n")
        flag.touch()
        eventually(lambda: get(live, "/health")[0] == 503)
        assert "fell over" in get(live, "/health")[1]
        future = agent.submit(FRAMES[0])
        eventually(lambda: "fell over" in agent._sender.trouble)
        assert not future.done()
        flag.unlink()
        assert future.result(60).index == 0
        assert get(live, "/health")[0] == 200


def test_the_frames_of_lost_sessions_do_not_pile_up_behind_a_model_that_is_down():
    with closing(worker.Worker(lambda: None)) as stuck:
        for _ in range(3):
            session = SimpleNamespace(closed=False)
            for _ in range(10):
                stuck.add(SimpleNamespace(feed="gate", carrier=session))
            session.closed = True
        assert len(stuck._waiting["gate"]) == 10


def test_a_model_that_changes_under_the_server_fails_the_health_check(toy_bundle, monkeypatch):
    with serving(toy_bundle) as live:
        with monkeypatch.context() as changed:
            changed.setattr(toy, "_BRIGHT", 0)
            eventually(lambda: get(live, "/health")[0] == 503, 10)
        eventually(lambda: get(live, "/health")[0] == 200)


def test_a_stalled_model_fails_the_health_check_until_it_turns_again(toy_bundle, monkeypatch):
    with serving(toy_bundle) as live:
        classifier, release = live.guarantee.bundle.predictor, threading.Event()
        monkeypatch.setattr(server, "_STALLED_SECONDS", 0.5)
        monkeypatch.setattr(type(classifier), "verify", lambda _: release.wait(60))
        try:
            eventually(lambda: "stuck" in get(live, "/health")[1], 10)
            assert get(live, "/health")[0] == 503
            assert main(["status", "--metrics", live.metrics]) == 1
        finally:
            release.set()
        eventually(lambda: get(live, "/health") == (200, "ok\n"))


def test_a_server_that_is_shutting_down_is_unhealthy_and_takes_no_new_sensor(toy_bundle):
    with serving(toy_bundle) as live, Peer(live.url) as peer:
        live.server.sessions.drain()
        assert get(live, "/health") == (503, "the server is shutting down\n")
        assert "shutting down" in peer.greet().reason


def test_a_bundle_of_larger_frames_asks_for_a_restart(toy_bundle):
    old = Bundle.load(toy_bundle)
    larger = replace(old, policy=replace(old.policy, spec=replace(old.policy.spec, shape=(1024, 1024))))
    with serving(toy_bundle) as live:
        with pytest.raises(InputError, match="restart the server"):
            live.server._replace("toy", live.guarantee, larger)
        assert live.status()["bundle"] == old.id


def test_a_sensor_that_has_left_shows_no_backlog(toy_bundle, capsys):
    with serving(toy_bundle) as live:
        with Peer(live.url) as peer:
            peer.greet()
            peer.ask(m.Ping(777, 0))
            assert live.status()["sensors"][0]["backlog"] == 777
        eventually(lambda: not live.status()["sensors"][0]["backlog"], 10)
        assert main(["status", "--metrics", live.metrics]) == 0
    assert " - " in capsys.readouterr().out


def test_nothing_is_acknowledged_while_the_disk_is_full(toy_bundle, tmp_path):
    with serving(toy_bundle, "--results", tmp_path / "r.db") as live, Agent(live.url) as agent:
        connection = live.server.pipeline.outputs._results._store.database._connection
        connection.execute("PRAGMA max_page_count = 1")  # SQLite now answers as it does on a full disk
        futures = [agent.submit(frame) for frame in FRAMES]
        eventually(lambda: "Free some disk space" in get(live, "/health")[1])
        assert sum(future.done() for future in futures) <= len(rows(tmp_path / "r.db")) < len(FRAMES)
        connection.execute("PRAGMA max_page_count = 1000000")
        assert [future.result(60).index for future in futures] == [row["seq"] for row in rows(tmp_path / "r.db")]


def test_a_results_file_that_is_moved_away_is_whole_and_a_new_one_begins(toy_bundle, tmp_path):
    with serving(toy_bundle, "--results", tmp_path / "r.db") as live, Agent(live.url) as agent:
        list(agent.stream(FRAMES[:30]))
        (tmp_path / "r.db").rename(tmp_path / "old.db")
        list(agent.stream(FRAMES[:20]))
    assert [len(rows(tmp_path / name)) for name in ("old.db", "r.db")] == [30, 20]


def test_a_stream_goes_on_past_a_frame_that_gets_no_label(toy_bundle):
    indices = []
    with serving(toy_bundle) as live, Agent(live.url) as agent, pytest.raises(FrameError, match="frame 1 has no"):
        for result in agent.stream([FRAMES[0], np.zeros(5), FRAMES[2]]):
            indices.append(result.index)
    assert indices == [0, 2]


def test_a_spool_that_holds_only_failed_frames_says_so(toy_bundle, tmp_path):
    with serving(toy_bundle) as live, Agent(live.url, spool=tmp_path / "spool", spool_limit=5000) as agent:
        with pytest.raises(StorageError, match="`failed` folder"):
            for _ in range(9):
                assert agent.submit(np.zeros(5)).exception(60)


def test_metrics_and_status_show_each_sensor_and_keep_its_name_as_text(toy_bundle, capsys, coins):
    coins += [0] * 5
    name = 'a"} 1\nedgepacb_healthy 0 \x1b[2J'
    with serving(toy_bundle, "--slack", 10**6) as live, Agent(live.url, name=name) as agent:
        results = list(agent.stream(FRAMES))
        families = text_string_to_metric_families(get(live, "/metrics")[1])
        samples = {sample.name: sample for family in families for sample in family.samples}
        assert main(["status", "--metrics", live.metrics]) == 0
    assert samples["edgepacb_healthy"].value == 1
    assert samples["edgepacb_sensor_payload_bytes_total"].value == sum(result.code_length for result in results)
    assert samples["edgepacb_sensor_audits_total"][1:3] == (
        {"sensor": name, "name": name, "feed": name, "model": "toy"},
        5,
    )
    flips = sum(row["audit_flipped"] or 0 for row in rows(live.results))
    shown = capsys.readouterr().out
    assert f"{flips} of 5" in shown
    assert "\x1b" not in shown


def test_status_without_a_server_says_what_to_give(capsys):
    assert main(["status", "--metrics", f"127.0.0.1:{free_port()}"]) == 1
    assert "--metrics" in capsys.readouterr().err


def test_a_port_in_use_is_named(toy_bundle):
    with serving(toy_bundle) as live, pytest.raises(InputError, match="another port"):
        with serving(toy_bundle, "--bind", live.url):
            pass


def test_someone_elses_database_is_left_alone(toy_bundle, tmp_path, capsys):
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as theirs:
        theirs.execute("CREATE TABLE results (x)")
    before = (tmp_path / "theirs.db").read_bytes()
    assert main(["serve", str(toy_bundle), "--bind", "127.0.0.1:0", "--results", str(tmp_path / "theirs.db")]) == 1
    assert "not an edgepacb results file" in capsys.readouterr().err
    assert (tmp_path / "theirs.db").read_bytes() == before
