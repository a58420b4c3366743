"""Wrote tests/frozen/codes-1.msgpack: `python -m tests.edgepacb.codecs.freeze FILE`. A new format gets a new file."""

import hashlib
import sys
from pathlib import Path

import msgpack
import numpy as np

from edgepacb.code import compress
from edgepacb.codecs import CODECS
from edgepacb.codecs.embedded import Embedded
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.frames import blobs, make


def vector(name, frame, params=b"", scales=(), shares=(0.3, 0.02, 0.001)):
    plain = FrameSpec.of(frame)
    spec = FrameSpec(plain.shape, plain.dtype, plain.kind, scales)
    codec, rungs = Embedded(spec, params), []
    encoder, decoder = codec.encoder(frame), codec.decoder()
    for target in (*(share * float(np.var(frame / np.array(scales or 1.0))) for share in shares), 0.0):
        piece = encoder.advance(target)
        rungs.append([target, *piece, hashlib.sha256(decoder.feed(piece.payload, piece.exact)).digest()])
        if piece.exact:
            break
    return {"name": name, "spec": spec.pack(), "frame": frame.tobytes(), "params": params, "rungs": rungs}


def vectors():
    rings, hums = blobs(300), [make((300, 2), "int16", "waves", seed, (9000, 11000)) for seed in range(9)]
    yield vector("small grey", blobs(1, side=28)[0])
    yield vector("odd colour", make((45, 37, 3), "uint8", "waves"))
    yield vector("large grey", make((70, 75), "uint8", "noise"), shares=(0.5, 0.2))
    yield vector("four channels", make((9, 11, 4), "uint16"))
    yield vector("mask", make((20, 21), "uint8", "steps"), shares=(0.3,))
    yield vector("one column", make((40, 1, 3), "float32"))
    yield vector("tones", make((601, 2), "int16", "waves", span=(9000, 11000)))
    yield vector("transients", make((100, 5), "int32", "spikes"), shares=(0.3,))
    yield vector("scales", make((64, 3), "float64", span=(1e9, 1e9 + 1)), scales=(0.5, 2.0, 7.0))
    yield vector("decimals", make((90,), "float64", span=(1, 4)).round(2))
    yield vector("any bits", make((30,), "float64", "noise", span=(-1e100, 1e100)))
    yield vector("learned basis", rings[0], Embedded.learn(FrameSpec.of(rings[0]), rings[1:], 100))
    yield vector("learned window", hums[0], Embedded.learn(FrameSpec.of(hums[0]), hums[1:], 500))


def codes():
    grey, window = blobs(1)[0], make((64, 2), "float32", "waves")
    for frame, target, codec in [
        (grey, 0, "embedded"),
        *((f, t, c) for f, t in ((grey, 200), (window, 0.05)) for c in CODECS),
    ]:
        code = compress(frame, target, codec=codec)
        yield {
            "codec": codec,
            "spec": code.spec.pack(),
            "frame": frame.tobytes(),
            "target": target,
            "bytes": bytes(code),
        }


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(msgpack.packb({"vectors": list(vectors()), "codes": list(codes())}))
