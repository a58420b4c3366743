"""Damaged spools, encoders that raise, other processes and unruly callbacks: no frame is lost, and none blocks."""

import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from edgepacb import Agent, EdgepacbError, FrameError
from edgepacb.errors import StorageError
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.sensor.spool import Spool
from tests import toy
from tests.live import rows, serving
from tests.processes import ROOT, eventually, free_port

FRAMES = toy.frames(5, seed=2)


def offline(**options):
    return Agent(f"127.0.0.1:{free_port()}", timeout=0.2, **options)


def spooled(folder):
    return [row["position"] for row in rows(folder / "spool.db", "SELECT position FROM frames")]


def test_a_moved_spool_is_an_error_and_drops_nothing(tmp_path):
    with offline(spool=tmp_path / "spool", when_full="drop") as agent:
        for frame in FRAMES:
            agent.submit(frame)
        (tmp_path / "spool").rename(tmp_path / "moved")
        with pytest.raises(StorageError, match="deleted or moved"):
            agent.submit(FRAMES[0])
    assert spooled(tmp_path / "moved") == [0, 1, 2, 3, 4]


def test_damaged_rows_are_set_aside_and_the_rest_are_sent(toy_bundle, tmp_path, caplog):
    damages = ["samples = zeroblob(64)", "layout = x'c1'", "name = CAST(x'ff' AS TEXT)", "stream = 7", "position = 'x'"]
    with offline(spool=tmp_path / "spool") as agent:
        for frame in [*FRAMES, *FRAMES]:
            agent.submit(frame, name="", captured_at=-0.0)
    with closing(sqlite3.connect(tmp_path / "spool" / "spool.db")) as sql, sql:
        for number, damage in enumerate(damages):
            sql.execute(f"UPDATE frames SET {damage} WHERE seq = {2 * number}")
    results = []
    with serving(toy_bundle) as live:
        Agent(live.url, spool=tmp_path / "spool", on_result=results.append, timeout=5).close()
    assert [result.index for result in results] == [1, 3, 5, 7, 9]
    assert (spooled(tmp_path / "spool"), len(list((tmp_path / "spool" / "failed").iterdir()))) == ([], 5)
    assert caplog.text.count("is damaged") == 5


def test_a_row_that_sqlite_cannot_read_blocks_no_other(toy_bundle, tmp_path, caplog):
    with offline(spool=tmp_path / "spool") as agent:
        agent.submit(np.full((200, 200), 77, "uint8"))
        agent.submit(FRAMES[0])
    content = bytearray((file := tmp_path / "spool" / "spool.db").read_bytes())
    page = next(at for at in range(0, len(content), 4096) if content[at + 4 : at + 4096] == bytes([77]) * 4092)
    content[page : page + 4] = b"\xff" * 4  # the link to the row's next page
    file.write_bytes(content)
    results = []
    with serving(toy_bundle) as live:
        Agent(live.url, spool=tmp_path / "spool", on_result=results.append, timeout=5).close()
    assert [result.index for result in results] == [1]
    assert "cannot be read" in caplog.text


@pytest.mark.parametrize("version", [1, 2])
def test_a_frozen_spool_opens_whole_and_takes_more(version, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "frozen" / f"spool-{version}", tmp_path / "spool")
    with offline(spool=folder) as agent:
        agent.submit(FRAMES[0])
    with closing(Spool(folder)) as spool:
        image, window, new = spool.read()
        assert spool.has_taken(("a file", 7))
    assert (image.name, image.frame.tobytes(), window.names) == ("gate.png", bytes(range(64)), ("x", "y"))
    assert np.array_equal(new.frame, FRAMES[0])
    assert rows(folder / "spool.db", "PRAGMA user_version") == [{"user_version": 3}]


@pytest.mark.parametrize("failures", [1, 99])
def test_a_frame_whose_encoder_raises_is_tried_twice(toy_bundle, monkeypatch, failures):
    real, tries = Policy.pieces, []

    def pieces(policy, frame, *stream):
        if np.array_equal(frame, FRAMES[1]) and len(tries) < failures:
            tries.append(1)
            raise MemoryError
        yield from real(policy, frame, *stream)

    with serving(toy_bundle) as live, Agent(live.url, timeout=3) as agent:
        monkeypatch.setattr(Policy, "pieces", pieces)
        futures = [agent.submit(frame) for frame in FRAMES]
    errors = {index: str(future.exception()) for index, future in enumerate(futures) if future.exception()}
    assert errors == ({} if failures == 1 else {1: "frame 1 has no label: its encoder raised MemoryError()"})
    assert len(tries) == min(failures, 2)


PROCESSES = """
import multiprocessing, os, sys, threading, time, numpy, edgepacb
url, spool, frame = sys.argv[1], sys.argv[2], numpy.zeros((8, 8), "uint8")

def forgetful():
    agent = edgepacb.Agent(url, name="child")
    threading.Timer(0.1, lambda: [agent.submit(frame) for _ in range(50)]).start()
    agent.submit(frame)

with edgepacb.Agent(url, spool=spool, name="parent") as agent:
    agent.classify(frame)
    if not os.fork():
        try:
            agent.submit(frame)
        except edgepacb.EdgepacbError as error:
            print(error, flush=True)
        sys.exit()
    assert os.wait()[1] == 0
    agent.classify(frame)
child = multiprocessing.get_context("fork").Process(target=forgetful)
child.start()
child.join()
"""


