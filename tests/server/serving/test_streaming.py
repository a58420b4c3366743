"""Frames through a real agent and a real server."""

import json
import threading
import time
from datetime import UTC, datetime

import numpy as np
import pytest
import zmq
from PIL import Image

from edgepacb import Agent, AgentTimeoutError, EdgepacbError, FrameError
from edgepacb.protocol import liveness
from edgepacb_server import Bundle, evaluate
from tests import toy
from tests.live import rows, serving
from tests.processes import eventually, free_port
from tests.relay import Relay

FRAMES = toy.frames(1200, seed=2)


def test_labels_and_bytes_are_those_of_evaluate(toy_bundle):
    expected = evaluate(toy_bundle, FRAMES)
    with serving(toy_bundle) as live, Agent(live.url) as agent:
        results = list(agent.stream(FRAMES))
    assert expected.rounds.max() > 1
    assert [result.index for result in results] == list(range(len(FRAMES)))
    for served in ([vars_of(result) for result in results], rows(live.results)):
        assert [each["label"] for each in served] == expected.labels.tolist()
        assert [each["code_length"] for each in served] == expected.code_lengths.tolist()
        assert [each["rounds"] for each in served] == expected.rounds.tolist()


def vars_of(result):
    return {name: getattr(result, name) for name in result.__slots__}


def test_a_row_holds_what_the_sensor_said_as_text(toy_bundle, tmp_path):
    name = "=1+1'); DROP TABLE results; --\n\udc80"
    with serving(toy_bundle, "--results", tmp_path / "r.db") as live, Agent(live.url, name="pole 7") as agent:
        result = agent.classify(FRAMES[0], name=name, captured_at=datetime(2020, 1, 1, tzinfo=UTC))
    (row,) = rows(tmp_path / "r.db")
    assert (row["name"], row["sensor"], row["captured_at"]) == (result.name, "pole 7", 1577836800.0)
    assert row["name"].startswith(name[:-1])
    assert result.sigma2 <= row["sigma2"] <= 1.004 * result.sigma2
    assert (row["class_name"], row["score"]) == (result.class_name, pytest.approx(result.score))
    (certificate,) = rows(tmp_path / "r.db", "SELECT * FROM certificates")
    assert (row["certificate"], row["certified"]) == (certificate["id"], 1)
    assert json.loads(certificate["certificate"])["eta"] == 0.02


def test_the_agent_may_start_first_and_outlives_a_restart(toy_bundle):
    url = f"tcp://127.0.0.1:{free_port()}"
    with Agent(url) as agent:
        for frame in FRAMES[:2]:
            future = agent.submit(frame)
            assert not future.done()
            with serving(toy_bundle, "--bind", url):
                assert future.result(60).label == toy.model(frame[None]).argmax()


def test_with_no_server_a_call_ends_and_says_why():
    with pytest.raises(AgentTimeoutError, match="nothing answers"):
        with Agent(f"tcp://127.0.0.1:{free_port()}", timeout=0.5) as agent:
            pending = agent.submit(FRAMES[0])
            agent.classify(FRAMES[1])
    with pytest.raises(FrameError, match="closed first"):
        pending.result(0)
    with pytest.raises(EdgepacbError, match="closed"):
        agent.submit(FRAMES[0])


def test_cut_links_lose_and_repeat_nothing(toy_bundle, tmp_path):
    with serving(toy_bundle, "--results", tmp_path / "r.db", "--max-open-frames", 32) as live:
        with Relay(live.url, delay=0.002) as relay, Agent(relay.url) as agent:
            labels = []
            for result in agent.stream(FRAMES):
                labels.append(result.label)
                if result.index % 200 == 100:
                    relay.cut()
        assert relay.connections > 1
    assert labels == [row["label"] for row in rows(tmp_path / "r.db")] == evaluate(toy_bundle, FRAMES).labels.tolist()


@pytest.mark.parametrize("frame_follows", [True, False])
def test_a_connection_that_a_nat_forgot_is_replaced(toy_bundle, monkeypatch, frame_follows):
    monkeypatch.setattr("edgepacb.sensor.zmq_sender.PATIENCE", 0.6)
    monkeypatch.setattr(liveness, "SLOWEST_LINK", 1e6)  # or the patience for a policy may still stand
    monkeypatch.setattr(liveness, "KEEPALIVE", 1000 if frame_follows else 0.2)
    with serving(toy_bundle) as live, Relay(live.url) as relay, Agent(relay.url) as agent:
        agent.classify(FRAMES[0])
        before = relay.connections
        relay.forget()
        if not frame_follows:
            eventually(lambda: relay.connections > before)
        assert agent.classify(FRAMES[1]).index == 1
        assert relay.connections > before
        assert live.status()["sensors"][0]["sessions"] == 1


