"""Version 1 of the formats, byte for byte, on every machine. Needs only pytest and the base install."""

import hashlib
from pathlib import Path

import msgpack
import numpy as np
import pytest

from edgepacb.code import compress, decompress
from edgepacb.codecs.embedded import Embedded
from edgepacb.frames import FrameSpec

GOLDEN = msgpack.unpackb((Path(__file__).parents[2] / "frozen" / "codes-1.msgpack").read_bytes())
each_vector = pytest.mark.parametrize("vector", GOLDEN["vectors"], ids=lambda vector: vector["name"])


def unpacked(golden):
    spec = FrameSpec.unpack(golden["spec"])
    return spec, np.frombuffer(golden["frame"], spec.dtype).reshape(spec.shape).copy()


@each_vector
def test_pieces_decode_to_the_same_bits(vector):
    decoder = Embedded(unpacked(vector)[0], vector["params"]).decoder()
    for _, payload, _, exact, digest in vector["rungs"]:
        frame = decoder.feed(payload, exact)
        assert hashlib.sha256(frame).digest() == digest
    assert frame.tobytes() == vector["frame"]


@each_vector
def test_frames_encode_to_the_same_pieces(vector):
    spec, frame = unpacked(vector)
    encoder = Embedded(spec, vector["params"]).encoder(frame)
    for target, *piece, _ in vector["rungs"]:
        assert list(encoder.advance(target)) == piece


@pytest.mark.parametrize("code", GOLDEN["codes"], ids=lambda code: code["codec"])
def test_stored_codes_open(code):
    _, frame = unpacked(code)
    decoded = decompress(code["bytes"])
    assert (decoded.shape, decoded.dtype) == (frame.shape, frame.dtype)
    leeway = 1 if code["codec"] == "embedded" else 1.05  # another release of a library may round otherwise
    assert np.mean(np.square(decoded.astype(float) - frame)) <= leeway * code["target"]
    if code["codec"] == "embedded":
        assert bytes(compress(frame, code["target"])) == code["bytes"]
