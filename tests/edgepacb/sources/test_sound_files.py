"""Sound files as recorders leave them: with wrong lengths, joined, oddly packed, and dated in many places."""

import os
import struct
from datetime import datetime

import av
import numpy as np
import pytest

from edgepacb.errors import InputError
from edgepacb.sources import SourceOptions, open_source
from tests.sounds import tone, write_coded, write_wav

SOUND = tone(333, 16_000)
START = 1714537800  # 04:30 UTC on 1 May 2024
LOCAL = datetime(2024, 5, 1, 4, 30).timestamp()


def read(path, **options):
    """All the samples, and the time of the first."""
    items = list(open_source(path, SourceOptions(window=1000, **options)))
    return np.concatenate([item.frame for item in items]), items[0].captured_at


def saved(path, content):
    path.write_bytes(content)
    os.utime(path, (1000, 1000))
    return path


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def wav(data, *others, bits=16, width=2):
    layout = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 8000, 8000 * width, width, bits))
    return chunk(b"RIFF", b"WAVE" + layout + chunk(b"data", data.tobytes()) + b"".join(others))


@pytest.mark.parametrize(
    ("suffix", "order"), [("wav", "le"), ("w64", "le"), ("caf", "le"), ("aiff", "be"), ("au", "be")]
)
def test_samples_past_the_headers_length_are_read_and_counted(tmp_path, suffix, order):
    path = write_coded(tmp_path / f"a.{suffix}", SOUND[:4000], f"pcm_s16{order}")
    rest = SOUND[4000:].astype("<i2" if order == "le" else ">i2").tobytes()
    samples, began = read(saved(path, path.read_bytes() + rest + b"\1"))
    assert np.array_equal(samples, SOUND) and began == 998


def test_an_aiff_may_state_no_samples(tmp_path):
    content = write_coded(tmp_path / "a.aiff", SOUND, "pcm_s16be").read_bytes()
    at = content.index(b"SSND") + 4
    assert np.array_equal(read(saved(tmp_path / "a.aiff", content[:at] + b"\0\0\0\x08" + content[at + 4 :]))[0], SOUND)


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_header_may_state_no_length_or_the_largest(tmp_path, size):
    content = wav(SOUND)
    samples, began = read(saved(tmp_path / "a.wav", content[:40] + struct.pack("<I", size) + content[44:]))
    assert np.array_equal(samples, SOUND) and began == 998


@pytest.mark.parametrize(
    "tail", [chunk(b"cue ", b"\7" * 4000), b"ID3\3\0" + b"\7" * 4000, bytes(4000)], ids=["chunk", "tags", "zeros"]
)
def test_what_follows_the_samples_is_no_sound(tmp_path, tail):
    assert np.array_equal(read(saved(tmp_path / "a.wav", wav(SOUND) + tail))[0], SOUND)


@pytest.mark.parametrize("stated", [0, 4000, 64_000])
def test_a_flac_is_as_long_as_its_frames(tmp_path, stated, caplog):
    content = write_coded(tmp_path / "a.flac", SOUND, "flac").read_bytes()
    samples, began = read(saved(tmp_path / "a.flac", content[:22] + struct.pack(">I", stated) + content[26:]))
    assert np.array_equal(samples, SOUND) and began == pytest.approx(998)
    assert ("ends before its header says" in caplog.text) == (stated > len(SOUND))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.opus", "libopus"), ("a.oga", "flac"), ("a.webm", "libopus"), ("a.m4a", "aac")]
)
def test_a_segment_may_start_its_clock_late(tmp_path, name, codec, caplog):
    path = write_coded(tmp_path / name, SOUND, codec, start=600 * 8000)
    samples, began = read(saved(path, path.read_bytes()), sample_rate=8000)
    assert (len(samples), began, caplog.text) == (pytest.approx(16_000, abs=1000), pytest.approx(998, abs=0.2), "")


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.opus", "libopus"),
        ("a.oga", "flac"),
        ("a.wav", "pcm_s16le"),
        ("a.aiff", "pcm_s16be"),
        ("a.caf", "pcm_s16le"),
        ("a.m4a", "alac"),
        ("a.flac", "flac"),
    ],
)
def test_joined_recordings_are_read_to_the_end_though_their_formats_differ(tmp_path, name, codec):
    first = write_coded(tmp_path / name, SOUND, codec).read_bytes()
    second = write_coded(tmp_path / name, np.column_stack([tone(333, 48_000, 16_000)] * 2), codec, 16_000).read_bytes()
    samples, began = read(saved(tmp_path / name, first + second), sample_rate=8000)
    assert samples.shape == (40_000,) and began == pytest.approx(995, abs=0.1)
    assert samples[-9000:].std() == pytest.approx(SOUND.std(), rel=0.1)


def test_joined_mp3s_are_read_to_the_end_though_a_tag_stands_twice(tmp_path):
    content = write_coded(tmp_path / "a.mp3", SOUND, "libmp3lame").read_bytes()
    tag = content[: content.index(b"\xff")]
    assert len(read(saved(tmp_path / "a.mp3", tag + content + content))[0]) == 2 * len(SOUND)