def test_a_forked_agent_refuses_and_a_childs_own_sends_all(toy_bundle, tmp_path):
    with serving(toy_bundle, "--results", tmp_path / "r.db") as live:
        command = [sys.executable, "-c", PROCESSES, live.url, tmp_path / "spool"]
        ran = subprocess.run(command, capture_output=True, text=True, check=True, timeout=50)
    sensors = [row["sensor"] for row in rows(tmp_path / "r.db")]
    assert ("before fork()" in ran.stdout, sensors.count("parent"), sensors.count("child")) == (True, 2, 51)
    assert spooled(tmp_path / "spool") == []


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda agent: sys.exit(), "set an Event"),
        (lambda agent: 1 / 0, "on_result raised"),
        (lambda agent: agent.classify(FRAMES[0]), "use another thread"),
        (lambda agent: next(agent.stream(FRAMES)), "use another thread"),
    ],
)
def test_on_result_cannot_kill_or_block_the_sender(toy_bundle, caplog, act, words):
    heard = []

    def on_result(result):
        heard.append(result.index)
        act(agent)

    with serving(toy_bundle) as live, Agent(live.url, on_result=on_result, timeout=3) as agent:
        assert [agent.classify(frame).index for frame in FRAMES[:2]] == heard == [0, 1]
    assert words in caplog.text


def test_on_result_may_close_the_agent(toy_bundle, tmp_path):
    heard, submitted = [], threading.Event()

    def on_result(result):
        assert submitted.wait(10)
        agent.close()
        heard.append(result.index)

    with serving(toy_bundle) as live:
        agent = Agent(live.url, spool=tmp_path / "spool", on_result=on_result)
        first, *rest = [agent.submit(frame) for frame in FRAMES]
        submitted.set()
        assert first.result(10).index == 0
        assert all(isinstance(future.exception(10), FrameError) for future in rest)
    with pytest.raises(EdgepacbError, match="closed"):
        agent.submit(FRAMES[0])
    assert (heard, spooled(tmp_path / "spool")) == ([0], [1, 2, 3, 4])


@pytest.mark.parametrize("addresses", [["::1"], ["::1", "127.0.0.1"]])
def test_a_name_reaches_a_server_on_its_ipv6_address(toy_bundle, monkeypatch, addresses):
    real, port = socket.getaddrinfo, free_port()

    def getaddrinfo(host, *arguments, **options):
        hosts = addresses if host == "six.localhost" else [host]
        return [found for each in hosts for found in real(each, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    with serving(toy_bundle, "--bind", f"[::1]:{port}"), Agent(f"six.localhost:{port}", timeout=5) as agent:
        assert agent.classify(FRAMES[0]).index == 0


def test_an_agent_that_ends_reports_its_last_backlog(toy_bundle, monkeypatch):
    real, pings = wire.decode_sensor_message, []

    def decode(data):
        if isinstance(message := real(data), m.Ping):
            pings.append(message.backlog)
        return message

    def on_result(result):
        if result.index == 0:  # the next report is the last that falls due
            monkeypatch.setattr("edgepacb.protocol.liveness._REPORT_EVERY", 0)
        if any(pings):
            monkeypatch.setattr("edgepacb.protocol.liveness._REPORT_EVERY", 999)

    monkeypatch.setattr(wire, "decode_sensor_message", decode)
    with serving(toy_bundle, "--max-open-frames", 2) as live, Agent(live.url, on_result=on_result) as agent:
        assert len(list(agent.stream(toy.frames(100, seed=3)))) == 100
        agent.close()
        eventually(lambda: pings[-1] == 0, 5)
    assert any(pings)


def test_spooling_after_a_delay_writes_nothing_while_the_link_keeps_up(toy_bundle, tmp_path):
    with serving(toy_bundle) as live, Agent(live.url, spool=tmp_path / "spool", spool_after=60) as agent:
        before = (tmp_path / "spool" / "spool.db").stat().st_mtime_ns
        time.sleep(0.02)
        assert len(list(agent.stream(FRAMES))) == len(FRAMES)
    assert (tmp_path / "spool" / "spool.db").stat().st_mtime_ns == before


def test_spooling_after_a_delay_writes_what_is_overdue_and_the_rest_at_the_end(toy_bundle, tmp_path):
    def written():
        return spooled(shutil.copytree(tmp_path / "spool", tmp_path / "copy", dirs_exist_ok=True))

    with offline(spool=tmp_path / "spool", spool_after=0.05) as agent:
        agent.submit(FRAMES[0])
        eventually(lambda: not agent._queue.spool._unwritten)
        assert written() == [0]
    with offline(spool=tmp_path / "spool", spool_after=60) as agent:
        agent.submit(FRAMES[1], name="second")
        assert written() == [0]
    results = []
    with serving(toy_bundle) as live:
        with Agent(live.url, spool=tmp_path / "spool", spool_after=60, on_result=results.append) as agent:
            agent.submit(FRAMES[2], name="third")
    assert ([result.name for result in results], written()) == ([None, "second", "third"], [])
