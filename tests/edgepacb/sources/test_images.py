import errno
import io
import os
import struct
import sys
import threading
import zlib
from datetime import datetime
from queue import Empty, Queue

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from edgepacb.errors import InputError
from edgepacb.sources import SourceOptions, open_source, watching
from tests.edgepacb.sources.test_video import record

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype="uint8")
GREY = COLOUR[..., 0].copy()
DEEP = np.random.default_rng(1).integers(0, 1 << 16, (12, 20, 3), dtype="uint16")


def encoded(array, form="PNG", **options):
    file = io.BytesIO()
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(file, form, **options)
    return file.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def only_frame(path):
    (item,) = open_source(path)
    return item.frame


@pytest.mark.parametrize("mode", ["RGB", "P", "L"])
def test_an_image_of_several_strips_is_read_whole(tmp_path, mode):
    image = Image.fromarray(np.tile(COLOUR, (41, 17, 1))).convert(mode)
    expected = np.array(image.convert("L" if mode == "L" else "RGB"))
    assert np.array_equal(only_frame(put(tmp_path / "a.png", encoded(image))), expected)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.PNG", encoded(COLOUR), COLOUR),
        ("a.tif", encoded(COLOUR, "TIFF"), COLOUR),
        ("a.webp", encoded(COLOUR, "WEBP", lossless=True), COLOUR),
        ("a.bmp", encoded(GREY, "BMP"), GREY),
        ("a.jp2", encoded(COLOUR, "JPEG2000"), COLOUR),
        ("a.j2k", encoded(GREY, "JPEG2000", no_jp2=True), GREY),
        ("thermal-jp2", encoded(GREY * np.uint16(201), "JPEG2000"), GREY * np.uint16(201)),
        ("a.avif", encoded(GREY, "AVIF", quality=100), GREY),
        ("avif", encoded(GREY, "AVIF", quality=100), GREY),
        ("misnamed.jpg", encoded(COLOUR), COLOUR),
        ("no-extension", encoded(COLOUR), COLOUR),
        ("cmyk.tif", encoded(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"), COLOUR),
        ("palette.png", encoded(Image.fromarray(COLOUR).quantize(256)), COLOUR),
        ("grey-palette.png", encoded(Image.fromarray(GREY).convert("P")), GREY),
        ("opaque.png", encoded(Image.fromarray(COLOUR).convert("RGBA")), COLOUR),
        ("ink.png", encoded(np.dstack([GREY * 0, GREY])), 255 - GREY),
        ("bilevel.png", encoded(GREY > 99), (GREY > 99) * np.uint8(255)),
        *[(f"thermal.{form}", encoded(GREY * np.uint16(201), form), GREY * np.uint16(201)) for form in ("png", "tiff")],
        ("thermal.pgm", encoded(GREY * np.uint16(201), "PPM"), GREY * np.uint16(201)),
        ("deep.png", imagecodecs.png_encode(DEEP), DEEP),
        ("deep-ink.png", imagecodecs.png_encode(np.dstack([DEEP[..., 0] * 0, DEEP[..., 0]])), ~DEEP[..., 0]),
        ("deep.ppm", b"P6 20 12 65535\n" + DEEP.astype(">u2").tobytes(), DEEP),
        ("deep.jp2", imagecodecs.jpeg2k_encode(DEEP, reversible=True), DEEP),
        ("celsius.tiff", encoded(GREY / np.float32(7), "TIFF"), GREY / np.float32(7)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_images_read_as_a_person_sees_them(tmp_path, name, content, expected):
    np.testing.assert_array_equal(only_frame(put(tmp_path / name, content)), expected, strict=True)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "AVIF"])
def test_exif_turns_the_image_upright(tmp_path, form):
    stored = only_frame(put(tmp_path / "plain.jpg", encoded(COLOUR, form)))
    turned = stored.swapaxes(0, 1)
    upright = [stored[:, ::-1], stored[::-1, ::-1], stored[::-1], turned, turned[:, ::-1], turned[::-1, ::-1]]
    for orientation, expected in enumerate([*upright, turned[::-1]], start=2):
        exif = Image.Exif()
        exif[0x0112] = orientation
        assert np.array_equal(only_frame(put(tmp_path / "a.jpg", encoded(COLOUR, form, exif=exif))), expected)


def test_the_time_is_the_cameras_or_else_the_files(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8769).update({0x9003: "2001:09:09 03:46:40", 0x9011: "+02:00", 0x9291: "25"})
    put(tmp_path / "a.jpg", encoded(COLOUR, "JPEG", exif=exif))
    os.utime(put(tmp_path / "b.png", encoded(COLOUR)), (5, 5))
    assert [item.captured_at for item in open_source(tmp_path)] == [1e9 + 0.25, 5]


def test_the_time_may_stand_in_another_tag_or_in_the_name_of_a_copy(tmp_path):
    exif, moment = Image.Exif(), datetime(2024, 5, 1, 4, 30).timestamp()
    exif[0x0132] = "2024:05:01 04:30:00"
    put(tmp_path / "a.jpg", encoded(COLOUR, "JPEG", exif=exif))
    put(tmp_path / "b_20240501043000-0100.png", encoded(COLOUR))
    os.utime(put(tmp_path / "c_20240501_043000_17.png", encoded(COLOUR)), (0, moment + 17))
    assert [item.captured_at for item in open_source(tmp_path)] == [moment, moment, moment + 17]


PHOTO = encoded(np.tile(COLOUR, (8, 5, 1)), "JPEG")
PNG, HALF = encoded(COLOUR), len(PHOTO) // 2


def png_of_rows(rows):
    body = b"IDAT" + zlib.compress(bytes(61 * rows))
    return PNG[:33] + struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) + PNG[-12:]