def test_a_file_with_a_track_for_each_microphone_needs_the_choice_of_one(tmp_path):
    with av.open(tmp_path / "a.mka", "w") as container:
        for track, sound in [
            (container.add_stream("pcm_s16le", 8000, layout="mono"), each) for each in (SOUND, -SOUND)
        ]:
            block = av.AudioFrame.from_ndarray(sound[None], "s16", "mono")
            block.rate, block.pts = 8000, 0
            container.mux(track.encode(block))
    with pytest.raises(InputError, match="--track, from 1 to 2"):
        read(tmp_path / "a.mka")
    assert np.array_equal(read(tmp_path / "a.mka", track=2)[0], -SOUND)


@pytest.mark.parametrize(
    ("bits", "packed"),
    [
        (24, lambda w: w << 8),
        (24, lambda w: w << 8 & 0xFFFFFF),
        (24, lambda w: w << 16),
        (32, lambda w: w << 8 & 0xFFFFFF),
    ],
    ids=["signed", "zero on top", "zero below", "stated as 32"],
)
def test_24_bits_are_found_in_their_32(tmp_path, bits, packed):
    content = wav(packed(SOUND.astype("<i4")), bits=bits, width=4)
    assert np.array_equal(read(saved(tmp_path / "a.wav", content))[0], SOUND)


def test_a_folder_reads_each_format_or_counts_it(tmp_path, caplog):
    for name, codec in {"a.aac": "aac", "b.wv": "wavpack", "c.webm": "libopus", "d.mp4": "aac"}.items():
        write_coded(tmp_path / name, SOUND, codec)
    (tmp_path / "e.w4v").write_bytes(b"a recorder's own format")
    source = open_source(tmp_path, SourceOptions(window=1000, pad=True))
    assert ([item.name for item in source], source.skipped) == (["a.aac", "b.wv", "c.webm", "d.mp4"], 1)
    assert "e.w4v" in caplog.text


def info(name, text):
    return chunk(b"LIST", b"INFO" + chunk(name, text + b"\0"))


STATED = {
    "AudioMoth": (info(b"ICMT", b"Recorded at 04:30:00 01/05/2024 (UTC) by AudioMoth 1"), START),
    "AudioMoth, west": (info(b"ICMT", b"Recorded at 01:00:00 01/05/2024 (UTC-3:30) by AudioMoth 1"), START),
    "AudioMoth, east": (info(b"ICMT", b"Recorded at 06:30:00 01/05/2024 (UTC+2) by AudioMoth 1"), START),
    "GUANO": (chunk(b"guan", b"GUANO|Version: 1.0\nTimestamp: 2024-05-01T06:30:00.5+02:00\n"), START + 0.5),
    "Song Meter": (chunk(b"wamd", b"\5\0\x19\0\0\0" + b"2024-04-30 23:30:00-05:00"), START),
    "Broadcast Wave": (chunk(b"bext", bytes(320) + b"2024-05-0104:30:00" + bytes(264)), LOCAL),
    "a date and a time": (info(b"ICRD", b"2024-05-01T04:30:00Z"), START),
    "a comment": (info(b"ICMT", b"Unit 7. Start: 2024-05-01 04:30:00Z"), START),
    "a comment on something else": (info(b"ICMT", b"Converted 2024-05-01 04:30:00Z"), 998),
    "a date alone": (info(b"ICRD", b"2024-05-01"), 998),
    "a clock never set": (info(b"ICRD", b"1970-01-01T00:00:07Z"), 998),
}


@pytest.mark.parametrize("place", STATED)
def test_a_wav_begins_when_it_says(tmp_path, place):
    assert read(saved(tmp_path / "a.wav", wav(SOUND, STATED[place][0])))[1] == STATED[place][1]


@pytest.mark.parametrize(
    ("name", "codec", "tag"),
    [("a.flac", "flac", "date"), ("a.opus", "libopus", "date"), ("a.m4a", "aac", "creation_time")],
)
def test_other_formats_begin_when_their_tags_say(tmp_path, name, codec, tag):
    assert read(write_coded(tmp_path / name, SOUND, codec, **{tag: "2024-05-01T04:30:00Z"}))[1] == START


def test_a_time_with_no_zone_takes_the_one_that_the_files_own_time_shows(tmp_path):
    path = saved(tmp_path / "a.wav", wav(SOUND, STATED["Broadcast Wave"][0]))
    os.utime(path, (0, LOCAL + 5.5 * 3600 + 3))
    assert read(path)[1] == LOCAL + 5.5 * 3600


@pytest.mark.parametrize("name", ["S4A01_20240501_043000", "2024-05-01 04.30.00", "2024-05-01-04-30-00"])
def test_a_copy_is_dated_by_its_name(tmp_path, name):
    assert read(write_wav(tmp_path / f"{name}.wav", SOUND))[1] == LOCAL
