import os
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from edgepacb.errors import InputError
from edgepacb.sources import SourceOptions, decoding, open_source

PICTURE = np.zeros((32, 48, 3), "uint8")
PICTURE[:16, :16] = (200, 40, 40)


def record(path, frames=30, rate=30, codec="libx264", pixels="yuv420p", picture=PICTURE, prepare=lambda stream: None):
    with av.open(path, "w") as container:
        container.metadata["creation_time"] = "2001-09-09T01:46:40Z"
        stream = container.add_stream(codec, rate, width=48, height=32, pix_fmt=pixels)
        prepare(stream)
        frame = av.VideoFrame.from_ndarray(picture, "rgb24" if picture.ndim == 3 else pixels).reformat(format=pixels)
        for number in range(frames):
            frame.pts, frame.time_base = number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def looks_like(frame, picture):
    return frame.shape == picture.shape and np.abs(frame.astype(int) - picture).mean() < 3


def test_a_video_gives_rgb_frames_with_their_times(tmp_path):
    items = list(open_source(record(tmp_path / "a.MP4")))
    assert all(looks_like(item.frame, PICTURE) for item in items)
    assert [item.captured_at for item in items] == pytest.approx(1e9 + np.arange(30) / 30, abs=1e-3)


@pytest.mark.parametrize(("fps", "step"), [(5, 6), (30, 1), (100, 1), (0.1, 30)])
@pytest.mark.parametrize("name", ["a.mkv", "a.h264"])
def test_the_rate_is_capped_by_timestamps(tmp_path, name, fps, step):
    source = open_source(record(tmp_path / name), SourceOptions(fps=fps))
    assert [item.index for item in source] == list(range(0, 30, step))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_is_honoured(tmp_path, degrees, mirrored):
    path = record(tmp_path / "a.mp4", 2, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(PICTURE, degrees // 90)[:, :: -1 if mirrored else 1]
    assert [looks_like(item.frame, expected) for item in open_source(path)] == [True, True]


def test_thermal_video_keeps_its_sixteen_bits(tmp_path):
    thermal = PICTURE[..., 0] + np.uint16(30000)
    (item,) = open_source(record(tmp_path / "a.mkv", 1, codec="ffv1", pixels="gray16le", picture=thermal))
    np.testing.assert_array_equal(item.frame, thermal, strict=True)


def test_deep_colour_keeps_its_sixteen_bits(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=48, height=32, pix_fmt="gbrp16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(PICTURE + np.uint16(3), "rgb48le")) + stream.encode())
    np.testing.assert_array_equal(next(iter(open_source(tmp_path / "a.mkv"))).frame, PICTURE + np.uint16(3))


def test_a_damaged_frame_is_skipped(tmp_path):
    path = record(tmp_path / "a.avi", 5, codec="mjpeg", pixels="yuvj420p")
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][2]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(size))
    source = open_source(path)
    assert [item.index for item in source] == [0, 1, 3, 4]
    assert source.skipped == 1


def packets_of(codec, x265=""):
    """Ten pictures of noise, of which every fifth is a keyframe."""
    random, coder = np.random.default_rng(0), av.CodecContext.create(codec, "w")
    coder.width, coder.height, coder.pix_fmt, coder.color_range, coder.time_base = 96, 96, "yuv420p", 2, Fraction(1, 10)
    coder.options = {
        "g": "5",
        "bf": "0",
        "x265-params": f"log-level=none:scenecut=0{x265}",
        "x264-params": "scenecut=0",
    }
    pictures = (av.VideoFrame.from_ndarray(random.integers(100, 160, (96, 96, 3), "uint8")) for _ in range(10))
    return [bytes(packet) for picture in (*pictures, None) for packet in coder.encode(picture)]


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.hevc", "libx265"), ("a.mjpeg", "mjpeg")])
def test_no_picture_that_was_painted_over_or_built_on_damage_is_given(tmp_path, name, codec):
    (path := tmp_path / name).write_bytes(b"".join(packets := packets_of(codec)))
    whole = [item.frame for item in open_source(path, SourceOptions(frame_rate=10))]
    packets[2] = packets[2][: 0 if codec == "libx265" else len(packets[2]) // 2]  # H.265 shows only some damage
    path.write_bytes(b"".join(packets))
    source = open_source(path, SourceOptions(frame_rate=10))
    expected = whole[:2] + whole[3 if codec == "mjpeg" else 5 :]
    assert np.array_equal([item.frame for item in source], expected) and source.skipped


@pytest.mark.parametrize(("name", "codec", "header"), [("a.h264", "libx264", b"\6"), ("a.hevc", "libx265", b"\x4e\1")])
def test_a_flaw_in_a_cameras_notes_costs_no_picture(tmp_path, name, codec, header):
    note = b"\0\0\1" + header + b"\5\xf0 cut short\x80"
    (tmp_path / name).write_bytes(b"".join(note + packet for packet in packets_of(codec)))
    assert len(list(open_source(tmp_path / name))) == 10


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(2), 96), (Fraction(3, 4), 36)])
def test_pixels_are_made_square_before_the_picture_is_turned(tmp_path, aspect, width):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = aspect
        stream.set_display_rotation(90)

    (item,) = open_source(record(tmp_path / "a.mp4", 1, prepare=prepare))
    assert item.frame.shape == (width, 32, 3) and (item.frame[:, 8, 0] > 100).sum() == width // 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_preview_track_is_passed_over_for_the_main_one(tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        streams = [container.add_stream("libx264", 10, width=width, height=32) for width in (16, 48)]
        for stream in streams:
            for _ in range(3):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(PICTURE, "rgb24")))
            container.mux(stream.encode())
    assert [looks_like(item.frame, PICTURE) for item in open_source(tmp_path / name)] == [True] * 3


