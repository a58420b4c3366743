"""A fixed camera with a detector: bytes beside H.265, a quiet scene, and the agent's memory.

Run `python -m bench.video MODEL CLIPS`. MODEL is a detector with a class `person`. CLIPS holds lossless clips at 10
frames a second: room- and plaza-calibrate.mkv, room- and plaza-stream.mkv, and quiet.mkv, whose first 600 frames show
the room empty.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench import video_peers
from bench.links import locked_server
from edgepacb import Agent, Result
from edgepacb.protocol.answers import Box, Boxes
from edgepacb.sources import open_source
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.inference.subset import Subset
from tests.relay import Relay

TASK = {"detect": "person", "min_score": 0.65, "band": 0.1, "nms_iou": 0.45, "fit": "stretch"}
CASES = (("room", 0.02), ("plaza", 0.1), ("plaza", 0.02))
RATE, EMPTY_FRAMES = 10, 600
_STARTS = range(3)  # a clip's flips move by a third when it starts a frame later
_QUALITIES = {"room": (38, 41, 44, 47), "plaza": (14, 20, 26, 30, 34)}
_DAY = RATE * 86_400 / 1e6  # from bytes a frame to megabytes a day


class Scenes:
    def __init__(self, model: Path, clips: Path, bundles: Path) -> None:
        self._model, self._clips, self._bundles = model, clips, bundles
        self.frames = cache(lambda name: np.array([item.frame for item in open_source(clips / f"{name}.mkv")]))

    def bundle(self, scene: str, eta: float) -> Path:
        if not (path := self._bundles / f"{scene}-{eta}.bundle").exists():
            calibrate(self._model, self._clips / f"{scene}-calibrate.mkv", eta=eta, video=True, **TASK).save(path)
        return path

    @contextmanager
    def agent(self, scene: str, eta: float) -> Iterator[tuple[Agent, Relay, Callable[[], dict[str, Any]]]]:
        """With keys and the default ledger, against a server process."""
        with tempfile.TemporaryDirectory() as state, locked_server(self.bundle(scene, eta), "--state", state) as server:
            with Relay(server.url) as relay, Agent(relay.url, **server.keys) as agent:
                yield agent, relay, lambda: server.status()["sensors"][0]


def answer_of(result: Result) -> Boxes:
    return Boxes(tuple(Box(0, each.score, *each.box) for each in result.detections))


def at_own_speed(agent: Agent, frames: Iterable[np.ndarray]) -> list[Result]:
    began, futures = time.monotonic(), []
    for number, frame in enumerate(frames):
        time.sleep(max(0, began + number / RATE - time.monotonic()))
        futures.append(agent.submit(frame))
    agent.close()
    return [each.result() for each in futures]


def _plain(rate: str, quality: int, clip: Subset) -> tuple[float, float]:
    """Plain H.265's mean bytes and its share of flips."""
    lengths, decoded = video_peers.transmit("h265", quality, clip.each(), rate=rate)
    answers = Subset.whole(clip.predictor, np.array(decoded)).answers
    return float(np.mean(lengths)), float(clip.losses(answers).mean())


def _bytes_at(flips: float, curve: np.ndarray) -> float:
    """Interpolated in logarithms, between the points that no cheaper one beats. NaN beyond them."""
    curve = curve[np.argsort(curve[:, 0])]
    logs = np.log(curve[curve[:, 1] == np.minimum.accumulate(curve[:, 1])][::-1])
    return float(np.exp(np.interp(np.log(flips), logs[:, 1], logs[:, 0], left=np.nan, right=np.nan)))


def payloads(scenes: Scenes) -> None:
    """A bundle's own setting, beside plain H.265's curves at the same flips. Each point is the mean of three starts."""
    curves = {}
    for scene, eta in CASES:
        bundle, frames = Bundle.load(scenes.bundle(scene, eta)), scenes.frames(f"{scene}-stream")
        runs = [evaluate(bundle, frames[start:]) for start in _STARTS]
        length, flips = np.mean([(run.mean_code_length, run.flipped.mean()) for run in runs], axis=0)
        print(f"{scene}, η = {eta:.0%}: {length:,.0f} bytes, {flips:.1%} flips; {bundle.describe_policy()}")
        clip = Subset.whole(bundle.predictor, frames)
        for rate in ("crf", "qp"):
            if (scene, rate) not in curves:
                points = [[_plain(rate, each, clip[start:]) for start in _STARTS] for each in _QUALITIES[scene]]
                curves[scene, rate] = np.mean(points, axis=1)
            equal = _bytes_at(flips, curve := curves[scene, rate])
            print(f"  H.265 by {rate}:", "; ".join(f"{each:,.0f} bytes, {share:.1%}" for each, share in curve))
            print(f"  At equal flips it takes {equal:,.0f} bytes, and edgepacb {length / equal:.2f} of that.")


