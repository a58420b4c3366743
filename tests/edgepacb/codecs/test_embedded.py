from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from sklearn.datasets import load_sample_images

from edgepacb.code import compress
from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.exact import encode_exact
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.frames import blobs, cases, error, make, quick
from tests.edgepacb.codecs.test_contract import climb_down, falling


@pytest.fixture(scope="module")
def photo():
    return np.ascontiguousarray(load_sample_images().images[0][100:324, 200:424])


def errors_by_length(codec, frame, stream):
    decoder = codec.decoder()
    return [error(frame, decoder.feed(stream[max(n - 1, 0) : n], False)) for n in range(len(stream) + 1)]


@quick(80)
@given(cases(sides=(1, 3, 8, 17), lengths=(1, 7, 64)))
def test_every_prefix_decodes_as_it_does_byte_by_byte(case):
    spec, frame = case
    codec = Embedded(spec)
    piece = codec.encoder(frame).advance(*falling(frame, [0.02]))
    stream, decoder = b"" if piece.exact else piece.payload[:150], codec.decoder()
    for n in range(len(stream) + 1):
        assert np.array_equal(decoder.feed(stream[max(n - 1, 0) : n], False), codec.decoder().feed(stream[:n], False))


def test_bytes_once_sent_are_final_wherever_either_end_pauses(photo):
    codec = Embedded(FrameSpec.of(photo))
    ladder = b"".join(piece.payload for piece in climb_down(codec, photo, np.geomspace(2000, 5, 60)))
    whole = codec.encoder(photo).advance(4).payload
    assert whole.startswith(ladder)
    decoder = codec.decoder()
    for start in range(0, len(whole), 97):
        frame = decoder.feed(whole[start : start + 97], False)
    assert np.array_equal(frame, codec.decoder().feed(whole, False))


def test_a_longer_prefix_is_a_better_frame(photo):
    codec = Embedded(FrameSpec.of(photo))
    stream = codec.encoder(photo).advance(5).payload
    errors = [error(photo, codec.decoder().feed(stream[: 2**n], False)) for n in range(3, 15)]
    assert all(later < earlier for earlier, later in pairwise(errors))


def test_the_cut_is_within_a_byte_of_the_shortest_on_small_frames():
    frames, excess = blobs(60, side=28), []
    codec = Embedded(FrameSpec.of(frames[0]))
    for frame in frames:
        stream = codec.encoder(frame).advance(300).payload
        excess.append(len(stream) - np.argmax(np.array(errors_by_length(codec, frame, stream)) <= 300))
    assert np.mean(excess) <= 1


def test_the_cut_is_within_one_percent_of_the_shortest_on_photos(photo):
    frame, excess = np.ascontiguousarray(photo[:72, :72]), []
    codec = Embedded(FrameSpec.of(frame))
    errors = np.array(errors_by_length(codec, frame, codec.encoder(frame).advance(20).payload))
    for target in np.geomspace(25, 200, 20):
        excess.append(len(codec.encoder(frame).advance(target).payload) / np.argmax(errors <= target) - 1)
    assert np.mean(excess) <= 0.01


@pytest.mark.parametrize("codec", ["jpeg", "jpeg2000", "webp"])
def test_it_needs_fewer_bytes_than_a_standard_codec(photo, codec):
    assert compress(photo, 40).code_length < compress(photo, 40, codec=codec).code_length


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [
        ("float32", -1e-30, 1e-30),
        ("float32", -3e38, 3e38),
        ("float64", 0, 1e150),
        ("float64", 1e9, 1e9 + 1e-3),
        ("int32", -(2**31), 2**31 - 1),
        ("uint16", 60_000, 61_000),
    ],
)
@pytest.mark.parametrize("shape", [(40, 40), (1000, 2)])
def test_the_size_of_the_values_hardly_matters(shape, dtype, least, most):
    usual, frame = make(shape, "float64", "waves"), make(shape, dtype, "waves", span=(least, most))
    lengths = [compress(one, *falling(one, [1e-3])).code_length for one in (usual, frame)]
    assert lengths[1] <= 1.05 * lengths[0] + 25


def test_scales_bring_any_magnitude_within_reach():
    frame = make((500, 2), "float64", "waves") * [1e300, 1e-300]
    (piece,) = climb_down(Embedded(FrameSpec(frame.shape, "float64", "window", (1e300, 1e-300))), frame, [0.01])
    assert len(piece.payload) < 100


def test_errors_too_large_to_square_give_the_exact_frame():
    assert compress(make((50,), "float64", span=(-8e307, 8e307)), 1e300).exact


def test_a_tone_over_a_large_mean_is_cheap():
    tone = 20_000 + 1000 * np.sin(0.83 * np.arange(1024)[:, np.newaxis] + [0, 1, 2])
    assert compress(tone.astype(np.int16), 5000).code_length < 150


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64"])
def test_a_constant_is_cheap(dtype):
    assert compress(make((200, 200), dtype, "flat"), 1e-3).code_length <= 40


@pytest.mark.parametrize(("style", "target"), [("spikes", 30), ("steps", 5), ("noise", 0.02), ("drift", 0.02)])
def test_the_exact_encoding_is_sent_where_it_is_shorter(style, target):
    frame = make((64, 64), "uint8", style)
    assert compress(frame, target).payload == encode_exact(frame, FrameSpec.of(frame))


def test_a_cut_far_behind_the_first_guess():
    """Clipping hides most of a mask's error, so the search goes back as far as its log reaches."""
    frame = make((300, 300), "uint8", "spikes")
    pieces = climb_down(Embedded(FrameSpec.of(frame)), frame, [2500, 2400, 2000])
    assert not pieces[0].exact


def test_encoders_do_not_disturb_each_other():
    frames, targets = [make((40, 40, 3), seed=seed) for seed in range(8)], (300, 30, 3)
    codec = Embedded(FrameSpec.of(frames[0]))
    alone = [tuple(map(codec.encoder(frame).advance, targets)) for frame in frames]
    encoders = [codec.encoder(frame) for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        rounds = [list(pool.map(lambda encoder, t=target: encoder.advance(t), encoders)) for target in targets]
    assert list(zip(*rounds, strict=True)) == alone
