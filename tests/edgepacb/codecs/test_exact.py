import zlib

import numpy as np
import pytest
from hypothesis import given

from edgepacb.codecs.exact import decode_exact, encode_exact
from edgepacb.errors import DecodeError
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.frames import cases, make, quick


def round_trip(frame, spec=None):
    spec = spec or FrameSpec.of(frame)
    payload = encode_exact(frame, spec)
    decoded = decode_exact(payload, spec)
    assert (decoded.dtype, decoded.shape, decoded.tobytes()) == (frame.dtype, frame.shape, frame.tobytes())
    assert decoded.flags.writeable and len(payload) <= frame.nbytes + 5
    return len(payload)


@quick(300)
@given(cases())
def test_every_frame_comes_back(case):
    assert round_trip(case[1], case[0]) > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("repeats", [1, 40])
def test_extreme_floats_keep_their_bits(dtype, repeats):
    limits = np.finfo(dtype)
    values = np.array([0.0, -0.0, limits.max, limits.min, limits.smallest_subnormal, -limits.tiny, 3, -3], dtype)
    assert round_trip(np.repeat(np.tile(values, 3), repeats)) > 0


def test_a_frame_of_several_chunks():
    assert round_trip(make((150, 301, 3))) < 150 * 301 * 3 / 2


@pytest.mark.parametrize(
    "frame",
    [
        make((100, 100, 3)),
        make((100, 100), "uint16", span=(7000, 9000)),
        make((1000, 3), "int16", "waves", span=(9000, 11000)),
        make((1000, 3), "float64", "waves", span=(1, 5)).round(2),
        (make((100, 100)) / 255).astype(np.float32),
    ],
    ids=["photo", "thermal", "vibration", "decimals", "scaled bytes"],
)
def test_it_is_shorter_than_deflate(frame):
    assert round_trip(frame) < 0.8 * len(zlib.compress(frame.tobytes(), 9))


def test_damage_is_noticed():
    frame = make((12, 12))
    spec = FrameSpec.of(frame)
    payload = encode_exact(frame, spec)
    flips = [payload[:i] + bytes([payload[i] ^ 16]) + payload[i + 1 :] for i in range(len(payload) - 8)]
    for damaged in (*flips, *(payload[:n] for n in range(len(payload))), payload + b"\0", payload[:-1] + b"?"):
        with pytest.raises(DecodeError, match="cut short or damaged"):
            decode_exact(damaged, spec)


def test_nan_is_refused():
    spec = FrameSpec((4,), "float32", "window")
    with pytest.raises(DecodeError, match="NaN"):
        decode_exact(encode_exact(np.full(4, np.nan, np.float32), spec), spec)
