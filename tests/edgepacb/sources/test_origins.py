"""What a second run over a source still sends, given the bookmarks that the first left in a spool."""

import json

import av
import numpy as np
import pytest
import tifffile

from edgepacb.cli import main
from edgepacb.errors import InputError
from edgepacb.sources import SourceOptions, open_source
from tests import toy
from tests.live import serving
from tests.sounds import tone, write_coded, write_wav


class Bookmarks(dict):
    """A spool's bookmarks, without its wait for the disk. The agent's test below has the real ones."""

    def has_taken(self, origin):
        return self.get(origin[0], -1) >= origin[1]


@pytest.fixture
def spool():
    return Bookmarks()


def send(spool, path, **options):
    """The last value of each frame that the spool had not taken."""
    sent = []
    for item in open_source(path, SourceOptions(**options)):
        if not item.was_taken(spool.has_taken):
            spool.update([item.origin])
            sent.append(item.frame.flat[-1])
    return sent


def write(path, numbers, end=""):
    path.write_text("a\n" + "".join(f"{number}\n" for number in numbers) + end)


@pytest.fixture(params=["npz", "csv"])
def labelled(request, tmp_path):
    path = tmp_path / f"a.{request.param}"
    if request.param == "npz":
        np.savez(path, x=np.arange(9.0).reshape(9, 1), y=np.arange(9) % 3)
    else:
        path.write_text("a,label\n" + "".join(f"{at},{at % 3}\n" for at in range(9)))
    return path


def test_each_frame_is_sent_once_whatever_the_classes(spool, labelled):
    assert send(spool, labelled, classes=["2"]) == [2, 5, 8]
    assert send(spool, labelled, classes=[0, 2]) == [0, 3, 6]
    assert send(spool, labelled) == [1, 4, 7]
    assert send(spool, labelled) == send(spool, labelled, classes=[1]) == []


def test_the_agent_sends_the_classes_that_it_passed_over_and_no_others(toy_bundle, tmp_path, capsys):
    np.savez(tmp_path / "a.npz", x=toy.frames(4, seed=0), y=[0, 1, 0, 1])
    with serving(toy_bundle) as live:
        command = ["agent", str(tmp_path / "a.npz"), "--server", live.url, "--spool", str(tmp_path / "spool"), "--json"]
        capsys.readouterr()
        for choice, expected in ((["--classes", "1"], [1, 3]), ([], [0, 2]), ([], [])):
            assert main(command + choice) == 0
            assert sorted(json.loads(line)["index"] for line in capsys.readouterr().out.splitlines()) == expected


def test_a_bookmark_for_the_whole_file_holds_unless_classes_are_chosen(spool, labelled):
    status = labelled.stat()
    spool[f"{labelled}|{status.st_size}|{status.st_mtime_ns}"] = 5
    assert send(spool, labelled, classes=[1]) == [1, 4, 7]
    assert send(spool, labelled) == [6, 8]


def test_a_table_that_has_grown_is_resumed_with_few_bookmarks(spool, tmp_path):
    path, rows = tmp_path / "a.csv", 0
    for length in (3, 600, 600, 601):
        write(path, range(length))
        assert send(spool, path) == list(range(rows, length))
        rows = length
    assert len(spool) < 100


def steps(levels):
    return np.repeat(np.array(levels, "int16"), 50)


def film(path, levels):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10, width=16, height=16, pix_fmt="gray")
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 16), level, "uint8"), "gray")))
        container.mux(stream.encode())


WRITERS = {
    "sound.wav": (lambda path, levels: write_wav(path, steps(levels)), {"window": 50}),
    "long.npy": (lambda path, levels: np.save(path, steps(levels)), {"window": 50}),
    "frames.npy": (lambda path, levels: np.save(path, steps(levels).reshape(-1, 50)), {}),
    "pages.tif": (lambda path, levels: tifffile.imwrite(path, steps(levels).reshape(-1, 5, 10), photometric=1), {}),
    "clip.mkv": (film, {}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_any_file_is_resumed_if_it_has_grown_and_sent_again_if_it_was_replaced(spool, tmp_path, name):
    save, options = WRITERS[name]
    source = tmp_path / name if name == "frames.npy" else tmp_path
    for levels, expected in [
        ([0, 0, 1, 2, 3], [0, 0, 1, 2, 3]),
        ([0, 0, 1, 2, 3], []),
        ([0, 0, 1, 2, 3, 4, 5], [4, 5]),
        ([0, 0, 1, 2, 3, 4, 5, 6], [6]),
        ([0, 0, 1, 9, 3, 4, 5, 6], [0, 0, 1, 9, 3, 4, 5, 6]),
    ]:
        save(tmp_path / name, levels)
        assert send(spool, source, **options) == expected
    assert len(spool) == 4


def test_labelled_arrays_that_have_grown_are_resumed_class_by_class(spool, tmp_path):
    def save(values):
        np.savez(tmp_path / "a.npz", x=np.array(values, float)[:, None], y=np.arange(len(values)) % 2)
        return tmp_path / "a.npz"

    assert send(spool, save(range(4)), classes=[1]) == [1, 3]
    assert send(spool, save(range(7))) == [0, 2, 4, 5, 6]
    assert send(spool, save(range(8))) == [7]
    assert send(spool, save([0, 9, *range(2, 8)])) == [9, 3, 5, 7]


def test_a_stream_that_was_read_in_the_middle_of_a_packet_is_resumed(spool, tmp_path):
    content = write_coded(tmp_path / "a.flac", tone(333, 40_000), "flac").read_bytes()
    whole, sent = send(Bookmarks(), tmp_path, window=1000), []
    for length in (len(content) * 2 // 3, len(content)):
        (tmp_path / "a.flac").write_bytes(content[:length])
        sent.append(send(spool, tmp_path, window=1000))
    assert sent[0] and sent[0] + sent[1] == whole


def test_a_bookmark_by_size_and_time_holds(spool, tmp_path):
    status = (path := write_wav(tmp_path / "a.wav", steps([1, 2, 3]))).stat()
    spool[f"{path}|{status.st_size}|{status.st_mtime_ns}|window=50"] = 1
    assert send(spool, path, window=50) == [3]


def test_windows_go_on_where_they_stopped(spool, tmp_path):
    write(path := tmp_path / "a.csv", range(7))
    assert send(spool, path, window=4, stride=2) == [3, 5]
    write(path, range(10))
    assert send(spool, path, window=4, stride=2) == [7, 9]


@pytest.mark.parametrize("rows", [3, 255])
def test_a_half_written_line_is_sent_again_when_it_is_whole(spool, tmp_path, rows):
    write(path := tmp_path / "a.csv", range(rows), end="12")
    send(spool, path)
    write(path, range(rows), end="12.75\n5\n")
    assert send(spool, path) == [12.75, 5]


def test_a_replaced_file_loses_nothing_though_it_begins_alike(spool, tmp_path):
    write(path := tmp_path / "a.csv", [0, 0, 1, 2])
    send(spool, path)
    write(path, [0, 0, 7, 2, 3])
    assert send(spool, path) == [7, 2, 3]
    write(path, [5, 0])
    assert send(spool, path) == [5, 0]


def test_a_change_within_a_whole_block_sends_it_again(spool, tmp_path):
    write(path := tmp_path / "a.csv", range(260))
    send(spool, path)
    write(path, changed := [*range(100), -1, *range(101, 260)])
    assert send(spool, path) == changed


def test_the_frames_before_a_refused_line_are_given(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n" + "1,\n" * 1100 + "1,2\n")
    items = []
    with pytest.raises(InputError):
        items.extend(open_source(path))
    assert len(items) == 1100
