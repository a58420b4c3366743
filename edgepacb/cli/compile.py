"""Compile the kernels into numba's cache now, so that the agent's first frame does not wait for them."""

import argparse
import time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it as the agent's user, with the agent's NUMBA_CACHE_DIR, on the agent's machine."


def run(args: argparse.Namespace) -> int:
    from edgepacb.codecs import warm_up  # here, so that --help does not load numba

    began = time.monotonic()
    warm_up()
    print(f"The kernels are ready, after {time.monotonic() - began:.1f} s.")
    return 0
