from contextlib import closing
from pathlib import Path

from edgepacb.cli import main
from edgepacb_server import Bundle
from edgepacb_server.serving.results.rows import ResultRow
from edgepacb_server.serving.results.store import ResultStore
from tests.live import rows


def row(seq, arrived_at, label):
    return ResultRow(
        "s", "00" * 8, seq, "s", "s", "m", None, 0.0, arrived_at, 9, 1.0, 1, "id", "none", True, label=label
    )


def test_the_earlier_row_stands_with_either_ones_audit_in_any_order(toy_bundle, tmp_path):
    bundle, first, second = Bundle.load(toy_bundle), str(tmp_path / "1.db"), str(tmp_path / "2.db")
    with closing(ResultStore(Path(first))) as results:
        new = results.record([[row(0, 1.0, 0)], [row(1, 2.0, 0)], [row(1, 3.0, 1)]], [bundle])
        assert list(map(len, new)) == [1, 1, 0]
    with closing(ResultStore(Path(second))) as results:
        results.record([[row(1, 4.0, 1)._replace(audit_label=1)], [row(2, 5.0, 1)]], [bundle])
    for number, files in enumerate([(first, second), (second, first, second)]):
        merged = tmp_path / f"merged-{number}.db"
        assert main(["merge", *files, "-o", str(merged)]) == 0
        found = [(each["arrived_at"], each["label"], each["audit_label"]) for each in rows(merged)]
        assert found == [(1.0, 0, None), (2.0, 0, 1), (5.0, 1, None)]
        assert len(rows(merged, "SELECT * FROM certificates")) == 1


def test_a_missing_file_is_named_and_not_made(tmp_path, capsys):
    assert main(["merge", str(tmp_path / "typo.db"), "-o", str(tmp_path / "merged.db")]) == 1
    assert "typo.db" in capsys.readouterr().err
    assert not (tmp_path / "typo.db").exists()
