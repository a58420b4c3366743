from typing import NamedTuple

import pytest

from edgepacb_server import calibrate
from tests import toy
from tests.mosquitto import Mosquitto


class Files(NamedTuple):
    bundle: str
    policy: str


def exported(folder, model, eta=0.1, **options):
    files = Files(str(folder / "net.bundle"), str(folder / "net.policy"))
    bundle = calibrate(model, toy.frames(100, seed=1), eta=eta, max_rounds=1, **options)
    bundle.save(files.bundle)
    bundle.export(files.policy)
    return files


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("net"), toy.model, class_names=["left", "right"])


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    return {name: exported(tmp_path_factory.mktemp(name), model, **own) for name, (model, own) in toy.TASKS.items()}


@pytest.fixture(scope="session")
def other(tmp_path_factory):
    """A policy that is not `net`'s, for the same frames."""
    return exported(tmp_path_factory.mktemp("other"), toy.model, eta=0.3)


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def results(tmp_path):
    return tmp_path / "r.db"
