import os
import shutil
import subprocess
import sys
from pathlib import Path

import edgepacb
from tests.edgepacb.codecs import damage

ROOT = Path(__file__).parents[3]


def run(*arguments, cwd, **environment):
    ran = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran


def test_random_bytes_always_give_a_frame_of_the_spec():
    damage.main(150)


def test_encoders_and_decoders_stay_within_bounds(cache):
    """Compiling with the checks takes most of the time, so those kernels are kept, apart from the usual ones."""
    folder = str(cache.mkdir("bounds-checked-kernels"))
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": folder, "NUMBA_OPT": "1"}
    assert run("-m", "tests.edgepacb.codecs.damage", "600", cwd=ROOT, **environment).stdout == "checked\n"


def test_an_install_with_nowhere_to_cache_imports_without_compiling_and_works(tmp_path):
    """Files stand where the cache's folders would, since permissions do not stop root."""
    copy = shutil.copytree(Path(edgepacb.__file__).parent, tmp_path / "edgepacb", ignore=lambda *_: ["__pycache__"])
    for folder in [copy / "codecs", copy / "codecs" / "embedded"]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    script = """if True:
        import sys, numpy
        from edgepacb.codecs import noise
        from edgepacb.codecs.embedded import kernels
        from edgepacb.frames import FrameSpec
        assert not (kernels.encode.checked.signatures or kernels.decode.checked.signatures)
        assert "imagecodecs" not in sys.modules
        frame = numpy.zeros((2, 2), "uint8")
        print(noise.sigma2(frame, frame + 3, FrameSpec.of(frame)))
    """
    ran = run("-c", script, cwd=tmp_path, HOME=str(tmp_path / "home"))
    assert (ran.stdout, ran.stderr.count("NUMBA_CACHE_DIR")) == ("9.0\n", 1)


def test_warming_up_reaches_every_kernel():
    script = """if True:
        import gc
        from edgepacb.codecs import jit, warm_up
        warm_up()
        print({len(each.checked.signatures) for each in gc.get_objects() if type(each) is jit._CompiledKernel})
    """
    assert run("-c", script, cwd=ROOT, **os.environ).stdout == "{1}\n"
