"""Named feeds, and several models on one server."""

import shutil
from collections import Counter
from concurrent.futures import wait

import pytest

from edgepacb import Agent, RejectedError
from edgepacb.cli import main
from edgepacb.protocol import messages as m
from edgepacb_server import Bundle, calibrate
from edgepacb_server.serving.zeromq import sessions
from tests import camera, toy
from tests.live import Peer, rows, serving
from tests.processes import eventually
from tests.stalling import STALLING, released, seen

FRAMES = toy.frames(60, seed=60)
VIDEO = ("tests.camera:brightest", "--video", "--eta", 0.05, "--shape", "64,64,3", "--tolerance", 20)


def names(live):
    return sorted(each["feed"] for each in live.status()["feeds"])


def test_a_stalled_model_delays_no_other_and_runs_no_frame_twice(toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("edgepacb.protocol.liveness.PATIENCE", 0.3)
    monkeypatch.setattr("edgepacb.sensor.zmq_sender.PATIENCE", 1.0)
    slow = ("slow=tests.stalling:model", "--eta", 0.01, "--tolerance", 1, "--shape", "8,8", "--dtype", "uint8")
    with serving(f"quick={toy_bundle}", *slow, "--state", tmp_path / "s") as live:
        with Agent(live.url, feed="shed", model="slow") as shed:
            waiting = shed.submit(STALLING)
            eventually(lambda: seen[STALLING.tobytes()])
            for feed in ("gate", "yard"):
                with Agent(live.url, feed=feed, model="quick") as agent:
                    assert len(list(agent.stream(FRAMES))) == len(FRAMES)
            assert not wait([waiting], 1.5).done  # which is longer than the sensor bears silence
            released.set()
            assert (waiting.result(60).value, seen[STALLING.tobytes()]) == (0, 1)
        assert [each["model"] for each in live.status()["ledgers"]] == ["slow", "quick"]
    counts = Counter((row["feed"], row["model"]) for row in rows(tmp_path / "s" / "results.db"))
    assert counts == {("gate", "quick"): 60, ("yard", "quick"): 60, ("shed", "slow"): 1}


@pytest.mark.parametrize(("model", "words"), [(None, "several models"), ("c", "no model called c")])
def test_a_sensor_must_pick_one_of_several_models(toy_bundle, tmp_path, model, words):
    with serving(f"a={toy_bundle}", shutil.copy(toy_bundle, tmp_path / "b.bundle"), "--state", tmp_path / "s") as live:
        with Agent(live.url, model=model) as agent, pytest.raises(RejectedError, match=f"{words}.* one of a, b"):
            agent.classify(FRAMES[0])


def test_models_come_from_the_settings_each_with_its_own_options(toy_bundle, tmp_path):
    (config := tmp_path / "site.toml").write_text(
        f'[serve]\nslack = 500\n[serve.models.a]\nbundle = "{toy_bundle}"\n'
        f'[serve.models.b]\nbundle = "{toy_bundle}"\nslack = 70\n'
    )
    with serving("--config", config, "--state", tmp_path / "s") as live:
        assert {each["model"]: each["promise"]["slack"] for each in live.status()["models"]} == {"a": 500, "b": 70}


def test_two_models_cannot_share_a_name(toy_bundle, capsys):
    assert main(["serve", str(toy_bundle), str(toy_bundle)]) == 2
    assert "name each" in capsys.readouterr().err


def test_two_cameras_with_one_name_keep_their_own_ledgers_across_a_restart(tmp_path):
    options = (*VIDEO, "--state", tmp_path / "s")
    with serving(*options) as live:
        one, two = Agent(live.url, name="pi"), Agent(live.url, name="pi")
        for at, agent in enumerate((one, two, two)):
            agent.classify(camera.scene(10 * at))
    with serving(*options, "--bind", live.url) as live, one, two:
        for at, agent in enumerate((two, one, two)):
            agent.classify(camera.scene(30 + 10 * at))
        assert sorted(each["frames"] for each in live.status()["ledgers"]) == [2, 4]
        assert names(live) == ["pi", "pi-2"]


def test_a_sensor_that_restarts_takes_its_feed_from_a_dead_session(toy_bundle, monkeypatch):
    monkeypatch.setattr(sessions, "PROBE_SECONDS", 0.1)
    with serving(toy_bundle) as live, Peer(live.url) as dead, Peer(live.url) as restarted:
        dead.greet(b"stream 1", feed="gate")
        assert isinstance(restarted.greet(b"stream 2", feed="gate"), m.Welcome)
        assert (type(dead.receive()), "connected again" in dead.receive().reason) == (m.Probe, True)
        assert names(live) == ["gate"]


def test_a_name_stays_with_the_sensor_that_had_it_first(toy_bundle):
    for order in (["north"], ["south", "north"]):
        with serving(toy_bundle) as live:
            for name in order:
                with Agent(live.url, name=name, feed="gate") as agent:
                    agent.classify(FRAMES[0])
    found = rows(live.results, "SELECT sensor_name, feed FROM results ORDER BY rowid")
    assert [tuple(row.values()) for row in found] == [("north", "gate"), ("south", "gate-2"), ("north", "gate")]


@pytest.mark.parametrize(("flags", "kept"), [((), ["results.db"]), (("--results", "off"), [])])
def test_answers_are_kept_in_the_state_folder_unless_turned_off(toy_bundle, tmp_path, flags, kept):
    with serving(toy_bundle, *flags) as live, Agent(live.url) as agent:
        agent.classify(FRAMES[0])
    files = list(tmp_path.glob("toy.bundle.state/results*"))
    assert [(path.name, len(rows(path))) for path in files] == [(name, 1) for name in kept]


def test_a_bundle_with_another_task_is_taken_up_within_the_session(toy_bundle):
    with serving(toy_bundle) as live, Agent(live.url) as agent:
        assert agent.classify(FRAMES[0]).class_name
        calibrate(toy.lead, FRAMES, eta=0.2, tolerance=3).save(toy_bundle)
        eventually(lambda: agent.classify(FRAMES[0]).value is not None)
        assert live.status()["bundle"] == Bundle.load(toy_bundle).id
