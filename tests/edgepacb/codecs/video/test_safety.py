import subprocess
import sys

import msgpack
import numpy as np
import pytest

from edgepacb import compress
from edgepacb.codecs import CODECS, VIDEO_CODECS, codec_class
from edgepacb.codecs.exact import encode_exact
from edgepacb.codecs.video import VideoParams
from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.video import damage
from tests.edgepacb.codecs.video.scenes import receive, send, video_codec, walk

each_codec = pytest.mark.parametrize("name", VIDEO_CODECS)
FRAMES = walk(3)
SPEC = FrameSpec.of(FRAMES[0])


def test_mutated_packets_never_give_a_wrong_picture():
    assert damage.attack(600)["refused"] > 450


@each_codec
def test_a_lost_packet_breaks_its_stream_and_no_other(name):
    codec = video_codec(name, FRAMES[0])
    pieces, stream = send(codec, FRAMES), codec.stream()
    (older := stream.decoder()).feed(pieces[0].payload, False)
    assert not stream.broken
    with pytest.raises(DecodeError):
        receive(stream, pieces[2:])
    for payload in (pieces[1].payload, pieces[0].payload, b""):
        with pytest.raises(DecodeError, match="start a new stream"):
            stream.decoder().feed(payload, False)
    assert stream.broken and not codec.broken
    for decoder in (older, stream.decoder()):
        assert np.array_equal(decoder.feed(encode_exact(FRAMES[0], SPEC), True), FRAMES[0])
    assert len(receive(codec.stream(), pieces)) == 3


@each_codec
def test_a_stream_starts_with_a_keyframe(name):
    codec = video_codec(name, FRAMES[0])
    for payload in (b"", send(codec, FRAMES)[1].payload):
        with pytest.raises(DecodeError, match="start with a keyframe"):
            codec.stream().decoder().feed(payload, False)


@each_codec
def test_pictures_of_another_size_or_sampling_are_refused(name):
    large = np.zeros((512, 512, 3), np.uint8)
    with pytest.raises(DecodeError, match=r"is not of a|damaged \("):  # before it is decoded
        receive(video_codec(name, FRAMES[0]).stream(), send(video_codec(name, large), [large]))
    with pytest.raises(DecodeError, match="exactly one picture"):
        receive(video_codec(name, FRAMES[0]).stream(), send(video_codec(name, FRAMES[0], "420"), FRAMES))


@pytest.mark.parametrize("name", ["h265", "h264"])
def test_parameter_sets_come_only_once_and_only_in_a_keyframe(name):
    codec = video_codec(name, FRAMES[0])
    key, second, _ = send(codec, FRAMES)
    for pieces in (
        [key._replace(payload=key.payload[:-4] + key.payload)],
        [key, second._replace(payload=second.payload[:-4] + key.payload)],
    ):
        with pytest.raises(DecodeError, match="neither one keyframe nor one slice"):
            receive(codec.stream(), pieces)


@pytest.mark.parametrize(
    "fields",
    [
        [3, "420", 30, 0.0, b"", 10.0],
        [2, "420", 30, 0.0, b"", -1.0],
        [2, "420", 30, 0.0, b""],
        [2, "420", 30, 0.0, b"", 10.0, 0.5, False],
        [2, "420", 30, 0.0, b"", 10.0, 2.0, "good"],
        [1, "422", 30, 0.0, b""],
        [1, ["420"], 30, 0.0, b""],
        [1, "420", True, 0.0, b""],
        [1, "420", "30:csv=file", 0.0, b""],
        [1, "420", 52, 0.0, b""],
        [1, "420", 30, float("nan"), b""],
        [1, "420", 30, -1.0, b""],
        [1, "420", 30, 0.0, b"junk"],
        {"a": 1},
    ],
)
def test_malformed_parameters_are_refused(fields):
    with pytest.raises(InputError):
        codec_class("h264")(SPEC, msgpack.packb(fields))


def test_parameters_survive_packing():
    assert VideoParams.unpack(VideoParams("420", np.int64(30), 150, b"x").pack()) == VideoParams("420", 30, 150.0, b"x")
    assert VideoParams.unpack((saving := VideoParams("444", 30, 15.0, steady=False, slow=True)).pack()) == saving


@pytest.mark.parametrize(
    "spec",
    [
        ((9, 9), "uint16", "image"),
        ((9, 9, 4), "uint8", "image"),
        ((9, 8193), "uint8", "image"),
        ((9,), "uint8", "window"),
    ],
)
def test_other_frames_are_refused(spec):
    with pytest.raises(InputError, match="8-bit grey or RGB"):
        codec_class("vp9")(FrameSpec(*spec))


def test_video_codecs_are_kept_apart_from_still_ones():
    assert VIDEO_CODECS == ("h265", "h264", "vp9")
    still = CODECS["embedded"](SPEC)
    assert still.stream() is still and not any(codec.video for codec in CODECS.values())
    with pytest.raises(InputError, match="not one frame"):
        compress(FRAMES[0], 10, codec="h265")


def test_a_missing_encoder_says_what_to_install(monkeypatch):
    monkeypatch.setattr(type(codec_class("h265").format), "encoder", "libx266")
    with pytest.raises(InputError, match=r"without libx266.*pip install"):
        codec_class("h265")(SPEC)


def test_without_pyav_only_a_video_codec_fails_and_it_says_what_to_install():
    script = """if True:
        import sys
        sys.modules["av"] = None
        from edgepacb.codecs import codec_class
        from edgepacb.frames import FrameSpec
        print(codec_class("vp9").version())
        codec_class("vp9")(FrameSpec((9, 9), "uint8", "image"))
    """
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout.startswith("vp9 1")
    assert "InputError: vp9 needs PyAV" in ran.stderr and 'pip install ".[video]"' in ran.stderr
