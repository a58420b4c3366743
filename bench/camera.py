"""A camera whose scene changes, through a real server and agent: its flips, its bytes with audits, and its visits.

Run `python -m bench.camera MODEL CLIPS`, with the MODEL and CLIPS of `bench.video`. CLIPS also holds dusk.mkv, which is
room-stream as its light falls to 12%, and visits.mkv, an empty room with six short visits by day and by night.
"""

import tempfile
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import count, groupby
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from bench import video_peers
from bench.video import RATE, TASK, Scenes, answer_of, parser_for
from edgepacb import Agent, Result
from edgepacb.net.endpoints import Endpoint
from edgepacb.protocol.answers import Boxes
from edgepacb.sources import open_source
from edgepacb_server import Bundle
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.cold_start import first_bundle
from edgepacb_server.commands.status import fetch
from tests.processes import Serve
from tests.steered import Rig

ETA = 0.02
_IN_FLIGHT = 64
_CRFS = range(44, 16, -2)


class Run(NamedTuple):
    """One clip's passage. Bytes are means over its frames."""

    flips: float
    payload: float
    audits: float  # with looks
    messages: float  # all that the sensor sent, with the frames that it had to send again
    visits: int  # with at least three sure frames
    reported: int


def infrared(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """After 10 s the camera turns grey, under a lamp that lights the middle, with noise."""
    random = np.random.default_rng(0)
    for number, frame in enumerate(frames):
        y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in frame.shape[:2]), indexing="ij")
        lit = (frame @ [0.7, 0.2, 0.1] * 0.6 + 40) / (1 + 2 * (x * x + y * y)) + random.normal(0.5, 3, x.shape)
        yield frame if number < 10 * RATE else np.repeat(lit.clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)


