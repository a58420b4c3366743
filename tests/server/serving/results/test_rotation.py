"""The results file under rotation, pruning, and people who move it anyway."""

import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb_server import Bundle
from edgepacb_server.serving import server
from edgepacb_server.serving.results import rotation
from edgepacb_server.serving.results.recorder import Recorder
from edgepacb_server.serving.results.rotation import Limit
from edgepacb_server.serving.results.rows import ResultRow
from tests import toy
from tests.live import open_cursor, rows, serving
from tests.processes import eventually

FRAMES = toy.frames(400, seed=30)


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(server, "_PERIODIC_SECONDS", 0.02)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "r.db"


@pytest.fixture
def record(toy_bundle):
    bundle = Bundle.load(toy_bundle)

    def record(recorder, seqs, label=0, age=0.0):
        fields = ("s", "s", "m", None, 0.0, time.time() - age, 9, 1.0, 1, bundle.id, "none", True)
        runs = [[ResultRow("s", "00" * 8, seq, *fields, label=label)] for seq in seqs]
        return list(map(bool, recorder.record(runs, [bundle])))

    return record


def seqs_in(*files):
    for file in files:
        assert rows(file, "PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    return sorted(row["seq"] for file in files for row in rows(file))


def rotated(path):
    return sorted(path.parent.glob("r-*.db"))


def killed(recorder, path):
    """Leaves the files as `kill -9` would: SQLite does not touch the log of a file that is not in place."""
    path.rename(aside := path.with_name("aside"))
    recorder._store.close()
    aside.rename(path)


@pytest.mark.parametrize("limit", [("--rotate-size", "40kB"), ("--rotate-age", "0.05s")])
def test_rotation_under_an_open_cursor_keeps_each_row_once(toy_bundle, path, limit):
    with serving(toy_bundle, "--results", path, *limit) as live, Agent(live.url) as agent:
        list(agent.stream(FRAMES[:10]))
        with open_cursor(path):
            list(agent.stream(FRAMES[10:]))
            first = eventually(lambda: rotated(path))[0]
            alone = shutil.copy(first, path.with_name("alone"))
            assert rows(alone, "SELECT * FROM results JOIN certificates ON results.certificate = id")
    assert seqs_in(path, *rotated(path)) == list(range(400))


def test_retries_just_after_a_rotation(path, record, monkeypatch):
    monkeypatch.setattr(rotation, "_DELETE_ROWS", 40)
    with closing(Recorder(path, Limit(), Limit())) as recorder:
        record(recorder, range(100))
        rotation.rotate(path)
        assert seqs_in(path) == list(range(90, 100))
        assert record(recorder, [0, 99, 100], label=1) == [True, False, True]
    assert main(["merge", str(path), *map(str, rotated(path)), "-o", str(merged := path.with_name("all.db"))]) == 0
    assert [row["label"] for row in rows(merged)] == [0] * 100 + [1]


def test_a_rotation_that_fails_loses_nothing_and_holds_nothing_up(path, record, caplog):
    path.with_name(".r.db.rotating").mkdir()
    with closing(Recorder(path, Limit(age=1), Limit())) as recorder:
        record(recorder, range(50), age=99)
        eventually(lambda: recorder.poll(time.monotonic()) or "not being rotated" in caplog.text)
        record(recorder, [50])
    assert seqs_in(path) == list(range(51))


@pytest.mark.parametrize("limit", [("--prune-size", "2500"), ("--prune-age", "2.5d")])
def test_pruning_deletes_the_oldest_rotated_files_and_no_others(toy_bundle, path, limit):
    ours = [path.with_name(f"r-2026010{day}T000000.000000Z.db") for day in (4, 3, 2, 1)]
    others = [path.with_name(name) for name in ("r-2.db", "other-20250101T000000.000000Z.db")]
    for days, file in enumerate([*ours, *others], 1):
        file.write_bytes(bytes(1000))
        os.utime(file, (time.time() - days * 86_400,) * 2)
    with serving(toy_bundle, "--results", path, "--rotate-age", "1d", *limit):
        eventually(lambda: not ours[-1].exists())
    assert [file.exists() for file in [*ours, *others]] == [True, True, False, False, True, True]


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("years", [30, -30])
def test_a_clock_that_steps_ages_no_file_and_keeps_none_for_ever(path, monkeypatch, years, stopped):
    def after(days, recorder):
        """Let so many days pass on both clocks."""
        clocks[:] = [each + days * 86_400 for each in clocks]
        recorder.poll(clocks[1])
        recorder._job.result(60)
        return len(rotated(path))

    clocks, limits = [time.time(), 1.0], (Limit(age=86_400), Limit(age=10 * 86_400))
    monkeypatch.setattr(time, "time", lambda: clocks[0])
    path.with_name("r-20260101T000000.000000Z.db").touch()
    with closing(Recorder(path, *limits)) as recorder:
        assert after(0, recorder) == after(6, recorder) == 1
        clocks[0] += years * 365 * 86_400
        if not stopped:
            assert [after(3, recorder), after(2, recorder)] == [1, 0]
    if stopped:
        with closing(Recorder(path, *limits)) as recorder:
            assert [after(0, recorder), after(3, recorder), after(2, recorder)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("flags", "words"), [("--prune-age 7d", "--rotate-size"), ("--rotate-age 1d --results off", "--results")]
)
def test_a_limit_that_would_do_nothing_is_refused(flags, words, capsys):
    assert main(["serve", "b", *flags.split()]) == 2
    assert words in capsys.readouterr().err


def test_a_file_renamed_under_an_open_cursor_is_whole(toy_bundle, path):
    with serving(toy_bundle, "--results", path) as live, Agent(live.url) as agent:
        list(agent.stream(FRAMES[:100]))
        with open_cursor(path):
            list(agent.stream(FRAMES[100:]))
            path.rename(old := path.with_name("old.db"))
            agent.classify(FRAMES[0])
            assert seqs_in(old) == list(range(400))
        agent.classify(FRAMES[0])
    assert (seqs_in(path), rotated(path)) == ([400, 401], [])


def test_a_file_moved_to_another_disk_leaves_a_whole_copy(toy_bundle, path, caplog):
    with serving(toy_bundle, "--results", path) as live, Agent(live.url) as agent:
        list(agent.stream(FRAMES[:100]))
        with open_cursor(path):
            list(agent.stream(FRAMES[100:]))
            path.unlink()  # all that the server sees of such a move
            agent.classify(FRAMES[0])
    assert seqs_in(path, *rotated(path)) == list(range(401))
    assert rotated(path)[0].name in caplog.text


@pytest.mark.parametrize("reader_comes", [False, True])
def test_a_file_renamed_after_a_kill_keeps_the_rows_of_its_log(path, record, reader_comes):
    record(recorder := Recorder(path, Limit(), Limit()), range(300))
    killed(recorder, path)
    before = path.rename(old := path.with_name("old.db")).read_bytes()
    if reader_comes:  # finding no file, SQLite makes an empty one and deletes the log
        with closing(sqlite3.connect(path)) as reader:
            reader.execute("SELECT * FROM sqlite_master")
    Recorder(path, Limit(), Limit()).close()
    assert (seqs_in(*rotated(path)), seqs_in(path), old.read_bytes()) == (list(range(300)), [], before)


def test_a_log_left_behind_without_links_is_set_aside(path, record, caplog):
    record(recorder := Recorder(path, Limit(), Limit()), range(300))
    killed(recorder, path)
    shutil.rmtree(path.with_name(".r.db.links"))
    path.rename(old := path.with_name("old.db"))
    Recorder(path, Limit(), Limit()).close()
    (log,) = path.parent.glob("r-*-wal")
    assert log.name in caplog.text
    log.rename(f"{old}-wal")
    assert seqs_in(old) == list(range(300))


def test_a_server_that_has_stopped_leaves_one_file(path, record):
    with closing(Recorder(path, Limit(), Limit())) as recorder:
        record(recorder, range(3))
    assert [each.name for each in path.parent.glob("*r.db*")] == ["r.db"]
