"""edgepacb as a user installs it, away from the checkout."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from edgepacb_server import evaluate
from tests import toy
from tests.live import serving
from tests.processes import ROOT

pytestmark = pytest.mark.fleet


def installed(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", requirement], check=True)
    return folder / "venv/bin"


def run(*command, cwd, **options):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs(tmp_path, wheel, origin):
    requirement = f"{wheel}[all]" if origin == "wheel" else f"edgepacb[all] @ git+file://localhost{ROOT}"
    demo = run(installed(tmp_path, requirement) / "edgepacb", "demo", cwd=tmp_path)
    assert (demo.returncode, "Flips seen" in demo.stdout) == (0, True), demo.stderr


def test_the_base_install_is_a_whole_sensor_even_read_only_and_with_no_home(tmp_path, wheel, toy_bundle):
    programs = installed(tmp_path, str(wheel))
    np.save(tmp_path / "frames.npy", frames := toy.frames(50, seed=30))
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    read_only = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "venv")
    homeless = {"PATH": os.environ["PATH"], "HOME": "/proc/nowhere"}

    with serving(toy_bundle) as live:
        command = (programs / "edgepacb", "agent", "frames.npy", "--server", live.url, "--json")
        agent = run(*read_only, *command, cwd=tmp_path, env=homeless)
    assert (agent.returncode, "NUMBA_CACHE_DIR" in agent.stderr) == (0, True), agent.stderr
    served = [json.loads(line)["code_length"] for line in agent.stdout.splitlines()]
    assert served == evaluate(toy_bundle, frames).code_lengths.tolist()

    cached = {**homeless, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(*read_only, programs / "edgepacb", "compile", cwd=tmp_path, env=cached).returncode == 0
    compiled = sorted((tmp_path / "cache").rglob("*"))
    script = "import numpy, edgepacb; assert edgepacb.compress(numpy.load('frames.npy')[0], 40.0).sigma2 <= 40"
    assert run(*read_only, programs / "python", "-c", script, cwd=tmp_path, env=cached).returncode == 0
    assert sorted((tmp_path / "cache").rglob("*")) == compiled != []

    assert 'pip install ".[server]"' in run(programs / "edgepacb", "serve", cwd=tmp_path).stderr
