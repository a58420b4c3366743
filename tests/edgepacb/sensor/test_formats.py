"""A video's spool, as this version writes it: it must open in every later release."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from edgepacb.frames import FrameSpec
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.preparing import Preparer, fitted
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.spool import Spool
from tests.processes import ROOT

SPEC = FrameSpec((16, 16, 3), "uint8", "image")


@pytest.fixture
def folder(tmp_path):
    """Four frames of a camera's packets, of which the last is a stand-in, and one frame that is fitted to SPEC."""
    return shutil.copytree(ROOT / "tests" / "frozen" / "spool-3-video", tmp_path / "spool")


def taken(queue):
    lane = Lane(queue, queue.live, Preparer((), live=True, keeps=False))
    return lane.take(9, next(queue.spool.read()).stream)


def test_a_videos_spool_opens_whole(folder):
    with closing(FrameQueue(Spool(folder), "wait", print, print)) as queue:
        entries, (gap,) = taken(queue), queue.gaps.unreported
    frames, _, originals = zip(*(fitted(entry, SPEC) for entry in entries), strict=True)
    assert np.mean(frames, axis=(1, 2, 3)) == pytest.approx([50, 200, 200, 200, 120], abs=1)
    assert (originals, gap[:3]) == ((True, True, True, False, True), (1500, 2500, "camera down"))
    frame, size, original = fitted(entries[-1], FrameSpec((8, 8), "uint8", "image", fit="stretch"))
    assert (frame.tolist(), size, original) == ([[120] * 8] * 8, (32, 48), False)


def test_a_damaged_packet_fails_only_the_frames_that_need_it_and_they_are_a_gap(folder):
    with closing(sqlite3.connect(folder / "spool.db")) as sql, sql:
        sql.execute("UPDATE parts SET data = x'00' WHERE recording = 0 AND number = 1")
    with closing(FrameQueue(Spool(folder), "wait", print, print)) as queue:
        assert [entry.position for entry in taken(queue)] == [4]
        assert queue.gaps.unreported[-1][:3] == (1_700_000_000_000, 1_700_000_003_000, "frames dropped")
    with closing(sqlite3.connect(folder / "spool.db")) as sql:
        assert sql.execute("SELECT id FROM recordings").fetchall() == [(4,)]
