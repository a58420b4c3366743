"""Run as a module with a path, this writes a frozen sample for a new version of the payload."""

import sys
from contextlib import suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest

from edgepacb.codecs import codec_class
from edgepacb.codecs.opus import Opus, bit_rate
from edgepacb.codecs.opus import payload as payloads
from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import FrameSpec
from tests.processes import ROOT
from tests.sounds import tone


def sound(rate=8000, channels=1, dtype="int16", gain=1):
    """A codec, and a chord with a little noise that fills a quarter of a second."""
    hiss = np.random.default_rng(0).normal(0, 200, rate // 4)
    columns = [tone(hertz, len(hiss), rate) + tone(3 * hertz, len(hiss), rate, 3000) + hiss for hertz in (210, 330)]
    frame = (gain * np.column_stack(columns[:channels]).squeeze()).astype(dtype)
    return codec_class("opus")(FrameSpec(frame.shape, dtype, "window", rate=rate)), frame


def error(frame, decoded):
    return np.mean(np.subtract(frame, decoded, dtype=float) ** 2)


@pytest.mark.parametrize(
    "kind",
    [(), (16000, 2), (11025,), (22050, 1, "float32", 1e-9), (44100, 2, "int32", 60_000), (48000, 1, "int16", 0.01)],
)
def test_finer_targets_take_more_bytes_and_each_piece_states_its_true_error(kind):
    codec, frame = sound(*kind)
    encoder, decoder, pieces = codec.encoder(frame), codec.decoder(), []
    for share in (0.2, 0.2, 1e-2, 1e-4, 0):
        pieces.append(piece := encoder.advance(share * frame.var(dtype=float)))
        decoded = decoder.feed(piece.payload, piece.exact)
        assert (decoded.shape, decoded.dtype) == (frame.shape, frame.dtype)
        assert piece.sigma2 == pytest.approx(error(frame, decoded), rel=1e-6, abs=0)
    coarse, again, middle, fine, exact = pieces
    assert 0 == len(again.payload) < len(coarse.payload) < len(middle.payload) < len(fine.payload)
    assert 0 < fine.sigma2 < 0.05 * frame.var(dtype=float)
    assert exact.exact and np.array_equal(decoded, frame)


def test_targets_stand_for_the_documented_bit_rates():
    assert [bit_rate(share) for share in (9, 1, 10**-1.5, 1e-3, 1e-6)] == [4000, 4000, 8000, 16_000, 64_000]
    codec, frame = sound()
    assert codec.encoder(frame).advance(1e-9 * frame.var()).exact


def test_zeros_at_the_end_cost_nothing():
    codec, frame = sound()
    longer = Opus(FrameSpec((80_000,), "int16", "window", rate=8000))
    assert len(longer.write(np.pad(frame, (0, 78_000)), 6000)) <= len(codec.write(frame, 6000)) + 1
    piece = codec.encoder(0 * frame).advance(1.0)
    assert not codec.decoder().feed(piece.payload, piece.exact).any()


def test_packets_come_back_from_a_payload_with_a_byte_of_framing_each():
    random = np.random.default_rng(0)
    for _ in range(500):
        packets = [
            bytes(
                [random.choice([0x18, 0x18, 0xFF])] + [random.choice([7, 255])] * random.choice([0, 1, 239, 240, 4079])
            )
            for _ in range(random.integers(1, 4))
        ]
        assert payloads.unpack(payloads.pack(-3, packets, 3), 3) == (-3, packets)
    assert payloads.pack(1, [b"\x18ab", b"\x18cde"], 2) == b"\x01\x02abcde"


@pytest.mark.parametrize("kind", [(), (48000, 2, "float32")])
def test_a_mutated_payload_gives_a_frame_or_a_decode_error(kind):
    (codec, frame), random, refused = sound(*kind), np.random.default_rng(0), 0
    sound_payload = np.frombuffer(codec.write(frame, 24_000), np.uint8)
    for _ in range(200):
        mutant = np.resize(sound_payload, random.choice([len(sound_payload), random.integers(1, 5000)]))
        mutant[random.integers(min(len(mutant), random.choice([5, 5000])), size=2)] = random.integers(256, size=2)
        refused += 1
        with suppress(DecodeError):
            decoded = codec.decoder().feed(mutant.tobytes(), False)
            assert decoded.shape == frame.shape and np.isfinite(decoded).all()
            refused -= 1
    assert 20 < refused < 180


@pytest.mark.parametrize(
    "spec", [FrameSpec((99,), "int16", "window"), FrameSpec((99, 3), "int16", "window", rate=8000)]
)
def test_only_mono_or_stereo_sound_is_taken(spec):
    with pytest.raises(InputError, match="mono or stereo sound"):
        Opus(spec)


def test_another_pyav_is_accepted_only_if_it_codes_the_probe_alike():
    layout, exact, pyav, probe = Opus.version().split("; ")
    versions = [
        (layout, exact, "PyAV 1", probe),
        (layout, exact, pyav, "probe 0"),
        (layout, exact, "PyAV 1", "probe 0"),
        ("opus 0", exact, pyav, probe),
    ]
    assert [Opus.reproduces("; ".join(version)) for version in versions] == [True, True, False, False]


def test_the_frozen_payloads_still_decode():
    """Opus does not fix a decoder's last bits."""
    samples = msgpack.unpackb((ROOT / "tests" / "frozen" / "opus-1.msgpack").read_bytes())
    assert len(samples) == 2
    for spec, payload, stored in samples:
        decoded, expected = Opus(FrameSpec.unpack(spec)).read(payload), np.frombuffer(stored, "<i2")
        assert error(expected, decoded.ravel()) < 1e-4 * expected.var()


if __name__ == "__main__":
    frozen = []
    for (codec, frame), bits in ((sound(), 6000), (sound(11025, 2), 32_000)):
        payload = codec.write(frame, bits)
        frozen.append([codec.spec.pack(), payload, codec.read(payload).astype("<i2").tobytes()])
    Path(sys.argv[1]).write_bytes(msgpack.packb(frozen))
