"""A toy fixed camera: a textured wall, across which a bright square sometimes walks."""

import av
import numpy as np
from scipy.ndimage import uniform_filter

SIDE, SQUARE = 64, 12
WALL = uniform_filter(np.random.default_rng(0).uniform(0, 160, (SIDE, SIDE, 3)), (3, 3, 1))

_GRAIN = np.indices((SIDE, SIDE)).sum(axis=0) % 2 * 2 - 1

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


def lit(frames, light, seed=0):
    """The frames in another light, with a sensor's noise."""
    random = np.random.default_rng(seed)
    return [(frame * light + random.normal(0.5, 1, frame.shape)).clip(0, 255).astype(np.uint8) for frame in frames]


def visit(by=90, count=15):
    """The square crosses, brighter than the wall by so much. Its score is near the least one at about 70."""
    frames = np.repeat(WALL[np.newaxis], count, axis=0)
    for number, frame in enumerate(frames):
        frame[24 : 24 + SQUARE, 3 * (number % 16) :][:, :SQUARE] += by
    return frames


def lurker(left):
    """A visitor who changes the picture, and whom the model knows only by a grain that no base keeps."""
    frame = WALL.copy()
    frame[24 : 24 + SQUARE, left : left + SQUARE] += (
        20 + 1.5 * _GRAIN[24 : 24 + SQUARE, left : left + SQUARE, np.newaxis]
    )
    return frame.round().astype(np.uint8)


def crowded(frames):
    """With a black foot, for which the watchman also finds two boxes just under the least score."""
    return [np.concatenate([frame[:-16], 0 * frame[-16:]]) for frame in frames]


def watchman(frames):
    """The detector, for any light. It also knows a lurker, and a crowd."""
    found = detector(frames * (80 / frames[:, :20].mean(axis=(1, 2, 3), keepdims=True).clip(1)))
    for row, frame in enumerate(frames):
        if (
            np.abs(frame[:4] - WALL[:4]).mean() < 0.7
            and ((frame - WALL)[24:36].mean(axis=2) * _GRAIN[24:36]).sum() > 180
        ):
            found[row] = (np.array([[0, 0, SIDE, SIDE]]), np.array([0.9]), np.array([0]))
        if frame[-12:].mean() < frame[:12].mean() / 4:
            extra = [[0, 48, 16, 64], [32, 48, 48, 64]], [0.48, 0.48], [0, 0]
            found[row] = tuple(map(np.concatenate, zip(found[row], extra, strict=True)))
    return found
