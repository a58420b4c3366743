"""The speed and memory of `edgepacb encode` and of the agent, on one thread and on every core.

Run `python -m bench.packets`. Each rate comes from a short and a long run of a real process, so that its start is left
out. The peer is a loop over `compress` at the same target, on frames that are already in memory.
"""

import argparse
import filecmp
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import data
from bench.cases import roughest_band
from edgepacb import compress
from edgepacb.frames import FrameSpec
from edgepacb.packets.policy_file import save_policy
from edgepacb.policy import Policy, current_version
from edgepacb_server import calibrate
from tests.processes import Process, Serve

_PASSES = 3
_LONGER = 6  # the long run's frames, in those of the short one


class Run(NamedTuple):
    """A command's frames a second, and its peak memory in MB on the short source and on the long one."""

    rate: float
    peaks: tuple[float, float]


def _once(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak resident MB."""
    began, peak = time.perf_counter(), 0
    with Process(*arguments) as process:
        while process.popen.poll() is None:
            status = Path(f"/proc/{process.popen.pid}/status").read_text()
            peak = max(peak, *(int(line.split()[1]) for line in status.splitlines() if "VmHWM" in line), 0)
            time.sleep(0.02)
        assert process.wait() == 0, process.log
    return time.perf_counter() - began, peak * 1024 / 1e6


def _run(count: int, *arguments: object) -> Run:
    turns = [[_once(*arguments, "--limit", frames) for frames in (count, _LONGER * count)] for _ in range(_PASSES)]
    (short, long), peaks = np.min(turns, axis=0).T[0], np.max(turns, axis=0).T[1]
    return Run((_LONGER - 1) * count / (long - short), tuple(peaks))


def _compress_rate(frames: np.ndarray, target: float) -> float:
    seconds = []
    for _ in range(_PASSES + 1):
        began = time.perf_counter()
        for frame in frames:
            bytes(compress(frame, max_sigma2=target))
        seconds.append(time.perf_counter() - began)
    return len(frames) / min(seconds)


def _print(title: str, run: Run, peer: float) -> None:
    print(
        f"| {title} | {run.rate:,.0f} | {run.rate / peer:.2f} | {run.peaks[0]:.0f} | {run.peaks[1]:.0f} |", flush=True
    )


def measure(name: str, frames: np.ndarray, target: float, folder: Path) -> None:
    np.save(source := folder / "frames.npy", np.concatenate([frames] * _LONGER))
    policy = Policy(FrameSpec.of(frames[0]), "embedded", (target,), current_version("embedded"))
    save_policy(folder / "policy", policy)
    print(f"| {name}, `compress` | {(peer := _compress_rate(frames, target)):,.0f} | 1 | | |")
    for threads in (1, cores := len(os.sched_getaffinity(0))):
        command = "encode", folder / "policy", source, "-o", folder / f"{threads}.packets", "--threads", threads
        _print(f"{name}, `encode --threads {threads}`", _run(len(frames), *command), peer)
    assert filecmp.cmp(folder / "1.packets", folder / f"{cores}.packets", shallow=False)


def measure_agent(photos: np.ndarray, folder: Path) -> None:
    """With a light model, so that the agent is what limits the rate. The server shares the cores."""
    calibrate(roughest_band, photos[:200], eta=0.05).save(folder / "bundle")
    with Serve(folder / "bundle", "--slack", "off") as server:
        command = "agent", folder / "frames.npy", "--server", server.url, "--threads"
        runs = {threads: _run(len(photos), *command, threads) for threads in (1, len(os.sched_getaffinity(0)), 4)}
    for threads, run in runs.items():
        _print(f"Photos, `agent --threads {threads}`, over its rate on one", run, runs[1].rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_arguments(parser)
    args = parser.parse_args()
    print("| | Frames a second | ÷ `compress` | Peak MB | On six times the frames |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        measure("Digits", np.concatenate([data.digits(args.digits, 5000)] * 2), 300.0, Path(folder))
        measure("Photos", photos := data.photos(args.photos, 400), 40.0, Path(folder))
        measure_agent(photos, Path(folder))


if __name__ == "__main__":
    main()
