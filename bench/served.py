"""CPU time on the path that is really served, against another checkout: `python -m bench.served [--against PYTHON]`.

An agent has eight frames in flight and refines each for a few rounds. The ladders and stops stand in for a bundle's,
since the model is not what is timed. The checkouts take turns on each window of frames, and its fastest turn counts.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import msgpack
import numpy as np

from bench import data, served_worker
from bench.served_worker import IN_FLIGHT
from edgepacb.codecs.embedded import Embedded
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version

_PHOTO_LADDER = (190.0, 105.0, 58.0, 31.0, 17.0, 9.0, 4.0, 0.0)
_PHOTO_STOPS = (2, 4, 3, 5, 1, 4, 7, 4)  # the rounds that each frame of a window takes
_DIGIT_LADDER = (1500.0, 700.0, 200.0, 0.0)
_DIGIT_STOPS = (1, 1, 1, 2, 1, 1, 1, 1)
_JOBS = {
    "encode": "the agent's encoding",
    "decode": "the server's decoding",
    "exact": "the exact encoding",
    "audit": "its decoding",
}


class Case(NamedTuple):
    """Frames, and how they are served."""

    name: str
    frames: np.ndarray
    sample: np.ndarray  # other frames, to learn from
    ladder: tuple[float, ...]
    stops: tuple[int, ...]

    def save(self, path: Path) -> None:
        spec = FrameSpec.of(self.frames[0])
        params = Embedded.learn(spec, list(self.sample), self.ladder[-2])
        policy = Policy(spec, Embedded.name, self.ladder, current_version(Embedded.name), params)
        np.savez(path, frames=self.frames, stops=self.stops, policy=np.frombuffer(msgpack.packb(policy.pack()), "u1"))


class Score(NamedTuple):
    """One checkout's mean cost for a frame, and a digest of all that it gave."""

    seconds: float
    length: float
    digests: list[str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_arguments(parser)
    parser.add_argument("--against", metavar="PYTHON", help="the Python of another checkout's environment")
    parser.add_argument("--count", type=int, default=48, help="photos to measure, and an eighth of the digits")
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--cases", nargs="+", choices=["photos", "digits", "1080p"])
    args = parser.parse_args()
    pythons = [sys.executable, *([args.against] if args.against else [])]
    print("| A frame's CPU time | Bytes | ms | The other checkout's ms | Ratio |\n|---|--:|--:|--:|--:|")
    for case in _cases(args):
        if case.name in (args.cases or [case.name]):
            for row in _rows(case, pythons, args.passes):
                print(f"| {' | '.join(row)} |", flush=True)


def _cases(args: argparse.Namespace) -> list[Case]:
    photos, digits = data.photos(args.photos, args.count + 24), data.digits(args.digits, 8 * args.count + 1000)
    held_out = len(photos) * 24 // (args.count + 24)
    large = np.stack([data.mosaic(photos), data.mosaic(photos[::-1])])
    return [
        Case("photos", photos[held_out:], photos[:held_out], _PHOTO_LADDER, _PHOTO_STOPS),
        Case("digits", digits[1000:], digits[:1000], _DIGIT_LADDER, _DIGIT_STOPS),
        Case("1080p", large, large[:0], _PHOTO_LADDER, (3, 4)),
    ]


def _rows(case: Case, pythons: Sequence[str], passes: int) -> Iterator[list[str]]:
    with ExitStack() as stack:
        case.save(path := Path(stack.enter_context(tempfile.TemporaryDirectory())) / "case.npz")
        commands = ([python, "-P", served_worker.__file__, path] for python in pythons)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
        for job, title in _JOBS.items():
            ours, *others = _race(workers, job, len(case.frames), passes)
            if any(other.digests != ours.digests for other in others):
                sys.exit(f"{case.name}: {title} gives other bytes in the other checkout")
            compared = [f"{1e3 * other.seconds:.3g} | {ours.seconds / other.seconds:.2f}" for other in others]
            yield [f"{case.name}, {title}", f"{ours.length:,.0f}", f"{1e3 * ours.seconds:.3g}", *(compared or ["", ""])]
    peer = min((served_worker.timed(_jpeg_xl, case.frames) for _ in range(passes)), key=lambda turn: turn[0])
    seconds, length = peer[0] / len(case.frames), np.mean([len(payload) for payload in peer[1]])
    yield [f"{case.name}, lossless JPEG XL at effort 1", f"{length:,.0f}", f"{1e3 * seconds:.3g}", "", ""]


def _race(workers: Sequence[subprocess.Popen], job: str, frames: int, passes: int) -> list[Score]:
    starts = range(0, frames, IN_FLIGHT)
    turns = [[[_ask(worker, job, start) for worker in workers] for start in starts] for _ in range(passes)]
    seconds = np.array([[[turn[0] for turn in window] for window in each] for each in turns]).min(axis=0).sum(axis=0)
    return [
        Score(total / frames, sum(turn[1] for turn in last) / frames, [turn[2] for turn in last])
        for total, last in zip(seconds, zip(*turns[-1], strict=True), strict=True)
    ]


def _ask(worker: subprocess.Popen, job: str, start: int) -> tuple[float, int, str]:
    print(job, start, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline() or sys.exit(f"{worker.args[0]} could not run the benchmark"))


def _jpeg_xl(frames: np.ndarray) -> list[bytes]:
    return [imagecodecs.jpegxl_encode(frame, lossless=True, effort=1, numthreads=1) for frame in frames]


if __name__ == "__main__":
    main()