def test_unusable_videos_are_refused(tmp_path, monkeypatch):
    path = record(tmp_path / "a.mp4")
    (tmp_path / "cut.mp4").write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="cannot read"):
        list(open_source(tmp_path / "cut.mp4"))
    monkeypatch.setattr(decoding, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="over the limit"):
        list(open_source(path))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r'pip install "\.\[video\]"'):
        open_source(path)


def test_colours_follow_the_matrix_and_range_that_the_video_states(tmp_path):
    red, green, blue = colour = (200, 40, 90)
    # FFmpeg's number for BT.709, BT.601 and BT.2020, with each one's weights of red and blue
    for matrix, red_weight, blue_weight in [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]:
        luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
        chroma = np.array([(blue - luma) / (1 - blue_weight), (red - luma) / (1 - red_weight)]) / 2
        for span, yuv in [(1, [16 + luma * 219 / 255, *128 + chroma * 224 / 255]), (2, [luma, *128 + chroma])]:
            picture = av.VideoFrame(48, 32, "yuv420p")
            for plane, level in zip(picture.planes, yuv, strict=True):
                plane.update(bytes([round(level)]) * plane.buffer_size)
            with av.open(tmp_path / "a.mp4", "w") as container:
                stream = container.add_stream("libx264", 30, {"qp": "0"}, width=48, height=32)
                for each in (stream.codec_context, picture):
                    each.colorspace, each.color_range = matrix, span
                container.mux(stream.encode(picture) + stream.encode())
            (item,) = open_source(tmp_path / "a.mp4")
            assert np.abs(item.frame.astype(int) - colour).max() <= 3


def clip(path, stamps, rate, codec="libx264", **tags):
    """A video with B-frames and no creation time, last modified at 1,000 s. `stamps` count in 1/rate of a second."""
    with av.open(path, "w") as container:
        container.metadata.update(tags)
        options = {"bf": "3", "x265-params": "log-level=none:pools=none", "x264-params": "b-adapt=0:scenecut=0"}
        options |= {"preset": "superfast", "threads": "1"}
        stream = container.add_stream(codec, rate, options, width=64, height=64)  # x265 is unsafe on smaller ones
        picture = av.VideoFrame.from_ndarray(PICTURE, "rgb24").reformat(64, 64, "yuv420p")
        for stamp in stamps:
            picture.pts, picture.time_base = stamp, Fraction(1, rate)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    os.utime(path, (1000, 1000))
    return path


def seconds_from_start(path):
    times = np.array([item.captured_at for item in open_source(path)])
    return times - times[0]


