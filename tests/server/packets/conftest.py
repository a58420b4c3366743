import pytest

from edgepacb_server import calibrate
from tests import toy

TASKS = {"classify": (toy.model, {"class_names": ["left", "right"]}), **toy.TASKS}


@pytest.fixture(scope="package")
def nets(tmp_path_factory):
    """A folder with TASK.bundle and TASK.policy for every task."""
    folder = tmp_path_factory.mktemp("packets")
    for name, (model, options) in TASKS.items():
        bundle = calibrate(model, toy.frames(200, seed=1), eta=0.2, max_rounds=1, codec="embedded", **options)
        bundle.save(folder / f"{name}.bundle")
        bundle.export(folder / f"{name}.policy")
    return folder


@pytest.fixture(params=TASKS)
def task(request):
    return request.param
