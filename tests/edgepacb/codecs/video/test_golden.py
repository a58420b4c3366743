"""Version 1 of the video codecs decodes to the same bits with every FFmpeg. Its encoders' bytes may differ."""

import hashlib
from pathlib import Path

import msgpack
import pytest

from edgepacb.codecs import codec_class
from edgepacb.frames import FrameSpec

GOLDEN = msgpack.unpackb((Path(__file__).parents[3] / "frozen" / "video-1.msgpack").read_bytes())


@pytest.mark.parametrize("clip", GOLDEN, ids=lambda clip: clip["codec"])
def test_pieces_decode_to_the_same_bits(clip):
    stream = codec_class(clip["codec"])(FrameSpec.unpack(clip["spec"]), clip["params"]).stream()
    assert stream.version() == clip["version"]
    for pieces in clip["frames"]:
        decoder = stream.decoder()
        for payload, exact, digest in pieces:
            assert hashlib.sha256(decoder.feed(payload, exact)).digest() == digest
