"""A model that stalls on one frame until a test releases it, and counts what it sees."""

import threading
from collections import Counter

import numpy as np

from tests import toy

STALLING = np.full((8, 8), 7, np.uint8)
released, seen = threading.Event(), Counter()


def model(frames):
    seen.update(frame.tobytes() for frame in frames)
    if (frames == STALLING).all(axis=(1, 2)).any():
        assert released.wait(60)
    return toy.lead(frames)
