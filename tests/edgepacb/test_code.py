import zlib

import msgpack
import numpy as np
import pytest

from edgepacb.code import compress, decompress
from edgepacb.codecs import CODECS
from edgepacb.errors import DecodeError, InputError
from tests.edgepacb.codecs.frames import error, make

FRAME = make((20, 30, 3), "uint16")
TARGET = FRAME.var() / 50


@pytest.mark.parametrize("codec", CODECS)
def test_a_code_and_its_bytes_give_the_frame_that_it_reports(codec):
    code = compress(FRAME, TARGET, codec=codec)
    decoded = decompress(code)
    assert (decoded.shape, decoded.dtype) == (FRAME.shape, FRAME.dtype)
    assert error(FRAME, decoded) == pytest.approx(code.sigma2) and code.sigma2 <= TARGET
    assert code.code_length < len(bytes(code))
    for stored in (bytes(code), bytearray(bytes(code)), memoryview(bytes(code))):
        assert np.array_equal(decompress(stored), decoded)


def test_a_target_of_zero_is_lossless():
    assert np.array_equal(decompress(bytes(compress(FRAME, 0))), FRAME)


@pytest.mark.parametrize("target", [np.float32(9e5), np.int64(900_000), float("inf")])
def test_any_kind_of_number_is_a_target(target):
    code = compress(FRAME, target)
    assert code.sigma2 <= target and not code.exact


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_layout_in_memory_does_not_change_the_bytes(codec, dtype):
    frame = make((12, 10, 3), dtype)
    read_only = frame.copy()
    read_only.flags.writeable = False
    strided, flipped = np.repeat(frame, 2, axis=1)[:, ::2], frame[::-1].copy()[::-1]
    others = (strided, flipped, np.asfortranarray(frame), frame.astype(frame.dtype.newbyteorder(">")), read_only)
    assert len({bytes(compress(one, frame.var() / 20, codec=codec)) for one in (frame, *others)}) == 1


def test_kind_overrides_the_guess():
    table = make((64, 8), "int16")
    assert [compress(table, 1e4, kind=kind).spec.kind for kind in (None, "image")] == ["window", "image"]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "is None"),
        (np.array([1, np.nan]), "NaN or infinity"),
        (np.array([1, np.inf]), "NaN or infinity"),
        (np.zeros((0, 5), np.uint8), "empty"),
        (np.broadcast_to(np.uint8(0), (6000, 6000)), "over the limit"),
        (np.zeros((2, 8, 8, 3), np.uint8), "one frame"),
        (np.zeros(4, complex), "not supported"),
    ],
)
def test_a_bad_frame_is_named(frame, message):
    with pytest.raises(InputError, match=message):
        compress(frame, 10)


@pytest.mark.parametrize("target", [-1, float("nan"), None, "40"])
def test_a_bad_target_is_named(target):
    with pytest.raises(InputError, match="max_sigma2"):
        compress(FRAME, target)


def sealed(content):
    return content + zlib.crc32(content).to_bytes(4, "little")


def test_bytes_that_are_no_code_are_named():
    code = compress(FRAME, TARGET)
    stored, huge = bytes(code), [[[10**6, 10**6], "uint8", "image", []], "embedded", False, 1.0, b""]
    for wrong, message in [
        (b"", "not an edgepacb code"),
        (code.payload, r"give bytes\(code\)"),
        (stored[:-1], "cut short or damaged"),
        (stored[:40] + bytes([stored[40] ^ 1]) + stored[41:], "cut short or damaged"),
        (stored[:2] + b"\x02" + stored[3:], "upgrade edgepacb"),
        (sealed(stored[:3] + b"\xc1"), "malformed"),
        (sealed(stored[:3] + msgpack.packb([1, 2])), "malformed"),
        (sealed(stored[:3] + msgpack.packb(huge)), "over the limit"),
        (sealed(stored[:-4].replace(b"embedded", b"embodied")), "not a codec"),
    ]:
        with pytest.raises(DecodeError, match=message):
            decompress(wrong)
    with pytest.raises(InputError, match="cannot decompress a str"):
        decompress("code")
