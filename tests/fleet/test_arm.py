import subprocess

import pytest

from tests.processes import ROOT

pytestmark = pytest.mark.fleet


def test_the_golden_vectors_hold_on_aarch64():
    root = ROOT / ".venv-aarch64"
    python = ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", root, root / "usr/bin/python3"]
    environment = {"PATH": "/usr/bin", "PYTHONPATH": f"{root}/site:{ROOT}", "NUMBA_CACHE_DIR": str(root / "numba")}

    def run(*arguments):
        ran = subprocess.run([*python, *arguments], env=environment, cwd=ROOT, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    assert run("-c", "import platform; print(platform.machine())") == "aarch64\n"
    assert "passed" in run("-m", "pytest", "-q", "--noconftest", "tests/edgepacb/codecs/test_golden.py")
