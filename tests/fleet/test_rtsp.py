"""A video bundle on a real RTSP stream, through a cut link and restarts of both ends."""

import shutil
import signal
from collections import defaultdict
from contextlib import ExitStack

import pytest

from edgepacb_server import calibrate
from tests import camera
from tests.live import rows
from tests.processes import Process, Serve, eventually, free_port
from tests.relay import Relay
from tests.rtsp import rtsp_camera

pytestmark = [pytest.mark.fleet, pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs MediaMTX on the PATH")]


def test_no_frame_is_missing_but_in_the_gaps_that_kills_leave(tmp_path):
    bundle, results, port, camera_port = tmp_path / "bundle", tmp_path / "r.db", free_port(), free_port()
    calibrate(camera.detector, camera.clip(160, seed=1), eta=0.1, min_score=0.5, video=True).save(bundle)

    with ExitStack() as stack:
        stack.enter_context(rtsp_camera(tmp_path, "rtsp", camera_port, camera.clip(160, seed=2)))
        relay = stack.enter_context(Relay(f"127.0.0.1:{port}", delay=0.02))

        def start_server():
            server = stack.enter_context(Serve(bundle, "--bind", f"127.0.0.1:{port}", "--results", results))
            assert server.url
            return server

        def start_agent():
            source = f"rtsp://admin:secret@127.0.0.1:{camera_port}/cam"
            return stack.enter_context(Process("agent", source, "--server", relay.url, "--spool", tmp_path / "spool"))

        def go_on():
            wanted = len(rows(results)) + 60
            eventually(lambda: len(rows(results)) >= wanted, 200)

        server, agent = start_server(), start_agent()
        for _ in range(2):
            go_on()
            relay.cut()
            go_on()
            server.kill()
            server = start_server()
            go_on()
            agent.kill()
            agent = start_agent()
        go_on()
        eventually(lambda: len({row["stream"] for row in rows(results)}) == 3)  # those rows may be from the spool
        agent.popen.send_signal(signal.SIGTERM)
        assert agent.wait() == 0, agent.log

    recorded, seqs = rows(results), defaultdict(list)
    for row in recorded:
        seqs[row["stream"]].append(row["seq"])
    assert [each == list(range(each[0], each[-1] + 1)) for each in seqs.values()] == [True] * 3
    assert len(rows(results, "SELECT * FROM gaps WHERE reason = 'agent stopped'")) == 2
    assert 0.15 < sum(row["detections"] != "[]" for row in recorded) / len(recorded) < 0.55
