"""Which frames wake the sender."""

from contextlib import closing

import numpy as np
import pytest

from edgepacb.codecs.video.stillness import Motion
from edgepacb.sensor.entry import Entry, Picture
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.spool import Spool

STILL, MOVING = Motion(True, False), Motion(False, False)


@pytest.mark.parametrize(
    ("motions", "interval", "tell", "waking"),
    [
        ([MOVING] * 12, 0.1, None, [0, 5, 10]),
        ([STILL] * 7 + [MOVING] * 2, 0.1, None, [4, 7]),  # the first change does not wait
        ([MOVING] * 3, 1.0, None, [0, 1, 2]),  # nor does a slow camera's, which would get no company
        ([MOVING] * 3, 0.1, print, [0, 1, 2]),  # nor one that a caller may wait for
        ([None] * 3, 0.1, None, [0, 1, 2]),  # nor a frame that is no video's
    ],
)
def test_a_cameras_frames_are_coded_several_at_a_time(motions, interval, tell, waking):
    woken = []
    with closing(FrameQueue(Spool(), "drop", print, print)) as queue, queue.changed:
        queue.live.wake = lambda: woken.extend([entry.position for entry in queue.read(queue.live)][-1:])
        for at, motion in enumerate(motions):
            queue.live.wanted = True
            queue.put(Entry(0, b"", at, None, at * interval, Picture(np.zeros(4)), motion=motion), tell=tell)
    assert woken == waking
