"""A toy fixed camera: a textured wall, across which a bright square sometimes walks."""

import av
import numpy as np
from scipy.ndimage import uniform_filter

SIDE, SQUARE = 64, 12
WALL = uniform_filter(np.random.default_rng(0).uniform(0, 160, (SIDE, SIDE, 3)), (3, 3, 1))

seen = []  # the size of each batch that `detector` was given


def scene(left, noise=0):
    frame = WALL + noise
    if left is not None:
        frame[24 : 24 + SQUARE, left : left + SQUARE] += 90
    return frame.clip(0, 255).astype(np.uint8)


def clip(count, seed):
    """Spells of 25 empty frames and 15 with the square, with a sensor's noise."""
    random = np.random.default_rng(seed)
    lefts = [None if at % 40 < 25 else 3 * (at % 40 - 25) + at // 40 % 4 + seed % 4 for at in range(count)]
    return np.array([scene(left, random.normal(0, 2, WALL.shape)) for left in lefts])


def _squares(frames):
    return uniform_filter(frames.mean(axis=3), (1, SQUARE, SQUARE), mode="constant").reshape(len(frames), -1)


def brightest(frames):
    return _squares(frames).max(axis=1)


def detector(frames):
    seen.append(len(frames))
    found = []
    for levels in _squares(frames):
        y, x = np.array(divmod(levels.argmax(), SIDE)) - SQUARE / 2
        found.append(([[x, y, x + SQUARE, y + SQUARE]], [1 / (1 + np.exp((150 - levels.max()) / 8))], [0]))
    return [tuple(map(np.array, each)) for each in found]


def save(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10, width=SIDE, height=SIDE, pix_fmt="bgr0")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
