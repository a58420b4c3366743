import os

import pytest
from PIL import Image

from edgepacb.errors import InputError, UsageError
from edgepacb.sources import SourceOptions, open_source
from tests.edgepacb.sources.test_video import PICTURE, record


@pytest.fixture
def clips(tmp_path):
    for name, frames in (("yard/clip10.mkv", 2), ("yard/clip2.MP4", 4), ("gate/a.mkv", 1), ("gate/.a.mkv", 1)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        record(tmp_path / name, frames)
    (tmp_path / "notes.txt").write_text("Monday")
    return tmp_path


def test_clips_are_read_in_the_order_of_their_names_and_name_their_frames(clips):
    items = list(open_source(clips))
    assert [item.name for item in items] == ["gate/a.mkv"] + ["yard/clip2.MP4"] * 4 + ["yard/clip10.mkv"] * 2
    assert [item.index for item in items] == list(range(7))
    assert [item.label for item in items] == ["gate"] + ["yard"] * 6


def test_a_frame_has_the_time_and_origin_that_its_clip_alone_gives_it(clips):
    together, alone = (list(open_source(path))[-2:] for path in (clips, clips / "yard/clip10.mkv"))
    assert [(item.captured_at, item.origin) for item in together] == [(item.captured_at, item.origin) for item in alone]


@pytest.mark.parametrize(("options", "count"), [({"fps": 15}, 4), ({"limit": 6}, 6), ({"classes": ["yard"]}, 6)])
def test_options_apply_across_clips(clips, options, count):
    source = open_source(clips, SourceOptions(**options))
    assert (source.count, len(list(source))) == (None, count)


def test_an_unknown_class_is_refused(clips):
    with pytest.raises(UsageError, match="gate, yard"):
        open_source(clips, SourceOptions(classes=["roof"]))


@pytest.mark.parametrize("content", [b"", b"no video at all"])
def test_a_clip_that_cannot_be_read_is_skipped_and_counted(clips, caplog, content):
    (clips / "gate/b.mp4").write_bytes(content)
    source = open_source(clips)
    assert (len(list(source)), source.skipped) == (7, 1)
    assert "b.mp4" in caplog.text


def test_a_folder_of_unreadable_clips_is_refused(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"no video at all")
    with pytest.raises(InputError, match="gave no frames"):
        list(open_source(tmp_path))


def test_photos_beside_clips_are_read_too_and_thumbnails_are_not(clips, caplog):
    for name in ("thumbnail.png", "gate/a.jpg", "yard/clip2.MP4.jpg", "yard/cover.jpg", "gate/fox.jpg"):
        Image.fromarray(PICTURE).save(clips / name)
    names = [item.name for item in open_source(clips)]
    assert names == ["gate/a.mkv", "gate/fox.jpg"] + ["yard/clip2.MP4"] * 4 + ["yard/clip10.mkv"] * 2
    assert "4 thumbnail(s)" in caplog.text


def test_a_class_of_thumbs_is_no_thumbnail(clips):
    (clips / "thumbs_up").mkdir()
    Image.fromarray(PICTURE).save(clips / "thumbs_up/1.jpg")
    assert "thumbs_up/1.jpg" in [item.name for item in open_source(clips)]


def test_a_subfolder_that_cannot_be_listed_and_a_dead_link_count_as_skipped(clips, monkeypatch):
    def scandir(path, real=os.scandir):  # no permission would stop root
        if path.name == "yard":
            raise PermissionError
        return real(path)

    (clips / "gate/b.jpg").symlink_to("gone.jpg")
    monkeypatch.setattr(os, "scandir", scandir)
    source = open_source(clips)
    assert (len(list(source)), source.skipped) == (1, 2)


def test_files_of_an_unknown_format_are_named_and_notes_are_not(clips, caplog):
    (clips / "gate/b.xyz").write_bytes(b"a recorder's own format")
    assert len(list(open_source(clips))) == 7
    assert "1 file(s) of another format, such as gate/b.xyz" in caplog.text
