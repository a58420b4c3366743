import pytest

from edgepacb_server.tasks.class_names import read_class_names


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("dark\nbright\n", ["dark", "bright"]),
        ("0 dark\n1 very bright\n", ["dark", "very bright"]),
        ("1: bright\r\n0: dark\r\n", ["dark", "bright"]),
        ("0,dark\n1,bright", ["dark", "bright"]),
        ("0\tdark\n1\tbright", ["dark", "bright"]),
        ("1. dark\n2. bright", ["dark", "bright"]),
        ("{0: 'dark, dim',\n 1: \"it's bright\"}", ["dark, dim", "it's bright"]),
        ('{\n  "0": "dark",\n  "1": "bright"\n}', ["dark", "bright"]),
        ("0  person\n2  car", ["person", "1", "car"]),
        ("0\n1\n", ["0", "1"]),
        ("1 star\n2 stars", ["1 star", "2 stars"]),
        ("30 km/h\n50 km/h", ["30 km/h", "50 km/h"]),
        ("0 dark\nbright", ["0 dark", "bright"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_numbers_before_names_are_no_part_of_them(tmp_path, text, names, encoding):
    (tmp_path / "names.txt").write_bytes(text.encode(encoding))
    assert read_class_names(tmp_path / "names.txt") == names
