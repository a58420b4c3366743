import io
import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from edgepacb.code import compress
from edgepacb.codecs import CODECS
from edgepacb.codecs.search import ImageCodec
from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.frames import error, make

STANDARD = ["jpeg", "jpeg2000", "webp", "avif"]
FRAME = make((24, 40, 3))
SPEC = FrameSpec.of(FRAME)
each_codec = pytest.mark.parametrize("name", STANDARD)


class Rounding(ImageCodec):
    """All that a new codec needs. At each step's end error rises again, so it is not monotone in the setting."""

    name = "rounding"
    max_side = 100

    @classmethod
    def library(cls):
        return "numpy"

    def settings(self):
        return [[64, 32, 16, 48, 8, 4]]

    def write(self, picture, setting):
        return (picture // setting * setting).tobytes() + bytes(64 // setting)

    def accepts(self, file):
        return True

    def read(self, file):
        return np.frombuffer(file, np.uint8, FRAME.size).reshape(self.shape)


def test_the_search_copes_with_error_that_is_not_monotone():
    piece = Rounding(SPEC).encoder(FRAME).advance(100)
    assert piece.sigma2 == pytest.approx(error(FRAME, FRAME // 16 * 16))


@each_codec
def test_a_target_out_of_reach_gives_the_exact_frame(name):
    assert compress(make((24, 24), "int32", "noise"), 1, codec=name).exact


@pytest.mark.parametrize("name", ["jpeg", "webp"])
def test_the_search_comes_close_to_trying_every_setting(name):
    codec = CODECS[name](SPEC)
    files = [codec.write(FRAME, setting) for run in codec.settings() for setting in run]
    shortest = min(len(file) for file in files if error(FRAME, codec.read(file)) <= 60)
    assert shortest <= len(codec.encoder(FRAME).advance(60).payload) <= 1.1 * shortest


@each_codec
def test_a_frame_too_long_is_refused_with_the_mend(name):
    assert not CODECS[name].supports(FrameSpec((70_000,), "uint8", "window"))
    with pytest.raises(InputError, match="use the embedded codec"):
        compress(np.zeros(70_000, np.uint8), 10, codec=name)


@each_codec
def test_the_version_names_the_library(name):
    library = {"jpeg": "jpeg8", "jpeg2000": "jpeg2k"}.get(name, name)
    assert getattr(imagecodecs, f"{library}_version")() in CODECS[name].version()


def assert_refused_unread(name, payload):
    with pytest.raises(DecodeError, match="is not edgepacb's"):
        CODECS[name](SPEC).decoder().feed(payload, False)


@each_codec
def test_a_picture_of_another_size_is_refused_before_it_is_read(name):
    assert_refused_unread(name, compress(make((40, 24, 3)), 200, codec=name).payload)
    assert_refused_unread(name, b"")


def test_a_progressive_jpeg_is_refused_before_it_is_read():
    Image.fromarray(FRAME).save(file := io.BytesIO(), "JPEG", progressive=True)
    assert_refused_unread("jpeg", file.getvalue())


def test_a_jpeg_2000_of_many_layers_is_refused_before_it_is_read():
    payload = compress(FRAME, 200, codec="jpeg2000").payload
    layers = payload.index(b"\xff\x52") + 6
    assert_refused_unread("jpeg2000", payload[:layers] + b"\xff\xff" + payload[layers + 2 :])


def test_an_avif_whose_container_understates_its_size_is_refused_before_it_is_read():
    payload = compress(make((64, 64, 3)), 200, codec="avif").payload
    assert_refused_unread("avif", payload.replace(struct.pack(">II", 64, 64), struct.pack(">II", 40, 24)))


@each_codec
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_damaged_payload_gives_a_frame_or_a_decode_error(name, dtype):
    frame, rng, refused = make((24, 40, 3), dtype), np.random.default_rng(0), 0
    code = compress(frame, frame.var() / 20, codec=name)
    codec = CODECS[name](code.spec)
    for _ in range(300):
        damaged = bytearray(code.payload[: rng.choice([None, rng.integers(1, code.code_length)])])
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        try:
            decoded = codec.decoder().feed(bytes(damaged), False)
            assert (decoded.shape, decoded.dtype, np.isfinite(decoded).all()) == (frame.shape, frame.dtype, True)
        except DecodeError:
            refused += 1
    assert refused > 0
