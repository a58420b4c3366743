"""Whatever codes no frame starts without the libraries that take longest to load."""

import subprocess
import sys

import pytest

import edgepacb
from tests.live import serving


def slow_imports(*arguments):
    ran = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return {line.split("|")[-1].strip().split(".")[0] for line in ran.stderr.splitlines()} & {"numba", "zmq"}


@pytest.mark.parametrize("arguments", ["--version", "--help", "compile --help", "keygen --help"])
def test_help_loads_neither_numba_nor_zeromq(arguments):
    assert not slow_imports("-m", "edgepacb", *arguments.split())


def test_status_loads_neither(toy_bundle):
    with serving(toy_bundle) as live:
        assert not slow_imports("-m", "edgepacb", "status", "--metrics", live.metrics)


def test_the_package_loads_each_on_first_use():
    assert not slow_imports("-c", "import edgepacb; edgepacb.Result, edgepacb.FrameError")
    assert slow_imports("-c", "from edgepacb import compress") == {"numba"}
    own_names = {name: name for name in edgepacb.__all__} | {"Encoder": "PacketEncoder"}
    assert all(getattr(edgepacb, name).__name__ == own and name in dir(edgepacb) for name, own in own_names.items())
    assert not hasattr(edgepacb, "Agnet")
