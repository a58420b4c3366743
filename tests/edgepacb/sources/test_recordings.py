import os
import tracemalloc

import numpy as np
import pytest

from edgepacb.errors import InputError, UsageError
from edgepacb.sources import SourceOptions, open_source
from edgepacb.sources.windows import cut
from tests.sounds import tone, write_coded, write_wav

STEREO = np.column_stack([tone(440, 4000), tone(1000, 4000, level=-20_000)])
NOISE = np.random.default_rng(0).integers(-9000, 9000, 80_000, dtype=np.int16)


def items(path, **options):
    return list(open_source(path, SourceOptions(**options)))


def clip(path, window=4000, **options):
    (item,) = items(path, window=window, pad=True, **options)
    return item


@pytest.mark.parametrize("form", ["8", "16", "24", "32", "f32", "f64"])
@pytest.mark.parametrize("sound", [STEREO[:, 0], STEREO, np.hstack([STEREO, -STEREO])], ids=["mono", "stereo", "four"])
def test_every_depth_of_wav_is_read_on_the_16_bit_scale(tmp_path, form, sound):
    item = clip(write_wav(tmp_path / "a.wav", sound, 22050, form))
    assert (item.frame.dtype, item.rate, item.name) == (np.int16, 22050, "a.wav")
    assert np.array_equal(item.frame, sound // 256 * 256 if form == "8" else sound)


@pytest.mark.parametrize(
    ("name", "codec", "error"),
    [
        *(("a.FLAC", "flac", 0), ("a.aiff", "pcm_s16be", 0), ("a.au", "pcm_s16be", 0), ("a.caf", "pcm_s24le", 0)),
        *(("a.mp3", "libmp3lame", 1500), ("a.ogg", "libopus", 1500), ("a.m4a", "aac", 1500)),
    ],
)
def test_other_formats_give_the_same_sound_at_the_same_moment(tmp_path, name, codec, error):
    frame = clip(write_coded(tmp_path / name, STEREO, codec), sample_rate=8000).frame
    assert np.sqrt(np.mean(np.subtract(frame, STEREO, dtype=float) ** 2)) <= error


def test_resampling_keeps_the_band_and_removes_what_would_alias(tmp_path):
    path = write_wav(tmp_path / "a.wav", tone(440, 22050, 44100) + tone(7000, 22050, 44100), 44100)
    item = clip(path, sample_rate=8000)
    assert item.rate == 8000 and np.abs(item.frame - tone(440, 4000))[50:-50].max() < 20


def test_floats_are_clipped_near_full_scale_and_need_their_scale_beyond(tmp_path):
    assert clip(write_wav(tmp_path / "a.wav", [34_000, -34_000], form="f32"), 3).frame.tolist() == [32767, -32768, 0]
    for sample in (40_000, 9000 * 32768, np.nan):
        with pytest.raises(InputError, match="full scale is 1"):
            clip(write_wav(tmp_path / "a.wav", [sample], form="f32"))
    loud = write_wav(tmp_path / "a.wav", [200_000, -800], form="f32")
    assert clip(loud, 2, full_scale=8).frame.tolist() == [25_000, -100]
    assert clip(loud, 2, full_scale=1).frame.tolist() == [32767, -800]
    assert clip(write_wav(tmp_path / "a.wav", [5, -800]), 2, full_scale=8).frame.tolist() == [5, -800]


def test_cutting_does_not_depend_on_the_blocks():
    random, samples = np.random.default_rng(0), np.arange(200, dtype=np.int16)
    for _ in range(300):
        length, stride = random.integers(1, 60, 2).tolist()
        blocks = np.split(samples, np.sort(random.integers(0, 200, random.integers(30))))
        expected = [samples[at : at + length].tolist() for at in range(0, 201 - length, stride)]
        assert [window.tolist() for window in cut(iter(blocks), length, stride)] == expected


def test_windows_have_names_times_and_bookmarks(tmp_path):
    os.utime(path := write_wav(tmp_path / "long.wav", NOISE[:20_000]), (1000, 1000))
    found = items(path, window=8000, stride=6000)
    assert [(item.index, item.name, item.captured_at, item.origin[1]) for item in found] == [
        (0, "long.wav", 997.5, 0),
        (1, "long.wav", 998.25, 1),
        (2, "long.wav", 999.0, 2),
    ]
    assert np.array_equal(found[2].frame, NOISE[12_000:20_000])
    assert found[0].origin[0] == found[2].origin[0] != items(path, window=8000)[0].origin[0]
    assert open_source(path, SourceOptions(window=8000, stride=6000)).overlapping


def test_subfolders_are_labels_and_bad_files_are_counted(tmp_path):
    write_wav(tmp_path / "no" / "10.wav", NOISE[:250])
    write_wav(tmp_path / "no" / "2.WAV", NOISE[:50])
    write_wav(tmp_path / "no" / "empty.wav", [])
    write_wav(tmp_path / "yes" / "1.wav", NOISE[:100])
    (tmp_path / "no" / "text.wav").write_text("not sound")
    (tmp_path / "no" / "._2.wav").write_text("a resource fork")
    source = open_source(tmp_path, SourceOptions(window=100, pad=True))
    found = list(source)
    assert [(item.name, item.label) for item in found] == [
        ("no/2.WAV", "no"),
        ("no/10.wav", "no"),
        ("yes/1.wav", "yes"),
    ]
    assert found[0].frame.tolist() == [*NOISE[:50], *[0] * 50] and np.array_equal(found[1].frame, NOISE[:100])
    assert (source.skipped, source.class_names) == (2, ("no", "yes"))
    assert [item.index for item in items(tmp_path, window=100, pad=True, classes=["yes"])] == [found[2].index]
    assert [(item.index, item.name) for item in items(tmp_path, window=100, classes=["yes"])] == [(2, "yes/1.wav")]


@pytest.mark.parametrize(("name", "codec"), [("a.flac", "flac"), ("a.ogg", "libopus")])
@pytest.mark.parametrize("place", [0.15, 0.5, 0.85])
def test_damage_ends_a_recording_and_no_window_spans_it(tmp_path, name, codec, place):
    path, options = write_coded(tmp_path / name, NOISE, codec), SourceOptions(window=8000, sample_rate=8000)
    whole, content = [item.frame for item in open_source(path, options)], bytearray(path.read_bytes())
    content[int(len(content) * place)] ^= 0xFF
    path.write_bytes(content)
    before = []
    with pytest.raises(InputError, match="damaged"):
        before.extend(item.frame for item in open_source(path, options))
    assert 10 * place - 2 <= len(before) <= 10 * place and all(map(np.array_equal, before, whole))


def test_a_wav_that_was_cut_short_gives_what_it_has(tmp_path, caplog):
    path = write_wav(tmp_path / "a.wav", NOISE[:1000])
    path.write_bytes(path.read_bytes()[:-999])
    assert np.array_equal([item.frame for item in items(path, window=250)], NOISE[:500].reshape(2, -1))
    assert "ends before its header says" in caplog.text
    path.write_bytes(b"RIFX" + path.read_bytes()[4:])
    with pytest.raises(InputError, match="big-endian"):
        clip(path)


def test_a_playlist_named_as_sound_opens_no_other_file(tmp_path):
    write_wav(tmp_path / "other.wav", NOISE)
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(InputError, match="cannot read"):
        clip(tmp_path / "a.wav")


@pytest.mark.parametrize("saved", [np.asarray, np.asfortranarray, lambda array: array.astype(">i8")])
def test_a_long_npy_is_cut_alone_or_in_a_folder(tmp_path, saved):
    np.save(tmp_path / "a.npy", saved(STEREO))
    for path in (tmp_path / "a.npy", tmp_path):
        found = items(path, window=1000, stride=1500)
        assert np.array_equal([item.frame for item in found], [STEREO[at : at + 1000] for at in (0, 1500, 3000)])
        assert (found[1].name, found[1].rate) == ("a.npy", None)
    assert clip(tmp_path, sample_rate=360).rate == 360


def test_a_long_recording_is_not_held_in_memory(tmp_path):
    np.save(tmp_path / "a.npy", samples := np.tile(NOISE, 20))
    for path in (tmp_path / "a.npy", write_wav(tmp_path / "a.wav", samples, 48000)):
        clip(path)  # so that imports are not counted
        tracemalloc.start()
        count, (_, peak) = len(items(path, window=1000, stride=400_000)), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert count == 4 and peak < samples.nbytes / 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.wav", {}, "with --window"),
        (".", {}, "with --window"),
        ("a.wav", {"window": 4001}, "--pad"),
        ("a.wav", {"window": 1 << 40, "pad": True}, "over the limit"),
        ("a.wav", {"pad": True}, "--window"),
        ("a.wav", {"window": 9, "stride": 9, "pad": True}, "no --stride"),
        ("a.wav", {"window": 9, "sample_rate": 0}, "samples a second"),
        ("a.npy", {"window": 9}, "transpose"),
    ],
)
def test_mistakes_name_their_mend(tmp_path, name, options, message):
    write_wav(tmp_path / "a.wav", STEREO)
    np.save(tmp_path / "a.npy", STEREO.T)
    with pytest.raises((InputError, UsageError), match=message):
        items(tmp_path / name, **options)
