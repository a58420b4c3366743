import pytest

from edgepacb.errors import InputError
from edgepacb.storage.files import FileFormat

FORMAT = FileFormat("thing", 1)


def test_a_file_cut_or_changed_anywhere_is_refused(tmp_path):
    FORMAT.save(path := tmp_path / "file", {"a": [1, b"2"]})
    assert FORMAT.load(path) == {"a": [1, b"2"]}
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=r"not an edgepacb thing|damaged"):
                FORMAT.load(path)


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    FileFormat("thing", 2).save(tmp_path / "file", {})
    with pytest.raises(InputError, match="upgrade"):
        FORMAT.load(tmp_path / "file")


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        FORMAT.save(tmp_path / "taken", {})
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
