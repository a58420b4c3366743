"""The cache of compiled kernels, tried on a small package that holds a copy of jit.py under another name."""

import os
import shutil
import subprocess
import sys

import pytest

from edgepacb.codecs import jit

CALLEE = "from .tools.compiling import inlined\n@inlined\ndef step(x):\n    return x + {}\n"
CALLER = "from .callee import step\nfrom .tools.compiling import kernel\n@kernel\ndef run(x):\n    return step(x)\n"


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "moved" / "tools").mkdir(parents=True)
    shutil.copy(jit.__file__, folder / "compiling.py")
    (folder.parent / "callee.py").write_text(CALLEE.format(1))
    (folder.parent / "caller.py").write_text(CALLER)
    return folder.parent


def start(package):
    """What the kernel gives for 1 in a new process, and whether it came from the cache."""
    script = "from moved.caller import run; print(run(1), len(run.checked.stats.cache_hits))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    ran = subprocess.run([sys.executable, "-Bc", script], cwd=package.parent, env=environment, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    value, hits = map(int, ran.stdout.split())
    return value, bool(hits)


def test_a_changed_callee_is_compiled_again_wherever_jit_lives(package):
    assert start(package) == (2, False)
    (package / "callee.py").write_text(CALLEE.format(10))
    assert start(package) == (11, False)
