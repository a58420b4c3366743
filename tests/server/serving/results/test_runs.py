"""Runs of frames that are stored as one: each frame has one row, with its own time, however it was sent."""

import random
from contextlib import closing

from edgepacb.protocol.messages import FeedGap
from edgepacb_server.serving.results.rows import ResultRow, rows_of_run
from edgepacb_server.serving.results.store import ResultStore
from tests.live import rows

STEPS = random.Random(0).choices([0, 40, 100, 100, 101, 900], k=99)
ALL = rows_of_run(ResultRow("s", "00" * 8, 0, "s", "f", "m", None, 1.7e9, 1.0, 0, 1.0, 1, "c", "none", False), STEPS)


def shown(path):
    return [(row["seq"], row["captured_at"]) for row in rows(path)]


def test_runs_and_lone_frames_that_overlap_are_each_recorded_once_also_when_merged(tmp_path):
    chance, expected = random.Random(1), [(row.seq, row.captured_at) for row in ALL]
    with closing(ResultStore(tmp_path / "all")) as merged:
        for name in "ab":
            parts = [ALL[(at := chance.randrange(100)) : at + chance.choice([1, 1, 2, 30])] for _ in range(20)]
            with closing(ResultStore(tmp_path / name)) as store:
                new = store.record([*parts, ALL], [])
            assert sorted(row.seq for run in new for row in run) == list(range(100))
            merged.absorb(tmp_path / name)
    assert shown(tmp_path / "a") == shown(tmp_path / "b") == shown(tmp_path / "all") == expected


def test_a_gap_grows_in_its_row_and_starts_at_the_last_frame_that_came(tmp_path):
    start, last = 1_700_000_000_000, ALL[-1].captured_at
    with closing(ResultStore(tmp_path / "r")) as store:
        store.record([ALL[:5], ALL[5:]], [])
        for seconds in (100, 300, 200):
            store.note_gaps("f", "s", [FeedGap(start, start + 1000 * seconds, "agent stopped", 0, bytes(8))])
    assert [tuple(row.values()) for row in rows(tmp_path / "r", "SELECT * FROM gaps")] == [
        ("f", last, 1.7e9 + 300, "agent stopped")
    ]


def test_old_results_can_still_be_deleted_through_the_view(tmp_path):
    with closing(ResultStore(tmp_path / "r")) as store:
        store.record([ALL[:1], ALL[1:40], ALL[40:]], [])
        with store.database.transaction() as sql:
            sql.execute("DELETE FROM results WHERE seq < 50")
    assert [seq for seq, _ in shown(tmp_path / "r")] == list(range(40, 100))
