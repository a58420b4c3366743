"""Small clips, and the two ends of a stream, for the video codecs' tests."""

import numpy as np

from edgepacb.codecs import codec_class
from edgepacb.codecs.video import VideoParams
from edgepacb.frames import FrameSpec

ANY = 1e9  # a target that every base meets


def walk(count, shape=(48, 80, 3), seed=0):
    """A bright square that crosses a smooth, coloured background."""
    rng = np.random.default_rng(seed)
    phases = sum(rng.uniform(0.1, 0.3) * axis for axis in np.indices(shape[:2]))[..., np.newaxis]
    background = 110 + 70 * np.sin(phases + np.arange(np.prod(shape[2:], dtype=int)))
    frames = np.repeat(background.astype(np.uint8)[np.newaxis], count, axis=0)
    for number, frame in enumerate(frames):
        left = 3 * number % shape[1]
        frame[5:17, left : left + 12] = 250
    return list(frames.reshape(count, *shape))


def video_codec(name, frame, sampling="444", quality=28, gate=0.0, refinement=b""):
    return codec_class(name)(FrameSpec.of(frame, "image"), VideoParams(sampling, quality, gate, refinement).pack())


def send(codec, frames):
    """The frames' first pieces on a new stream."""
    stream = codec.stream()
    return [stream.encoder(frame).advance(ANY) for frame in frames]


def receive(stream, pieces):
    return [stream.decoder().feed(piece.payload, piece.exact) for piece in pieces]
