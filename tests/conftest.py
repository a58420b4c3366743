import shutil
import signal
import tempfile

import pytest

from edgepacb.net import keys
from edgepacb_server import calibrate
from edgepacb_server.serving.guarantee import auditor
from tests import toy

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path_factory, monkeypatch):
    """Not from `mktemp`, which lists the folders of all earlier tests to number a new one."""
    (states := tmp_path_factory.getbasetemp() / "states").mkdir(exist_ok=True)
    monkeypatch.setenv("XDG_STATE_HOME", tempfile.mkdtemp(dir=states))


@pytest.fixture(scope="session")
def _toy_bundle_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.bundle"
    calibrate(toy.model, toy.frames(1500, seed=1), eta=0.02, round_cost=0, class_names=["left", "right"]).save(path)
    return path


@pytest.fixture
def toy_bundle(_toy_bundle_file, tmp_path):
    """A copy of its own for each test, since a server keeps its state beside it."""
    return shutil.copy(_toy_bundle_file, tmp_path / "toy.bundle")


@pytest.fixture(autouse=True)
def coins(monkeypatch):
    """The next coins of this process's ledgers, which a test may append. One of 0 always audits.

    By default none does unless it must, so that answers equal those of `evaluate`. A `Serve` process has real coins.
    """
    coins = []
    monkeypatch.setattr(auditor, "coin", lambda *_: coins.pop(0) if coins else 1 - 1e-12)
    return coins


@pytest.fixture
def keyring(tmp_path):
    """A folder with server, sensor and stranger key pairs, and `allowed`, which lists the sensor alone."""
    folder = tmp_path / "keys"
    (folder / "allowed").mkdir(parents=True)
    for name in ("server", "sensor", "stranger"):
        keys.generate(folder / name)
    shutil.copy(folder / "sensor.pub", folder / "allowed")
    return folder
