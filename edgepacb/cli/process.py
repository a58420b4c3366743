"""The cores and the memory of a sensor's whole process, which is why commands set them and the library does not."""

import argparse
import ctypes
import sys

from edgepacb.system.workers import DEFAULT_THREADS

_M_MMAP_THRESHOLD = -3


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=int, metavar="N", help=f"that code large frames; default: one a core, up to {DEFAULT_THREADS}"
    )


def stay_small() -> None:
    # Where SciPy is installed, numba loads it for linear algebra that no kernel uses.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    # Left to itself, glibc keeps each thread's freed frames for that thread, and never gives them back.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
