import numpy as np
import pytest

from edgepacb.codecs import VIDEO_CODECS, codec_class
from edgepacb.codecs.base import Piece
from edgepacb.codecs.exact import encode_exact, max_payload
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.frames import error, make
from tests.edgepacb.codecs.video.scenes import ANY, receive, send, video_codec, walk

each_codec = pytest.mark.parametrize("name", VIDEO_CODECS)


@each_codec
@pytest.mark.parametrize("sampling", ["420", "444"])
@pytest.mark.parametrize("shape", [(64, 80, 3), (37, 71, 3), (67, 33), (20, 30, 1), (1, 1, 3)])
def test_a_base_comes_at_once_with_its_true_sigma2(name, sampling, shape):
    frames = walk(4, shape)
    codec = video_codec(name, frames[0], sampling, quality=20)
    pieces = send(codec, frames)
    for frame, piece, decoded in zip(frames, pieces, receive(codec.stream(), pieces), strict=True):
        assert (decoded.shape, decoded.dtype, piece.exact) == (shape, np.uint8, False)
        assert piece.sigma2 == pytest.approx(error(frame, decoded))
        assert piece.sigma2 < 60


@each_codec
def test_only_the_first_frame_is_a_keyframe_and_it_has_no_banner(name):
    frames = walk(270) + walk(5, seed=1)  # past the encoders' usual interval, and over a cut
    codec = video_codec(name, frames[0])
    payloads = [piece.payload for piece in send(codec, frames)]
    assert [number for number, payload in enumerate(payloads) if codec.format.is_keyframe(payload)] == [0]
    assert b"x26" not in payloads[0]
    assert np.median([len(payload) for payload in payloads]) < len(payloads[0]) / 3


@each_codec
def test_refinement_in_any_order_meets_its_targets_and_leaves_the_bases_alone(name):
    frames = walk(3)
    frames.insert(2, frames[1] + 1)
    codec = video_codec(name, frames[0], quality=40, gate=50)
    sensor, server, ends = codec.stream(), codec.stream(), []
    for frame, base in zip(frames, send(codec, frames), strict=True):
        ends.append((frame, sensor.encoder(frame), server.decoder()))
        assert ends[-1][1].advance(0.0) == base
        ends[-1][2].feed(base.payload, False)[:] = 0  # the caller's to change
        assert ends[-1][1].advance(base.sigma2) == Piece(b"", base.sigma2, False)
        for frame, encoder, decoder in reversed(ends):
            piece = encoder.advance(target := 8 / len(ends))
            assert 0 < piece.sigma2 == pytest.approx(error(frame, decoder.feed(piece.payload, piece.exact)))
            assert piece.sigma2 <= target
    for frame, encoder, decoder in ends:
        assert encoder.advance(0.0) == Piece(exact := encode_exact(frame, codec.spec), 0.0, True)
        assert np.array_equal(decoder.feed(exact, True), frame)
        assert encoder.advance(0.0).payload == b""


def test_a_target_beyond_refinement_gives_the_ordinary_exact_frame():
    [frame] = walk(1)
    codec = video_codec("vp9", frame, gate=1e6)
    (stream := codec.stream()).encoder(frame).advance(ANY)
    base = receive(codec.stream(), send(codec, [frame]))[0]
    for near in (frame, base ^ (make(frame.shape, style="noise") > 253)):
        (encoder := stream.encoder(near)).advance(ANY)
        piece = encoder.advance(1e-9)
        assert piece.sigma2 == 0
        assert not piece.exact or piece.payload == encode_exact(near, codec.spec)


@each_codec
def test_the_gate_holds_back_noise_and_passes_a_small_intruder(name):
    rng, [room] = np.random.default_rng(0), walk(1, (70, 90, 3))
    frames = [(room + rng.normal(0, 3, room.shape)).clip(0, 255).astype(np.uint8) for _ in range(6)]
    for frame in frames[4:]:
        frame[-6:, -6:] ^= 128
    codec = video_codec(name, room, gate=150)
    pieces = send(codec, frames)
    assert [bool(piece.payload) for piece in pieces] == [True, False, False, False, True, False]
    decoded = receive(codec.stream(), pieces)
    assert np.array_equal(decoded[3], decoded[0]) and np.array_equal(decoded[5], decoded[4])
    assert [piece.sigma2 for piece in pieces] == pytest.approx(list(map(error, frames, decoded)))


@pytest.mark.parametrize("name", ["h265", "vp9"])
def test_a_packet_over_the_limit_gives_way_to_the_exact_frame_and_a_keyframe(name):
    frames = walk(3, (256, 256, 3))
    frames[1] = make(frames[0].shape, style="noise") // 128 * 255
    codec = video_codec(name, frames[0], quality=1)
    pieces = send(codec, frames)
    assert [piece.exact for piece in pieces] == [False, True, False]
    assert max(len(piece.payload) for piece in pieces) <= max_payload(codec.spec)
    assert max(map(error, frames, receive(codec.stream(), pieces))) < 1


@each_codec
def test_without_a_stream_each_frame_stands_alone(name):
    frames = walk(2)
    codec = codec_class(name)(FrameSpec.of(frames[0]))
    pieces = [codec.encoder(frame).advance(ANY) for frame in frames]
    assert error(frames[1], *receive(codec, pieces[1:])) == pytest.approx(pieces[1].sigma2)


def test_learned_refinement_is_shorter():
    frames = walk(12, (64, 96, 3))
    plain = video_codec("vp9", frames[0], quality=50)
    learned = video_codec("vp9", frames[0], quality=50, refinement=plain.learn_refinement(frames[:-1], 2.0))
    lengths = []
    for codec in (plain, learned):
        (encoder := codec.encoder(frames[-1])).advance(ANY)
        lengths.append(len(encoder.advance(2.0).payload))
    assert lengths[1] < lengths[0]
