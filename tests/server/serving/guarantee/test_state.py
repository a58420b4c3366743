"""Whatever happens to state.db, a server that has raised the alarm does not call its bundle certified again."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from edgepacb import Agent
from edgepacb.errors import StorageError
from edgepacb_server.serving.guarantee.state import GuaranteeState, SavedState, StateStore
from tests import toy
from tests.live import serving
from tests.processes import ROOT


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


LOSSES = {
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
    "rows deleted": lambda path: execute(path, "DELETE FROM standings"),
    "row garbled": lambda path: execute(path, "UPDATE standings SET standing = substr(standing, 9)"),
    "rolled back": lambda path: execute(path, "UPDATE standings SET standing = replace(standing, 'true', 'false')"),
    "backup emptied": lambda path: next(path.parent.glob("*.json")).write_bytes(b""),
    "all emptied": lambda path: [each.write_bytes(b"") for each in path.parent.iterdir()],
}


def reopened(folder):
    with closing(StateStore(folder)) as store:
        return SavedState(store, "base", GuaranteeState([])).state


def test_the_alarm_outlives_a_damaged_database_and_an_empty_one(toy_bundle, tmp_path):
    arguments, database = (toy_bundle, "--state", tmp_path / "s", "--audit-rate", 1), tmp_path / "s" / "state.db"
    with serving(*arguments) as live, Agent(live.url) as agent:
        assert not list(agent.stream(toy.frames(600, seed=8, fragile=0.6)))[-1].certified
    database.write_bytes(b"noise" * 1000)
    with pytest.raises(StorageError, match="Move it aside"), serving(*arguments):
        pass
    database.write_bytes(b"")
    with serving(*arguments) as live, Agent(live.url) as agent:
        assert not agent.classify(toy.frames(1, seed=8)[0]).certified


@pytest.mark.parametrize("loss", LOSSES)
def test_the_alarm_outlives_each_loss(tmp_path, loss):
    with closing(StateStore(tmp_path)) as store, SavedState(store, "base", GuaranteeState([])).update() as (state, _):
        state.alarmed = True
    LOSSES[loss](tmp_path / "state.db")
    assert reopened(tmp_path).alarmed
    assert reopened(tmp_path).alarmed


def test_a_live_certificate_and_the_delta_it_spent_outlive_the_database(tmp_path):
    with closing(StateStore(tmp_path)) as store:
        saved = SavedState(store, "base", GuaranteeState([]))
        for step in (
            {"alarmed": True},
            {"attempts": 1, "needed": 9},
            {"needed": 0, "alarmed": False, "successor": "new"},
        ):
            with saved.update() as (state, _):
                vars(state).update(step)
    (tmp_path / "state.db").unlink()
    assert reopened(tmp_path) == GuaranteeState([], successor="new", attempts=1)


def test_the_first_releases_alarm_gets_a_backup(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "frozen" / "state-1", tmp_path / "state")
    before = reopened(folder)
    (folder / "state.db").unlink()
    assert before.alarmed
    assert reopened(folder) == before