@pytest.mark.parametrize("rate", [10, 60])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        *[(suffix, "libx264") for suffix in ("avi", "wmv", "mp4", "mkv", "flv", "ts", "mpg", "h264")],
        ("avi", "mpeg4"),
        ("mpg", "mpeg2video"),
        *[(suffix, "libx265") for suffix in ("hevc", "mp4", "mkv", "ts")],
    ],
)
def test_times_and_rates_are_right_in_every_container_and_in_none(tmp_path, suffix, codec, rate):
    path = clip(tmp_path / f"a.{suffix}", range(2 * rate), rate, codec)
    assert seconds_from_start(path) == pytest.approx(np.arange(2 * rate) / rate, abs=2e-3)
    items = list(open_source(path, SourceOptions(fps=5)))
    assert [item.index for item in items] == list(range(0, 2 * rate, rate // 5))
    assert items[0].captured_at == pytest.approx(998, abs=2.1 / rate)  # some containers count the decoder's delay


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.ts"])
def test_a_pause_in_a_recording_keeps_its_length(tmp_path, name):
    stamps = np.r_[0:20, 50:70]
    assert seconds_from_start(clip(tmp_path / name, stamps.tolist(), 10)) == pytest.approx(stamps / 10)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.flv", "a.mp4", "a.nut"])
def test_a_segment_whose_clock_starts_late_is_dated_by_its_own_length(tmp_path, name, caplog):
    first = next(iter(open_source(clip(tmp_path / name, range(36000, 36020), 10))))
    assert (first.captured_at, caplog.text) == (pytest.approx(998, abs=0.25), "")


def test_a_stated_time_may_be_the_start_of_the_first_segment_or_the_end(tmp_path):
    path = clip(tmp_path / "a.mkv", range(600, 620), 10, creation_time="2001-09-09T01:46:40Z")
    os.utime(path, (0, 1e9 + 62))
    assert next(iter(open_source(path))).captured_at == pytest.approx(1e9 + 60)
    path = clip(path, range(20), 10, creation_time="2001-09-09T01:46:40Z", **{"com.android.version": "14"})
    assert next(iter(open_source(path))).captured_at == pytest.approx(1e9 - 2)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_video_that_was_cut_short_says_so(tmp_path, name, caplog):
    path = clip(tmp_path / name, range(300), 10)
    with av.open(path) as container:
        os.truncate(path, [packet.pos for packet in container.demux()][150])
    assert 140 <= len(list(open_source(path))) <= 150
    assert "ends before its header says" in caplog.text


def test_a_stream_copied_out_of_an_avi_has_its_times_in_order(tmp_path):
    with av.open(clip(tmp_path / "a.avi", range(20), 10)) as source, av.open(tmp_path / "a.mp4", "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream, packet.pts = stream, packet.dts
                copy.mux(packet)
    assert seconds_from_start(tmp_path / "a.mp4") == pytest.approx(np.arange(20) / 10)


def test_time_runs_on_where_two_recordings_were_joined(tmp_path):
    (tmp_path / "both.ts").write_bytes(2 * clip(tmp_path / "a.ts", range(20), 10).read_bytes())
    assert seconds_from_start(tmp_path / "both.ts") == pytest.approx(np.arange(40) / 10)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "flv", "wmv"])
def test_files_that_were_joined_are_read_to_the_end(tmp_path, suffix):
    first = clip(tmp_path / f"a.{suffix}", range(10), 10).read_bytes()
    second = clip(tmp_path / f"b.{suffix}", range(5), 10, "mpeg4").read_bytes() if suffix == "mkv" else first
    (both := tmp_path / f"both.{suffix}").write_bytes(first + second + first)
    os.utime(both, (1000, 1000))
    items = list(open_source(both))
    assert [item.index for item in items] == list(range(25 if suffix == "mkv" else 30))
    assert [item.captured_at for item in items] == pytest.approx(1000 + np.arange(-len(items), 0) / 10, abs=0.21)


@pytest.mark.parametrize("widths", [(64, 96, 64), (64, 64, 64)])
@pytest.mark.parametrize("codec", ["mpeg1video", "mpeg2video", "mpeg4", "libx264"])
def test_no_frame_is_lost_where_the_size_changes(tmp_path, codec, widths):
    greys = np.arange(6, 250, 12).reshape(3, 7)
    with (tmp_path / "all.ts").open("wb") as joined:
        for width, part in zip(widths, greys, strict=True):
            with av.open(tmp_path / "part.ts", "w") as container:
                stream = container.add_stream(codec, 25, {"bf": "2", "g": "6"}, width=width, height=48)
                for grey in part:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, width, 3), grey, np.uint8))))
                container.mux(stream.encode())
            joined.write((tmp_path / "part.ts").read_bytes())
    assert [item.frame.mean() for item in open_source(tmp_path / "all.ts")] == pytest.approx(greys.ravel(), abs=5.9)


def test_each_joined_recording_begins_when_it_says(tmp_path):
    parts = [
        clip(tmp_path / "a.mp4", range(2), 10, creation_time=f"2001-09-09T01:{m}:40Z").read_bytes() for m in (46, 48)
    ]
    (tmp_path / "a.mp4").write_bytes(b"".join(parts))
    assert [item.captured_at - 1e9 for item in open_source(tmp_path / "a.mp4")] == pytest.approx([0, 0.1, 120, 120.1])


@pytest.mark.parametrize(("name", "codec"), [("a.mjpeg", "mjpeg"), ("a.hevc", "libx265")])
def test_a_stream_that_states_no_rate_needs_one(tmp_path, name, codec):
    (path := tmp_path / name).write_bytes(b"".join(packets_of(codec, ":vui-timing-info=0")))
    os.utime(path, (1000, 1000))
    with pytest.raises(InputError, match="--frame-rate"):
        list(open_source(path))
    items = open_source(path, SourceOptions(frame_rate=2, fps=1))
    assert [item.captured_at for item in items] == [995, 996, 997, 998, 999]


def test_a_file_with_two_cameras_needs_the_choice_of_one(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        streams = [container.add_stream("libx264", 10, width=48, height=32) for _ in range(2)]
        for stream, picture in zip(streams, (PICTURE, ~PICTURE), strict=True):
            for each in (av.VideoFrame.from_ndarray(picture), av.VideoFrame.from_ndarray(picture), None):
                container.mux(stream.encode(each))
    for track in (None, 3):
        with pytest.raises(InputError, match="--track, from 1 to 2"):
            list(open_source(tmp_path / "a.mp4", SourceOptions(track=track)))
    assert [looks_like(item.frame, ~PICTURE) for item in open_source(tmp_path, SourceOptions(track=2))] == [True] * 2
