"""The agent's callbacks, closing and reading ahead, against a real server."""

import threading
import time
from contextlib import closing

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.sensor.spool import Spool
from tests import toy
from tests.live import serving
from tests.processes import free_port

FRAMES = toy.frames(20, seed=2)


def test_no_callback_runs_after_close_and_each_frame_is_heard_or_kept(toy_bundle, tmp_path):
    heard, started = [], threading.Event()

    def slow(result):
        started.set()
        time.sleep(0.8)
        heard.append(result.index)

    with serving(toy_bundle) as live:
        agent = Agent(live.url, spool=tmp_path / "spool", on_result=slow, timeout=0.01)
        for frame in FRAMES:
            agent.submit(frame)
        assert started.wait(60)
        agent.close()
        at_close = list(heard)
        agent._sender.join(60)
    with closing(Spool(tmp_path / "spool")) as spool:
        kept = [entry.position for entry in spool.read()]
    assert heard == at_close
    assert kept and heard + kept == list(range(len(FRAMES)))


def test_a_stream_reads_only_a_few_megabytes_ahead():
    read = []

    def frames():
        while True:
            read.append(1)
            yield np.zeros((1000, 1000), "uint8")

    with Agent(f"127.0.0.1:{free_port()}", timeout=0.3) as agent:
        with pytest.raises(TimeoutError):
            next(agent.stream(frames()))
    assert 1 < len(read) <= 10


def test_bgr_is_swapped_in_any_layout_and_a_dark_frame_stays_dark(toy_bundle, tmp_path):
    red_left = np.zeros((8, 8, 3), np.uint8)
    red_left[:, :4, 2] = red_left[:, 4:, 0] = 200  # in OpenCV's order; red is brighter than blue
    dark = np.eye(8)
    with serving(toy_bundle) as live, Agent(live.url, bgr=True) as agent:
        for form in (red_left.transpose(2, 0, 1), red_left[None]):
            assert agent.classify(form).class_name == "left"
        agent.classify(200 * dark)
        as_floats, as_bytes = agent.classify(dark), agent.classify(dark.astype("uint8"))
    assert (as_floats.code_length, as_floats.sigma2) == (as_bytes.code_length, as_bytes.sigma2)