def live(scenes: Scenes) -> None:
    """At the camera's own speed through a real server, which steers and audits. The means of three starts."""
    for scene, eta in CASES:
        predictor, frames = Bundle.load(scenes.bundle(scene, eta)).predictor, scenes.frames(f"{scene}-stream")
        originals, runs = Subset.whole(predictor, frames).answers, []
        for start in _STARTS:
            with scenes.agent(scene, eta) as (agent, relay, counters):
                results = at_own_speed(agent, frames[start:])
                flips = sum(map(predictor.task.flipped, map(answer_of, results), originals[start:]))
                sums = flips, sum(each.code_length for each in results), counters()["audit_bytes"], relay.billed
            runs.append(np.divide(sums, len(results)))
        for title, run in (*enumerate(runs), (f"{scene}, η = {eta:.0%}", np.mean(runs, axis=0))):
            print("{}: {:.1%} flips; {:,.0f} bytes of payload, {:,.0f} of audits, {:,.0f} billed".format(title, *run))


def quiet(scenes: Scenes) -> None:
    """At the camera's own pace, since that decides how many frames share a message."""
    frames, bundle = scenes.frames("quiet"), Bundle.load(scenes.bundle("room", 0.02))
    with scenes.agent("room", 0.02) as (agent, relay, counters):
        agent.classify(frames[0])
        before, began, futures = (relay.up, relay.down), time.monotonic(), []
        for number, frame in enumerate(frames[1:EMPTY_FRAMES]):
            time.sleep(max(0, began + number / RATE - time.monotonic()))
            futures.append(agent.submit(frame))
        empty = [future.result() for future in futures]
        audits = counters()
        up, down = (np.array([relay.up - audits["audit_bytes"], relay.down]) - before) / len(empty)
        later = list(agent.stream(frames[EMPTY_FRAMES:]))
    payload = np.mean([each.code_length for each in empty])
    print(f"Empty frames: {payload:.2f} B of payload ({payload * _DAY:.1f} MB a day).")
    print(f"The model ran {sum(bool(each.code_length) + each.rounds - 1 for each in empty)} times on {len(empty)}.")
    print(f"On the wire: {up:.1f} B up and {down:.1f} down ({up * _DAY:.1f} and {down * _DAY:.1f} MB a day).")
    originals = evaluate(bundle, frames).original_answers[EMPTY_FRAMES:]
    first = next(at for at, found in enumerate(originals) if found)
    served = next(each.index for each in later[first:] if each.detections)
    print(f"The person is in the originals from frame {EMPTY_FRAMES + first}, and served from {EMPTY_FRAMES + served}.")
    print(f"Earlier frames with an invented box: {sum(bool(each.detections) for each in (*empty, *later[:first]))}.")


def memory(scenes: Scenes) -> None:
    """An hour of the room, as fast as it goes."""
    frames, sizes = scenes.frames("room-stream"), []
    there_and_back = itertools.cycle([*frames, *frames[::-1]])
    with scenes.agent("room", 0.02) as (agent, _, _):
        for result in agent.stream(itertools.islice(there_and_back, 3600 * RATE)):
            if (result.index + 1) % (600 * RATE) == 0:
                sizes.append(f"{psutil.Process().memory_info().rss / 1e6:.0f}")
    print(f"The agent's process, with the clip in it, after each ten minutes of frames: {', '.join(sizes)} MB.")


def parser_for(description: str, parts: Collection[str], **only: object) -> argparse.ArgumentParser:
    """The arguments of every benchmark on these clips."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", type=Path)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--bundles", type=Path, help="a folder in which to keep the bundles, and to look for them")
    parser.add_argument("--only", nargs="+", default=list(parts), **only or {"choices": parts})
    return parser


def main() -> None:
    parts = {each.__name__: each for each in (payloads, live, quiet, memory)}
    args = parser_for(__doc__, parts).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scenes = Scenes(args.model, args.clips, args.bundles or Path(folder))
        for name in args.only:
            parts[name](scenes)


if __name__ == "__main__":
    main()
