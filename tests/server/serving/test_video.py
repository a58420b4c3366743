"""A fixed camera, from calibration through a real server and agent."""

import itertools
import shutil
import sys
import time
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from scipy.stats import binom

from edgepacb import Agent, FrameError, compress
from edgepacb.cli import main
from edgepacb.errors import RejectedError, UsageError
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.sensor import SensorEnd
from edgepacb.sensor.connection import Connection
from edgepacb_server import Bundle, calibrate, evaluate
from tests import camera
from tests.live import Peer, rows, serving
from tests.processes import eventually
from tests.relay import Relay

STREAM = camera.clip(160, seed=2)
NO_AUDITS = ("--slack", 10**9)


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "video.bundle"
    calibrate(camera.detector, camera.clip(160, seed=1), eta=0.1, min_score=0.5, video=True, codec="h264").save(path)
    return path


@pytest.fixture
def bundle(calibrated, tmp_path):
    return shutil.copy(calibrated, tmp_path / "video.bundle")


@pytest.fixture
def sent(monkeypatch):
    """Every message of pieces that an agent in this process sends."""
    messages, send = [], Connection.send

    def spy(self, message, afford):
        if isinstance(message, m.Pieces):
            messages.append(message)
        return send(self, message, afford)

    monkeypatch.setattr(Connection, "send", spy)
    return messages


def test_video_takes_a_fraction_of_the_bytes_and_claims_no_confidence(bundle):
    result, loaded = evaluate(bundle, STREAM), Bundle.load(bundle)
    with serving(bundle, *NO_AUDITS) as live, Agent(live.url) as agent:
        errors = [each.sigma2 for each in agent.stream(STREAM)]
    stills = [len(bytes(compress(frame, max_sigma2=error))) for frame, error in zip(STREAM, errors, strict=True)]
    assert binom.sf(result.flips - 1, result.frames, 0.1) > 0.001
    assert np.mean(result.code_lengths == 0) > 0.4
    assert result.mean_code_length < np.mean(stills) / 2
    assert (loaded.estimate, loaded.certificate.bound, loaded.policy.ladder[-1]) == (True, 1, 0)
    assert "Certified" not in loaded.certificate.summary()


def test_the_agent_equals_evaluate_and_the_model_sees_only_new_pictures(bundle):
    expected = evaluate(bundle, STREAM)
    with serving(bundle, *NO_AUDITS) as live, Agent(live.url) as agent:
        camera.seen.clear()
        results = list(agent.stream(STREAM))
    assert [each.detections for each in results] == expected.answers
    assert [each.code_length for each in results] == expected.code_lengths.tolist()
    assert sum(camera.seen) <= np.count_nonzero(expected.code_lengths) + np.sum(expected.rounds - 1)


def test_unchanged_frames_share_a_message_and_a_change_does_not_wait(bundle, sent, monkeypatch):
    monkeypatch.setattr("edgepacb.protocol.sensor.SHARING_SECONDS", 200.0)
    with serving(bundle, *NO_AUDITS) as live, Agent(live.url) as agent:
        assert agent.classify(camera.scene(None)).code_length
        assert not agent.classify(camera.scene(None)).code_length  # a caller who waits is not kept waiting
        for _ in range(5):
            agent.submit(camera.scene(None))
            time.sleep(0.03)
        assert agent.submit(camera.scene(20)).result(60).code_length
        assert [len(each.openings) for each in sent if each.openings] == [1, 1, 6]
        monkeypatch.setattr("edgepacb.protocol.sensor.SHARING_SECONDS", 0.05)
        assert not agent.submit(camera.scene(20)).result(60).code_length


def test_a_damaged_packet_fails_its_frame_alone(bundle, monkeypatch):
    frames, send, done = [camera.scene(at) for at in range(0, 40, 4)], Connection.send, []

    def damaging(self, message, afford):
        if isinstance(message, m.Pieces) and 0 <= (at := 4 - message.first_seq) < len(message.openings) and not done:
            done.append(piece := message.openings[at].part)
            flipped = piece._replace(payload=piece.payload[:-2] + b"\x55" + piece.payload[-1:])
            message.openings[at] = message.openings[at]._replace(part=flipped)
        return send(self, message, afford)

    monkeypatch.setattr(Connection, "send", damaging)
    with serving(bundle, *NO_AUDITS) as live, Agent(live.url) as agent:
        futures = [agent.submit(frame) for frame in frames]
        with pytest.raises(FrameError, match="cannot decode"):
            futures[4].result(60)
        results = [future.result(60) for future in futures[5:]]
    afresh = evaluate(bundle, frames[5:])
    assert [each.detections for each in results] == afresh.answers
    assert [each.code_length for each in results] == afresh.code_lengths.tolist()


