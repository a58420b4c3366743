"""The cache of compiled kernels, tried on kernels that compile in an instant."""

import os
import shutil
import subprocess
import sys

import numba
import pytest

from edgepacb.codecs import jit

CALLEE = "from .tools.compiling import inlined\n@inlined\ndef step(x):\n    return x + {}\n"
CALLER = "from .callee import step\nfrom .tools.compiling import kernel\n@kernel\ndef run(x):\n    return step(x)\n"


@pytest.fixture
def package(tmp_path):
    """A small package that holds a copy of jit.py, in another place and under another name."""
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


def zeroed_in_part(content):
    """As when one of a file's blocks never reached the disk."""
    third = len(content) // 3
    return content[:third] + bytes(third) + content[2 * third :]


DAMAGES = [lambda _: b"", lambda content: content[:-9], lambda content: bytes(len(content)), zeroed_in_part]


def kernel_with_its_cache_in(folder, monkeypatch):
    def double(x):
        return 2 * x

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder))
    return jit.kernel(double)


@pytest.mark.parametrize("damage", DAMAGES, ids=["emptied", "cut", "zeroed", "zeroed in part"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"], ids=["index", "data"])
def test_a_damaged_cache_file_is_replaced(tmp_path, monkeypatch, suffix, damage):
    assert kernel_with_its_cache_in(tmp_path, monkeypatch)(1) == 2
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    for cached in (False, True):
        double = kernel_with_its_cache_in(tmp_path, monkeypatch)
        assert (double(21), bool(double.checked.stats.cache_hits)) == (42, cached)


def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, monkeypatch, caplog):
    """A folder stands where the index would, since permissions do not stop root."""
    kernel_with_its_cache_in(tmp_path, monkeypatch)(1)
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert kernel_with_its_cache_in(tmp_path, monkeypatch)(21) == 42
    assert "NUMBA_CACHE_DIR" in caplog.text