def test_ready_frames_share_messages(toy_bundle, keyring):
    lock = ("--key", keyring / "server.key", "--allow", keyring / "allowed", "--audit-rate", 0)
    url = f"tcp://127.0.0.1:{free_port()}"
    with Relay(url) as relay, Agent(relay.url, key=keyring / "sensor.key", server_key=keyring / "server.pub") as agent:
        futures = [agent.submit(frame) for frame in FRAMES]
        with serving(toy_bundle, "--bind", url, *lock):
            results = [future.result(60) for future in futures]
    assert relay.up - sum(result.code_length for result in results) < 8 * sum(result.rounds for result in results)


def test_a_slow_source_does_not_hold_back_a_label(toy_bundle):
    seen = threading.Event()

    def camera():
        yield FRAMES[0]
        assert seen.wait(60)
        yield FRAMES[1]
        raise OSError("the camera is gone")

    with serving(toy_bundle) as live, Agent(live.url) as agent:
        results = agent.stream(camera())
        assert next(results).index == 0
        seen.set()
        assert next(results).index == 1
        with pytest.raises(OSError, match="camera is gone"):
            next(results)


def test_frames_are_copied_fitted_and_taken_in_either_colour_order(toy_bundle):
    red_left = np.zeros((32, 32, 3), np.uint8)
    red_left[:, :16, 0] = red_left[:, 16:, 2] = 200  # red is brighter than blue
    with serving(toy_bundle) as live, Agent(live.url) as rgb, Agent(live.url, bgr=True) as bgr:
        assert bgr.classify(red_left).class_name == "right"
        assert rgb.classify(Image.fromarray(red_left)).class_name == "left"
        future = rgb.submit(red_left)
        red_left[:] = red_left[:, ::-1].copy()
        assert future.result(60).class_name == "left"


@pytest.mark.parametrize(
    ("frame", "options", "words"),
    [
        (None, {}, "None"),
        (np.full((8, 8), np.nan), {}, "NaN"),
        (FRAMES[0], {"captured_at": "noon"}, "Unix seconds"),
        (FRAMES[0], {"name": "n" * 2000}, "shorten"),
    ],
)
def test_bad_input_is_refused_at_once(frame, options, words):
    with Agent(f"tcp://127.0.0.1:{free_port()}") as agent, pytest.raises(ValueError, match=words):
        agent.submit(frame, **options)


def test_results_are_published_and_decoded_frames_kept(toy_bundle, tmp_path):
    outlets = ("--publish", "127.0.0.1:0", "--keep-dir", tmp_path / "kept", "--keep-limit", "40KiB")
    with serving(toy_bundle, *outlets) as live, Agent(live.url) as agent, zmq.Context.instance().socket(zmq.SUB) as sub:
        sub.subscribe(b"")
        sub.connect(live.publish)
        results = []
        while len(results) < 20 or not sub.poll(0):
            results.append(agent.classify(FRAMES[len(results)]))
        row = sub.recv_json()
    assert row["label"] == results[row["seq"]].label
    assert len(list((tmp_path / "kept").iterdir())) == 10
    decoded = np.array(Image.open(tmp_path / "kept" / f"{row['stream']}-{results[-1].index}.png"), float)
    assert np.mean((decoded - FRAMES[results[-1].index]) ** 2) == pytest.approx(results[-1].sigma2)


def test_a_new_bundle_is_taken_while_frames_flow(toy_bundle, tmp_path, caplog):
    old = Bundle.load(toy_bundle)
    new = Bundle.exact(old.predictor, old.goal)
    expected = {bundle.id: evaluate(bundle, FRAMES).code_lengths for bundle in (old, new)}

    def frames():
        for index in range(10**6):
            if live.guarantee.base.id == new.id and index % len(FRAMES) == 0:
                yield from FRAMES
                return
            time.sleep(0.0002)
            yield FRAMES[index % len(FRAMES)]

    with serving(toy_bundle, "--results", tmp_path / "r.db") as live, Relay(live.url) as relay:
        toy_bundle.write_bytes(b"half a file")
        eventually(lambda: "the old one stays" in caplog.text)
        with Agent(relay.url) as agent:
            for result in agent.stream(frames()):
                if result.index == 0:
                    new.save(toy_bundle)
        assert relay.connections == 1
    recorded = rows(tmp_path / "r.db")
    assert {row["certificate"] for row in recorded} == set(expected)
    assert all(row["code_length"] == expected[row["certificate"]][row["seq"] % len(FRAMES)] for row in recorded)
    assert all(row["certified"] for row in recorded)
