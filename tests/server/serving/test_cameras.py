"""Steering and the tally, through real servers and agents."""

import re

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb.net.endpoints import Endpoint
from edgepacb_server import calibrate
from edgepacb_server.commands.status import fetch
from edgepacb_server.serving.guarantee.words import Misses, _weakest
from tests import camera, toy
from tests.live import rows, serving
from tests.processes import Serve, eventually, free_port

COLD = ("tests.camera:watchman", "--video", "--eta", 0.02, "--shape", "64,64,3", "--min-score", 0.5, "--codec", "h264")
MARCH = 1_772_323_200
SURE = camera.lit(camera.visit(120), 1)


def send(agent, frames, start=0.0, every=0.1):
    futures = [agent.submit(frame, captured_at=MARCH + start + at * every) for at, frame in enumerate(frames)]
    return [future.result() for future in futures]


def test_a_camera_tunes_itself_and_a_restarted_server_still_knows_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("edgepacb_server.steering.recording.ENOUGH", 50)
    with serving(*COLD, "--state", tmp_path) as live, Agent(live.url, feed="yard") as agent:
        cautious = send(agent, SURE * 4)
        eventually(lambda: live.status()["feeds"][0]["steering"]["tunings"])
    with serving(*COLD, "--state", tmp_path) as live, Agent(live.url, feed="yard") as agent:
        tuned = send(agent, SURE * 2, start=60)
        assert main(["status", "--metrics", live.metrics]) == 0
    assert np.mean([each.code_length for each in tuned]) < np.mean([each.code_length for each in cautious]) / 2
    assert all(each.detections for each in tuned)
    said = " ".join(capsys.readouterr().out.split())
    assert "visits by anything: 2 reported, and none missed" in said and "Not covered: " in said


def test_still_empty_frames_are_not_counted(tmp_path):
    with serving(*COLD, "--state", tmp_path) as live, Agent(live.url) as agent:
        send(agent, camera.lit([camera.WALL] * 50, 1) + SURE)
        assert live.status()["ledgers"][0]["frames"] == 2 + len(SURE)  # the first two are not still


def test_frames_in_flight_are_sent_again_when_their_base_proves_too_coarse(tmp_path):
    calibrate(camera.watchman, SURE * 4, eta=0.05, min_score=0.5, video=True, codec="h264").save(tmp_path / "b")
    doubtful = camera.crowded(SURE * 6)
    with serving(tmp_path / "b", "--slack", 10**9) as live, Agent(live.url) as agent:
        results = send(agent, doubtful)
        assert [row["seq"] for row in rows(live.results)] == list(range(90))
    assert max(each.sigma2 for each in results[24:]) < results[0].sigma2 / 2


@pytest.mark.fleet
def test_the_stated_bound_holds_with_hidden_visits_and_kills(tmp_path):
    """Frames are 3 s apart, so each is a tick, and a visit of its own."""
    lurking = [at > 400 and at % 2 == 1 for at in range(700)]
    frames = [(camera.lurker if hidden else camera.scene)(7 * at % 50) for at, hidden in enumerate(lurking)]
    url, logs = f"tcp://127.0.0.1:{free_port()}", ""
    arguments = (*COLD, "--state", tmp_path, "--bind", url, "--slack", 10**9)
    with Agent(url, feed="yard") as agent:
        futures = [agent.submit(frame, captured_at=MARCH + 3 * at) for at, frame in enumerate(frames)]
        with Serve(*arguments) as server:
            futures[520].result(200)
            server.kill()
            logs += server.log
        with Serve(*arguments) as server:
            served = [bool(future.result(200).detections) for future in futures]
            [misses] = fetch(Endpoint.parse(server.metrics))["feeds"][0]["misses"]
            logs += server.log
    late = set(re.findall(r"an audit found a visit by .* at (.*)", logs))
    assert len(late) > 20 and 0 < served.count(False) - len(late) <= misses["missed_at_most"] < 80
    assert misses["reported"] - misses["late"] == pytest.approx(served.count(True), abs=32)


def test_a_protected_class_is_tallied_from_the_ledgers_own_audits(tmp_path):
    """Half of the fragile frames flip, whatever the policy."""
    calibrate(toy.model, toy.frames(800, 0), eta=0.1, protect={1: 0.2}, codec="embedded", max_rounds=1).save(
        tmp_path / "b"
    )
    frames = toy.frames(1500, 1, fragile=0.1)
    with serving(tmp_path / "b", "--slack", 200) as live, Agent(live.url) as agent:
        labels = np.array([each.label for each in agent.stream(frames)])
        [misses] = [each for each in live.status()["feeds"][0]["misses"] if each["class_name"] == "1"]
    missed = np.count_nonzero((toy.model(frames).argmax(axis=1) == 1) & (labels != 1))
    assert misses["reported"] == np.count_nonzero(labels == 1)
    assert 0 < missed <= misses["missed_at_most"] < np.count_nonzero(labels != 1) / 2


def test_of_many_classes_the_promise_names_only_the_weakest():
    misses = [Misses(f"class {at}", "2026-03", 1000, 0, missed) for at, missed in enumerate([5, 9, 70, 0, 12])]
    assert " ".join(_weakest(misses, video=False)) == (
        "Of 5 watched classes, class 2 has the weakest bound. "
        "In 2026-03, frames of class 2: 1,000 reported, and at most 70 missed (7.0%)."
    )
    assert len(_weakest(misses[:3], video=False)) == 3
