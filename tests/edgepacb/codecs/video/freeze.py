"""Wrote tests/frozen/video-1.msgpack: `python -m tests.edgepacb.codecs.video.freeze FILE`. Never rewrite that."""

import hashlib
import sys
from pathlib import Path

import msgpack

from edgepacb.codecs import VIDEO_CODECS
from tests.edgepacb.codecs.video.scenes import ANY, video_codec, walk


def clip(name, shape, sampling):
    """A keyframe, a frame held back, and two more, of which the last is refined and then sent exactly."""
    frames = walk(3, shape)
    codec = video_codec(name, frames[0], sampling, quality=34, gate=50)
    sensor, server, sent = codec.stream(), codec.stream(), []
    for number, targets in [(0, [ANY]), (0, [ANY]), (1, [ANY]), (2, [ANY, 8.0, 4.0, 0.0])]:
        encoder, decoder = sensor.encoder(frames[number]), server.decoder()
        pieces = [encoder.advance(target) for target in targets]
        sent.append(
            [[one.payload, one.exact, hashlib.sha256(decoder.feed(one.payload, one.exact)).digest()] for one in pieces]
        )
    return {
        "codec": name,
        "version": codec.version(),
        "spec": codec.spec.pack(),
        "params": codec.params,
        "frames": sent,
    }


if __name__ == "__main__":
    kinds = [((19, 27, 3), "420"), ((19, 27, 3), "444"), ((19, 27), "420")]
    Path(sys.argv[1]).write_bytes(msgpack.packb([clip(name, *kind) for name in VIDEO_CODECS for kind in kinds]))