def test_a_cut_link_and_a_new_bundle_resume_with_a_keyframe_and_lose_nothing(bundle, tmp_path):
    def coarser():
        options = {"eta": 0.3, "min_score": 0.5, "video": True, "codec": "vp9", "max_rounds": 1}
        return calibrate(camera.detector, camera.clip(40, seed=1), **options)

    with serving(bundle, "--results", tmp_path / "r.db", *NO_AUDITS) as live:
        with Relay(live.url) as relay, Agent(relay.url) as agent:
            futures = [agent.submit(frame) for frame in STREAM[:80]]
            futures[20].result(60)
            relay.cut()
            (replacement := coarser()).save(bundle)
            futures += [agent.submit(frame) for frame in STREAM[80:120]]
            eventually(lambda: live.status()["bundle"] == replacement.id)
            futures += [agent.submit(frame) for frame in STREAM[120:]]
    recorded, originals = rows(tmp_path / "r.db"), evaluate(bundle, STREAM).original_answers
    assert [row["seq"] for row in recorded] == list(range(160))
    assert len({row["certificate"] for row in recorded}) == 2
    assert np.mean([len(a.result().detections) != len(b) for a, b in zip(futures, originals, strict=True)]) < 0.3


@pytest.mark.parametrize(("model", "options"), [("detector", "--min-score 0.5"), ("brightest", "--tolerance 20")])
def test_a_cold_start_begins_at_a_cautious_quality_under_the_ledger(model, options, tmp_path):
    arguments = ["--video", "--eta", 0.05, "--shape", "64,64,3", "--state", tmp_path, *options.split()]
    with serving(f"tests.camera:{model}", *arguments, *NO_AUDITS) as live, Agent(live.url) as agent:
        results = list(agent.stream(STREAM[:60]))
    assert all(not each.certified and each.sigma2 > 0 for each in results)
    assert np.mean([each.code_length for each in results]) < STREAM[0].nbytes / 30


def test_cameras_beyond_the_memory_limit_are_refused(bundle):
    with serving(bundle, "--video-memory", "20MB") as live:
        peers = [Peer(live.url) for _ in range(8)]
        replies = [peer.greet(name=f"camera {number}") for number, peer in enumerate(peers)]
        for peer in peers:
            peer.socket.close()
    assert [kind for kind, _ in itertools.groupby(map(type, replies))] == [m.Welcome, m.Refusal]
    assert "--video-memory" in replies[-1].reason


def test_a_sensor_without_pyav_is_told_what_to_install(bundle, monkeypatch):

    welcome = wire.decode_server_message(wire.encode(m.Welcome(4, Bundle.load(bundle).policy)))
    monkeypatch.setitem(sys.modules, "edgepacb.codecs.video.stream", None)
    with pytest.raises(RejectedError, match=r"\.\[video\]"):
        SensorEnd(m.Hello(bytes(8), "s", b"")).receive(welcome)


def test_video_says_what_it_needs(tmp_path, caplog):
    with pytest.raises(UsageError, match="--video goes with"):
        calibrate(camera.detector, STREAM, eta=0.1, codec="h265")
    camera.save(tmp_path / "clip.mkv", STREAM[:60])
    arguments = ["calibrate", "tests.camera:brightest", str(tmp_path / "clip.mkv"), "-o", str(tmp_path / "b")]
    assert main([*arguments, "--tolerance", "20", "--eta", "0.01"]) == 1
    assert "--video will take far fewer bytes" in caplog.text


def test_cameras_that_have_left_give_up_their_memory_and_keep_their_visits(bundle, monkeypatch):
    monkeypatch.setattr("edgepacb_server.serving.guarantee.cameras._MOST_ABSENT", 1)
    for name, value in (("_ABSENT_BYTES", 3 * STREAM[0].nbytes), ("_ABSENT_SECONDS", 0), ("_CHECK_SECONDS", 0)):
        monkeypatch.setattr(f"edgepacb_server.serving.page.latest.{name}", value)
    with serving(bundle, *NO_AUDITS) as live:
        for name in "abcde":
            with Agent(live.url, feed=name) as agent:
                assert agent.classify(camera.scene(20)).detections
        cameras, first = live.guarantee.cameras, live.server.pipeline.feeds.by_name["a"]
        eventually(lambda: list(cameras.by_feed) == ["e"])
        [tallies] = cameras.find(first).visits.months.values()
        assert [each.reported for each in tallies.values()] == [1]
        assert urlopen(f"{live.page}feed/latest.jpg?feed=e").status == 200
        with pytest.raises(HTTPError, match="404"):
            urlopen(f"{live.page}feed/latest.jpg?feed=a")
