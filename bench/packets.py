"""The speed of `edgepacb encode` on one thread and on every core, and its memory and the agent's.

Run `python -m bench.packets`. The peer is a loop over `compress` at the same target, on frames that are already in
memory. The contenders take turns in this process, and the fastest turn of each counts. Memory is a real process's.
"""

import argparse
import filecmp
import logging
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench import data
from bench.cases import roughest_band
from bench.links import peak_megabytes
from edgepacb import cli, compress
from edgepacb.frames import FrameSpec
from edgepacb.packets.policy_file import save_policy
from edgepacb.policy import Policy, current_version
from edgepacb_server import calibrate
from tests.processes import Process, Serve

_PASSES = 9
_LONGER = 3  # the frames of the long source, in those of the short one
_CORES = len(os.sched_getaffinity(0))


def _peaks(count: int, *arguments: object) -> str:
    peaks = []
    for frames in (count, _LONGER * count):
        with Process(*arguments, "--limit", frames) as process:
            peaks.append(f"{peak_megabytes(process.popen):.0f}")
            assert process.wait() == 0, process.log
    return " | ".join(peaks)


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(name: str, frames: np.ndarray, target: float, folder: Path) -> None:
    np.save(source := folder / "frames.npy", np.concatenate([frames] * _LONGER))
    policy = Policy(FrameSpec.of(frames[0]), "embedded", (target,), current_version("embedded"))
    save_policy(folder / "policy", policy)
    commands = {n: ("encode", folder / "policy", source, "-o", folder / str(n), "--threads", n) for n in (1, _CORES)}
    contenders = [lambda: [bytes(compress(frame, target)) for frame in frames]]
    contenders += [partial(cli.main, [*map(str, each), f"--limit={len(frames)}"]) for each in commands.values()]
    peer, *rates = len(frames) / np.min([list(map(_seconds, contenders)) for _ in range(_PASSES)], axis=0)
    assert filecmp.cmp(folder / "1", folder / str(_CORES), shallow=False)
    print(f"| {name}, `compress` | {peer:,.0f} | 1 | | |")
    for (threads, command), rate in zip(commands.items(), rates, strict=True):
        figures = f"{rate:,.0f} | {rate / peer:.2f} | {_peaks(len(frames), *command)}"
        print(f"| {name}, `encode --threads {threads}` | {figures} |", flush=True)


def measure_agent(photos: np.ndarray, bundle: Path) -> None:
    with Serve(bundle, "--slack", "off") as server:
        for threads in (1, 4):
            command = "agent", bundle.with_name("frames.npy"), "--server", server.url, "--threads", threads
            print(f"| Photos, `agent --threads {threads}` | | | {_peaks(len(photos), *command)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_arguments(parser)
    args = parser.parse_args()
    logging.disable(logging.INFO)
    print("| | Frames a second | ÷ `compress` | Peak MB | On three times the frames |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder, photos = Path(name), np.concatenate([data.photos(args.photos, 400)] * 3)
        measure("Digits", np.concatenate([data.digits(args.digits, 5000)] * 2), 300.0, folder)
        measure("Photos", photos, 40.0, folder)
        calibrate(roughest_band, photos[:200], eta=0.2).save(folder / "bundle")
        measure_agent(photos[:400], folder / "bundle")


if __name__ == "__main__":
    main()