def fog(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Over 20 s a bright fog takes all but a fifth of the contrast, and all but a tenth at the top."""
    random = np.random.default_rng(0)
    for number, frame in enumerate(frames):
        clear = np.linspace(0.1, 0.2, len(frame))[:, None, None] ** min(number / (20 * RATE), 1)
        yield (frame * clear + 200 * (1 - clear) + random.normal(0.5, 1, frame.shape)).clip(0, 255).astype(np.uint8)


def blur(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """After 10 s the camera is knocked: it tilts by 10°, and loses its focus."""
    for number, frame in enumerate(frames):
        knocked = Image.fromarray(frame).rotate(10, Image.Resampling.BILINEAR).filter(ImageFilter.GaussianBlur(2))
        yield frame if number < 10 * RATE else np.asarray(knocked)


CHANGES = {each.__name__: each for each in (infrared, fog, blur)}  # of room-stream


class Site:
    """The clips, the room's bundle, and servers that start from it or from nothing."""

    def __init__(self, model: Path, clips: Path, bundles: Path) -> None:
        self._model, self._clips = model, clips
        self._bundle = Scenes(model, clips, bundles).bundle("room", ETA)
        self._predictor = Bundle.load(self._bundle).predictor
        self.cold = first_bundle(self._predictor, Goal(ETA, video=True))
        self._changed = lru_cache(1)(lambda name: list(CHANGES[name](self.frames("room-stream"))))
        self._times = count(round(time.time() * RATE))
        self.originals = cache(lambda name: self._decide(self.frames(name)))

    def frames(self, name: str) -> Iterator[np.ndarray]:
        if name in CHANGES:
            return iter(self._changed(name))
        return (item.frame for item in open_source(self._clips / f"{name}.mkv"))

    @contextmanager
    def camera(self, *, cold: bool) -> Iterator[tuple[Serve, Agent]]:
        flags = [part for name, value in TASK.items() for part in (f"--{name.replace('_', '-')}", value)]
        start = [self._model, "--video", "--eta", ETA, *flags] if cold else [self._bundle]
        with tempfile.TemporaryDirectory() as state, Serve(*start, "--state", state) as server:
            with Agent(server.url, feed="camera") as agent:
                yield server, agent

    def send(self, agent: Agent, name: str, *, paced: bool) -> list[Result]:
        """Capture times are a camera's either way."""
        futures, results, began = deque(), [], time.monotonic()
        for number, frame in enumerate(self.frames(name)):
            time.sleep(paced * max(0, began + number / RATE - time.monotonic()))
            futures.append(agent.submit(frame, captured_at=next(self._times) / RATE))
            if len(futures) > _IN_FLIGHT:
                results.append(futures.popleft().result())
        return results + [future.result() for future in futures]

    def run(self, server: Serve, agent: Agent, name: str, *, paced: bool) -> Run:
        originals, before = self.originals(name), counters(server)
        served = [answer_of(each) for each in self.send(agent, name, paced=paced)]
        after, task = counters(server), self._predictor.task
        spent = (
            (after[key] - before.get(key, 0)) / len(served) for key in ("payload_bytes", "audit_bytes", "message_bytes")
        )
        sure = [at for at, answer in enumerate(originals) if task.groups(answer)]
        starts = np.cumsum(np.diff(sure, prepend=sure[:1]) > 2 * RATE)
        visits = [[at for _, at in visit] for _, visit in groupby(zip(starts, sure, strict=True), lambda pair: pair[0])]
        reported = [any(each.boxes for each in served[visit[0] : visit[-1] + 1]) for visit in visits if len(visit) >= 3]
        return Run(self._flips(served, name), *spent, len(reported), sum(reported))

    def hindsight(self, name: str, most_flips: float) -> str:
        """The coarsest plain H.265 that keeps the clip within those flips, by bisection."""

        @cache
        def through(crf: int) -> tuple[float, float]:
            lengths, decoded = video_peers.transmit("h265", crf, self.frames(name))
            return self._flips(self._decide(decoded), name), float(np.mean(lengths))

        crf = _CRFS[min(bisect_left(_CRFS, True, key=lambda crf: through(crf)[0] <= most_flips), len(_CRFS) - 1)]
        return f"CRF {crf}: {through(crf)[0]:.1%} at {through(crf)[1]:,.0f} bytes"

    def _decide(self, frames: Iterable[np.ndarray]) -> list[Boxes]:
        return [self._predictor.decide(frame[np.newaxis]).answers[0] for frame in frames]

    def _flips(self, served: list[Boxes], name: str) -> float:
        return float(np.mean(list(map(self._predictor.task.flipped, served, self.originals(name)))))


def counters(server: Serve) -> dict[str, Any]:
    return next(iter(fetch(Endpoint.parse(server.metrics))["feeds"]), {})


def measure(site: Site, case: str) -> Run:
    name, _, start = case.partition(",")
    with site.camera(cold=start in ("cold", "tuned")) as (server, agent):
        if start == "tuned":
            site.originals(name)
            for _ in range(3):
                site.send(agent, "room-calibrate", paced=True)
            time.sleep(60)
        run = site.run(server, agent, name, paced=bool(start) or name == "visits")
        print(
            f"  {case}: {run}; {counters(server)['looks']} looks. {counters(server)['steering']['words']}", flush=True
        )
        return run


def month(site: Site) -> None:
    """With no sockets: a camera that starts cold, and sees six seconds of the room every three hours, dim by night."""
    room, rig = np.array(list(site.frames("room-calibrate"))), Rig(site.cold)
    noise = np.random.default_rng(0).normal(0.5, 2, (31, *room.shape[1:])).astype(np.float32)
    spells: dict[bool, list[Counter[str]]] = {True: [], False: []}  # by day and by night, once it is tuned
    for hour in range(0, 30 * 24, 3):
        day, tuned, before = 6 <= hour % 24 < 18, rig.camera.tuned, rig.spent.copy()
        for number in range(6 * RATE):
            frame = room[hour // 3 % 9 * 70 + 60 + number] * np.float32(1 if day else 0.12) + noise[number % 31]
            rig.send(frame.clip(0, 255).astype(np.uint8), 3600 * hour + number / RATE)
        spells[day] += [rig.spent - before] * tuned
    for day, each in spells.items():
        first, whole, last = (sum(part, Counter()) for part in (each[:9], each, each[-9:]))
        rates = (f"{s['payload'] / s['frames']:.0f} + {s['audits'] / s['frames']:.0f}" for s in (first, whole, last))
        print(
            "By day" if day else "By night",
            "the first round of scenes, the month, and the last round:",
            *rates,
            sep="  ",
        )
    print(f"It was tuned {rig.camera.tunings} times, and {len(rig.late)} visits were late.")


def main() -> None:
    cases = ["dusk", "plaza-stream", "visits", "visits,cold", "room-stream,tuned", *CHANGES, "infrared,paced", "month"]
    parser = parser_for(__doc__, cases, metavar="CLIP[,cold|,tuned|,paced]")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        site = Site(args.model, args.clips, args.bundles or Path(folder))
        for case in args.only:
            if case == "month":
                month(site)
                continue
            runs = [measure(site, case) for _ in range(args.runs)]
            run, total = Run(*map(median, zip(*runs, strict=True))), median(r.payload + r.audits for r in runs)
            print(f"{case}: {run.flips:.1%} flips at {total:,.0f} bytes, or {run.messages:,.0f} in messages;", end=" ")
            print(f"{run.reported:g} of {run.visits:g} visits reported", flush=True)
            if case in CHANGES:
                print(f"  with hindsight, within 2η: {site.hindsight(case, 2 * ETA)}", flush=True)


if __name__ == "__main__":
    main()