DAMAGED = {
    "closed early.jpg": PHOTO[:HALF] + PHOTO[-2:],
    "zeros at the end.jpg": PHOTO[:HALF] + bytes(3 * HALF),
    "a piece lost.jpg": PHOTO[:HALF] + PHOTO[HALF + 512 :],
    "a piece twice.jpg": PHOTO[: HALF + 512] + PHOTO[HALF:],
    "zeros at the end.avif": encoded(np.tile(COLOUR, (8, 5, 1)), "AVIF")[:-1100] + bytes(1100),
    "a wrong checksum.png": PNG[:-16] + bytes(4) + PNG[-12:],
    "too few rows.png": png_of_rows(6),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_picture_is_never_given_as_whole(tmp_path, name):
    with pytest.raises(InputError, match="copy it again"):
        only_frame(put(tmp_path / name, DAMAGED[name]))


@pytest.mark.parametrize("content", [PHOTO[:-2] + bytes(300) + PHOTO[-2:], PHOTO + b"trailer"], ids=["in", "after"])
def test_a_cameras_padding_is_no_damage(tmp_path, content):
    assert np.array_equal(only_frame(put(tmp_path / "a.jpg", content)), Image.open(io.BytesIO(PHOTO)))


def test_levels_say_what_is_black_and_white(tmp_path):
    path = put(tmp_path / "a.png", encoded(np.array([[100, 29000, 29200, 29510, 60000]], "uint16")))
    (item,) = open_source(path, SourceOptions(levels=(29000, 29510)))
    np.testing.assert_array_equal(item.frame, np.array([[0, 0, 100, 255, 255]], "uint8"), strict=True)


def test_each_page_of_a_tiff_is_a_frame(tmp_path):
    content = encoded(GREY, "TIFF", save_all=True, append_images=[Image.fromarray(GREY // 2)])
    for source in (put(tmp_path / "a.tif", content), tmp_path):
        assert np.array_equal([item.frame for item in open_source(source)], [GREY, GREY // 2])


def test_a_photo_over_the_limit_for_a_frame_is_shrunk(tmp_path, monkeypatch):
    monkeypatch.setattr("edgepacb.frames.pixels.MAX_SAMPLES", COLOUR.size - 1)
    assert only_frame(put(tmp_path / "a.png", encoded(COLOUR))).shape == (6, 10, 3)


@pytest.mark.parametrize("side", [9000, 60000])
def test_a_bomb_is_refused_by_its_header(tmp_path, side):
    content = bytearray(encoded(GREY))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(InputError, match="over the limit"):
        open_source(put(tmp_path / "a.png", content))


def test_a_folder_passes_over_strays_and_reports_what_is_unreadable(tmp_path, caplog):
    for name in ("f10.png", "f2.PNG", os.fsdecode(b"g\xff.png")):
        put(tmp_path / name, encoded(GREY))
    for name in (".DS_Store", "._f2.png", "Thumbs.db", "notes.txt", "__MACOSX/f2.png", "f3.png"):
        put(tmp_path / name, b"junk")
    put(tmp_path / "f4.jpg", encoded(COLOUR, "JPEG")[:-40])
    (tmp_path / "loop").symlink_to(tmp_path)
    source = open_source(tmp_path)
    assert [(item.index, item.name) for item in source] == [(0, "f2.PNG"), (3, "f10.png"), (4, "g\\xff.png")]
    assert (source.skipped, source.class_names) == (2, None)
    assert "f3.png" in caplog.text and "f4.jpg" in caplog.text


HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(range(256))


def test_pictures_in_a_format_that_is_not_read_are_counted(tmp_path, caplog):
    for name in ("a.HEIC", "b.dng"):
        put(tmp_path / name, HEIC)
    with pytest.raises(InputError, match=r"only 2 file.*a\.HEIC; save pictures as PNG or JPEG"):
        open_source(tmp_path)
    with pytest.raises(InputError, match="save it as PNG or JPEG"):
        open_source(tmp_path / "a.HEIC")
    put(tmp_path / "c.avif", encoded(COLOUR, "AVIF"))
    source = open_source(tmp_path)
    assert [(item.index, item.name) for item in source] == [(0, "c.avif")]
    assert (source.count, source.skipped) == (1, 2)
    assert "skipped 2 file(s)" in caplog.text


def test_grey_among_colour_is_colour_even_when_it_comes_first(tmp_path):
    put(tmp_path / "a.png", encoded(GREY))
    put(tmp_path / "b.png", encoded(COLOUR))
    assert np.array_equal([item.frame for item in open_source(tmp_path)], [np.dstack([GREY] * 3), COLOUR])


def test_subfolders_are_labels(tmp_path):
    for name in ("3/a.png", "10/deep/b.png", "cat/c.png"):
        put(tmp_path / name, encoded(GREY))
    assert open_source(tmp_path).class_names == ("3", "10", "cat")
    source = open_source(tmp_path, SourceOptions(classes=["10", "cat"]))
    assert [(item.name, item.label) for item in source] == [("10/deep/b.png", 10), ("cat/c.png", "cat")]
    assert (source.count, source.class_names) == (2, ("10", "cat"))


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        open_source(tmp_path)


class Watcher:
    def __init__(self, folder):
        self.source = open_source(folder, SourceOptions(watch=True))
        self.items = Queue()
        self.thread = threading.Thread(target=lambda: [self.items.put(item) for item in self.source], daemon=True)
        self.thread.start()

    def next(self):
        return self.items.get(timeout=20)

    def is_quiet(self):
        try:
            return not self.items.get(timeout=0.15)
        except Empty:
            return True


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "SETTLE_SECONDS", 0.02)
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.01)
    put(tmp_path / "in" / "old.png", encoded(GREY))
    watcher = Watcher(tmp_path / "in")
    assert watcher.next().name == "old.png"
    yield watcher
    watcher.source.close()
    watcher.thread.join(20)
    assert not watcher.thread.is_alive()
    assert watcher.items.empty()


@pytest.mark.parametrize(("form", "cut"), [("PNG", 300), ("PNG", -4), ("JPEG", -2), ("BMP", 300)])
def test_a_half_written_file_is_read_once_it_is_whole(tmp_path, watcher, form, cut):
    content = encoded(COLOUR, form)
    path = put(tmp_path / "in" / f"new.{form}", content[:cut])
    assert watcher.is_quiet()
    with path.open("ab") as file:
        file.write(content[cut:])
    assert np.array_equal(watcher.next().frame, Image.open(io.BytesIO(content)))
    assert watcher.source.skipped == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open for writing")
def test_a_file_of_full_length_is_not_read_while_its_writer_has_it_open(tmp_path, watcher):
    content = encoded(COLOUR, "BMP")
    with (tmp_path / "in" / "new.bmp").open("wb", buffering=0) as file:
        file.write(content[:100])
        file.truncate(len(content))
        assert watcher.is_quiet()
        file.write(content[100:])
    assert np.array_equal(watcher.next().frame, COLOUR)


def test_a_file_that_never_becomes_whole_is_reported_once(tmp_path, watcher, monkeypatch, caplog):
    monkeypatch.setattr(watching, "PATIENCE_SECONDS", 0)
    put(tmp_path / "in" / "bad.png", encoded(GREY)[:60])
    put(tmp_path / "in" / "good.png", encoded(GREY))
    assert watcher.next().name == "good.png"
    assert watcher.is_quiet()
    assert watcher.source.skipped == caplog.text.count("bad.png") == 1


def test_rewritten_files_are_taken_again_and_removed_ones_forgotten(tmp_path, watcher, monkeypatch):
    monkeypatch.setattr(watching, "FORGET_SECONDS", 0)
    put(tmp_path / "in" / "old.png", encoded(COLOUR))
    assert np.array_equal(watcher.next().frame, COLOUR)
    (tmp_path / "in" / "old.png").unlink()
    put(tmp_path / "in" / "new.png", encoded(GREY))
    assert watcher.next().index == 2
    assert list(watcher.source._known) == ["new.png"]


def test_a_folder_that_goes_and_comes_back_repeats_nothing(tmp_path, watcher, monkeypatch):
    monkeypatch.setattr(watching, "FORGET_SECONDS", 0)
    (tmp_path / "in").rename(tmp_path / "away")
    assert watcher.is_quiet()
    put(tmp_path / "away" / "young.png", encoded(GREY))
    (tmp_path / "away").rename(tmp_path / "in")
    assert watcher.next().name == "young.png"


def test_a_subfolder_that_cannot_be_listed_for_a_while_repeats_nothing(tmp_path, watcher, monkeypatch, caplog):
    monkeypatch.setattr(watching, "FORGET_SECONDS", 0, raising=False)
    put(tmp_path / "in" / "share" / "a.png", encoded(GREY))
    assert watcher.next().name == "share/a.png"

    def scandir(path, real=os.scandir):  # no permission would stop root
        if str(path).endswith("share"):
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(path)

    with monkeypatch.context() as outage:
        outage.setattr(os, "scandir", scandir)
        for name in ("b.png", "c.png"):
            put(tmp_path / "in" / name, encoded(GREY))
            assert watcher.next().name == name
    assert watcher.is_quiet()
    assert caplog.text.count("share cannot be listed (Stale file handle)") == 1


def test_a_subfolder_that_is_briefly_away_repeats_nothing(tmp_path, watcher):
    put(tmp_path / "in" / "share" / "a.png", encoded(GREY))
    assert watcher.next().name == "share/a.png"
    (tmp_path / "in" / "share").rename(tmp_path / "away")
    put(tmp_path / "in" / "b.png", encoded(GREY))
    assert watcher.next().name == "b.png"
    (tmp_path / "away").rename(tmp_path / "in" / "share")
    assert watcher.is_quiet()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_to_the_latest_picture_repeats_nothing(tmp_path, watcher, link):
    latest = tmp_path / "in" / "latest.png"
    for name in ("day/1.png", "day/2.png"):
        latest.unlink(missing_ok=True)
        link(put(tmp_path / "in" / name, encoded(GREY)), latest)
        assert watcher.next().name == name
    assert watcher.is_quiet()


def test_a_link_to_the_latest_folder_repeats_nothing(tmp_path, watcher):
    put(tmp_path / "in" / "days" / "1" / "a.png", encoded(GREY))
    assert watcher.next().name == "days/1/a.png"
    for name in "abcdef":  # folders are listed in no set order
        (tmp_path / "in" / name).symlink_to("days/1")
    assert watcher.is_quiet()


def test_a_link_to_a_picture_elsewhere_is_taken_whenever_it_moves(tmp_path, watcher):
    for name, picture in (("a.png", GREY), ("b.png", COLOUR)):
        (tmp_path / "link").symlink_to(put(tmp_path / name, encoded(picture)))
        (tmp_path / "link").rename(tmp_path / "in" / "latest.png")
        assert np.array_equal(watcher.next().frame, picture)


def test_a_watched_folder_takes_clips_too(tmp_path, watcher):
    record(tmp_path / "a.mkv", 2).rename(tmp_path / "in" / "a.mkv")
    assert [(item.index, item.name) for item in (watcher.next(), watcher.next())] == [(1, "a.mkv"), (2, "a.mkv")]


def test_a_watched_folder_counts_each_picture_that_is_not_read_once(tmp_path, watcher):
    put(tmp_path / "in" / "a.heic", HEIC)
    put(tmp_path / "in" / "b.png", encoded(GREY))
    assert watcher.next().name == "b.png"
    assert watcher.is_quiet()
    assert watcher.source.skipped == 1
