import sqlite3
from contextlib import closing

import numpy as np
import pytest

from edgepacb import Agent, AgentTimeoutError, FrameError
from edgepacb.errors import StorageError
from edgepacb.sensor.entry import ENTRY_OVERHEAD, Entry, Picture
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.preparing import Preparer
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.spool import Spool
from edgepacb.storage.archive import Archive
from tests.processes import free_port

FRAME = np.arange(6, dtype=np.int16).reshape(2, 3)
CHARGE = FRAME.nbytes + ENTRY_OVERHEAD


def offline(**options):
    return Agent(f"127.0.0.1:{free_port()}", timeout=0.2, **options)


def entry(spool, frame):
    return Entry(spool.next_seq, spool.stream, 0, None, 0.0, Picture(frame))


def test_frames_outlive_the_agent_whole_and_keep_their_identity(tmp_path):
    frames = [FRAME, np.linspace(0, 1, 5).astype(">f8"), np.zeros((4, 4, 3), np.uint8)[::-1]]
    for frame in frames:
        with offline(spool=tmp_path) as agent:
            agent.submit(frame, name="n", captured_at=1.5)
    with closing(Spool(tmp_path)) as spool:
        entries = list(spool.read())
    assert [(entry.seq, entry.name, entry.captured_at) for entry in entries] == [(seq, "n", 1.5) for seq in range(3)]
    assert all(np.array_equal(entry.frame, frame) for entry, frame in zip(entries, frames, strict=True))
    assert len({entry.stream for entry in entries} | {spool.stream}) == 4


def test_a_backlog_is_read_a_few_megabytes_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("edgepacb.sensor.lane._HELD_BYTES", 2 << 20)
    with closing(FrameQueue(spool := Spool(tmp_path), "wait", print, print)) as queue:
        for _ in range(3):
            queue.put(entry(spool, np.zeros(1 << 20, np.uint8)))
        lane = Lane(queue, queue.live, Preparer((), live=False, keeps=False))
        assert [len(lane.take(9, spool.stream)) for _ in range(2)] == [2, 0]


def test_a_deleted_spool_accepts_nothing(tmp_path):
    with offline(spool=tmp_path) as agent:
        (tmp_path / "spool.db").unlink()
        with pytest.raises(StorageError, match="deleted or moved"):
            agent.submit(FRAME)


def test_two_agents_cannot_share_a_spool(tmp_path):
    Spool(tmp_path).close()
    with closing(Spool(tmp_path)), pytest.raises(StorageError, match="Another process"):
        Spool(tmp_path)


def test_a_spool_from_a_later_release_is_not_touched(tmp_path):
    Spool(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "spool.db")) as sql:
        sql.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="upgrade"):
        Spool(tmp_path)


@pytest.mark.parametrize("durable", [False, True])
def test_at_the_limit_a_live_source_drops_its_oldest(tmp_path, durable):
    with offline(spool=tmp_path if durable else None, spool_limit=3 * CHARGE, when_full="drop") as agent:
        futures = [agent.submit(FRAME) for _ in range(5)]
        assert [future.done() for future in futures] == [True, True, False, False, False]
        assert agent._queue.dropped == 2
        with pytest.raises(FrameError, match=r"frame 0 .* full"):
            futures[0].result()


def test_at_the_limit_any_other_source_waits():
    with offline(spool_limit=CHARGE) as agent:
        future = agent.submit(FRAME)
        with pytest.raises(AgentTimeoutError):
            agent.submit(FRAME)
        assert not future.done()


def test_a_full_disk_accepts_nothing_that_it_cannot_keep(tmp_path, caplog):
    large = np.zeros(100_000, np.uint8)
    spool = Spool(tmp_path)
    with closing(FrameQueue(spool, "wait", print, print)) as queue:
        spool._file._database._connection.execute("PRAGMA max_page_count = 1")  # as SQLite meets a full disk
        with pytest.raises(StorageError, match="Free some disk space"):
            queue.put(entry(spool, large))
        assert queue.put(entry(spool, FRAME), ("file", 0))
        assert not queue.put(entry(spool, large), ("file", 1))
        assert [spool.has_taken(("file", position)) for position in (0, 1)] == [True, False]
    assert "counts as full" in caplog.text


def test_an_archive_keeps_its_limit_across_runs_and_deletes_only_its_own(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for seq in range(4):
        Archive(tmp_path, 8192, rotate=True).add(bytes(8), seq, FRAME)
    assert sorted(path.name[-5:] for path in tmp_path.iterdir()) == ["2.npy", "3.npy", "s.txt"]
    assert np.array_equal(np.load(next(tmp_path.glob("*-3.npy"))), [FRAME])
    with pytest.raises(StorageError, match="limit"):
        Archive(tmp_path, 8192, rotate=False).add(bytes(8), 4, FRAME)


def test_a_delayed_spool_gives_each_frame_once_wherever_it_is_when_written(tmp_path):
    with closing(Spool(tmp_path)) as spool:
        for position in range(3):
            spool.append(entry(spool, FRAME), ("file", position), 60)
        labelled, in_flight, _ = spool.read()
        spool.remove([labelled])
        spool.write()
        spool.append(entry(spool, FRAME), ("file", 3), 60)
        assert [each.seq for each in spool.read(1)] == [2, 3]
        assert [spool.has_taken(("file", position)) for position in (3, 4)] == [True, False]
        spool.remove([in_flight])
    with closing(Spool(tmp_path)) as spool:
        assert [each.seq for each in spool.read()] == [2, 3]
        assert [spool.has_taken(("file", position)) for position in (3, 4)] == [True, False]
