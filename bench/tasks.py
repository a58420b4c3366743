"""Bytes and flips of the tasks beyond classification, through real processes, and the cost of handling boxes.

Run `python -m bench.tasks`. Each case is calibrated on one file, and its stream goes from an agent to a server.
Beside it stand the standard codecs, each at one fixed setting that passes the same test on all the calibration frames.
"""

import argparse
import json
import tempfile
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from bench.peers import Peer, peers_for
from edgepacb.frames import FrameSpec
from edgepacb.sources import SourceOptions, open_source
from edgepacb_server import Bundle, evaluate
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration import Goal
from edgepacb_server.calibration.baseline import certifies
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models import load_model
from edgepacb_server.reading import fitted
from edgepacb_server.tasks.options import TaskOptions
from tests.processes import Process, Serve

_PEOPLE = "--detect person --min-score 0.65 --band 0.1 --nms-iou 0.45 --fit stretch"
_ECG = {"findings": "--task labels", "anomaly": "--alarm-above 144.9", "heart_rate": "--tolerance 5"}
_TIMED_FRAMES = 100
_ANCHORS = 8400  # as many as a YOLO export of 640 pixels has
_HOUR = 3600


class TaskCase(NamedTuple):
    """A model, the options of its task, and the frames to calibrate on and to stream."""

    model: str
    options: str
    eta: float
    calibration: Path
    stream: Path


def streamed(case: TaskCase, path: Path) -> str:
    """edgepacb's row, from a bundle made at `path`. The agent must get the answers and bytes of `evaluate`."""
    arguments = case.model, case.calibration, *case.options.split(), "--eta", case.eta, "-o", path
    with Process("calibrate", *arguments) as calibration:
        assert calibration.wait(_HOUR) == 0, calibration.log
    with Serve(path, "--slack", "off") as server:
        with Process("agent", case.stream, "--server", server.url, "--json") as agent:
            assert agent.wait(_HOUR) == 0, agent.log
            results = agent.lines
    bundle = Bundle.load(path)
    expected, key = evaluate(bundle, case.stream), bundle.predictor.task.key
    assert [each["code_length"] for each in results] == expected.code_lengths.tolist()
    assert _rounded([each[key] for each in results]) == _rounded(expected.answers)
    within = binom.sf(expected.flips - 1, expected.frames, case.eta) > 0.001
    return (
        f"| edgepacb | {expected.mean_code_length:,.1f} | {expected.mean_rounds:.2f} | "
        f"{expected.flips} of {expected.frames:,}{'' if within else ', over η'} | {expected.longest_run} |"
    )


def peer_rows(case: TaskCase, bundle: Bundle, names: list[str] | None) -> Iterator[str]:
    """Each standard codec's setting is found by bisection, and it pays nothing for trying several."""
    spec = bundle.predictor.spec
    sample, stream = (Subset.whole(bundle.predictor, _read(path, spec)) for path in (case.calibration, case.stream))
    for peer in peers_for(spec):
        if names is None or peer.name in names:
            yield _peer_row(peer, bundle.goal, sample, stream)


def _peer_row(peer: Peer, goal: Goal, sample: Subset, stream: Subset) -> str:
    lengths = []

    def through(setting: Any, frame: np.ndarray) -> np.ndarray:
        lengths.append(peer.size(file := peer.write(frame, setting)))
        return peer.read(file, frame)

    found = bisect_left(peer.settings, True, key=lambda setting: certifies(sample, goal, partial(through, setting)))
    if found == len(peer.settings):
        return f"| {peer.name} | none certifies | | | |"
    lengths.clear()
    flips = stream.losses(np.concatenate([*stream.degraded(partial(through, peer.settings[found]))])).sum()
    return f"| {peer.name} | {np.mean(lengths):,.1f} | 1 | {flips} of {len(stream):,} | |"


def _read(path: Path, spec: FrameSpec, limit: int | None = None) -> np.ndarray:
    return np.array([frame for _, frame in fitted(open_source(path, SourceOptions(limit=limit)), spec)])


def _rounded(answers: list[Any]) -> Any:
    """A model's last digits may depend on the size of its batch."""
    return json.loads(json.dumps(answers, default=asdict), parse_float=lambda text: float(f"{float(text):.8g}"))


def box_costs(detector: str, clip: Path) -> Iterator[str]:
    """The CPU time from a YOLO head's raw output to an answer and its doubt, over that of the network alone."""
    model: Any = load_model(detector)
    spec = model.spec_for(None)
    frames = _read(clip, spec, _TIMED_FRAMES)
    options = TaskOptions(detect="person", min_score=0.65, nms_iou=0.45)
    task: Any = Predictor.of(model, spec, frames, options).task
    tensors = [model._preprocessor.tensor(frame[np.newaxis]) for frame in frames]
    network, real = model._run, [model._run(tensor) for tensor in tensors]
    [(name, example)] = real[0].items()
    cases = {
        "the clip, people": (task, real),
        "the clip, all classes from 0.25": (replace(task, columns=(), min_score=0.25), real),
    }
    for objects in (20, _ANCHORS):
        crowd = {name: _crowd(example.shape[1], objects, spec.shape[0])}
        cases[f"{_ANCHORS:,} candidates around {objects:,} people"] = (task, [crowd] * len(real))

    # The model hands back outputs that are ready, so that `decide` does only what follows the network.
    model._answers = lambda outputs, _: [(outputs.item(0), 1, 1)]
    for title, (each, outputs) in cases.items():
        own = handling = 0.0
        for tensor, output in zip(tensors, outputs, strict=True):
            own += _cpu_time(network, tensor)
            handling += _cpu_time(each.decide, model, np.full((1, 1, 1), output))
        yield f"| {title} | {1e3 * own / len(real):.2f} | {1e3 * handling / len(real):.2f} | {handling / own:.2f} |"


def _crowd(rows: int, objects: int, side: int) -> np.ndarray:
    """A raw output in which every candidate is a person above the floor."""
    random, output = np.random.default_rng(0), np.zeros((1, rows, _ANCHORS), np.float32)
    output[0, :2] = np.resize(random.uniform(0, side, (objects, 2)), (_ANCHORS, 2)).T + random.normal(size=_ANCHORS)
    output[0, 2:4] = random.uniform(0.05, 0.07, (2, _ANCHORS)) * side
    output[0, 4] = random.uniform(0.4, 0.9, _ANCHORS)
    return output


def _cpu_time(function: Callable[..., object], *arguments: object) -> float:
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, pair = parser.add_argument, {"nargs": 2, "type": Path, "metavar": ("CALIBRATE", "STREAM")}
    add("--detector", metavar="FILE.onnx", help="a YOLO export that knows the class person")
    add("--clips", **pair, help="videos of people, for the detector")
    add("--detector-eta", nargs="*", type=float, default=[0.1], metavar="E", help="with none, only time the boxes")
    add("--ecg-models", metavar="MODULE", help=f"a module with the functions {', '.join(_ECG)}")
    add("--ecg", **pair, help="windows for those")
    add("--peers", nargs="*", metavar="NAME", help="only these standard codecs, as the table names them")
    args = parser.parse_args()
    if bool(args.detector) != bool(args.clips) or bool(args.ecg_models) != bool(args.ecg):
        parser.error("--detector goes with --clips, and --ecg-models with --ecg")
    cases = [TaskCase(f"{args.ecg_models}:{name}", own, 0.02, *args.ecg) for name, own in _ECG.items() if args.ecg]
    if args.detector:
        cases += [TaskCase(args.detector, _PEOPLE, eta, *args.clips) for eta in args.detector_eta]
        print("| Output | Network, ms | Boxes, ms | Ratio |\n|---|--:|--:|--:|")
        print(*box_costs(args.detector, args.clips[0]), "", sep="\n", flush=True)
    for case in cases:
        print(f"### {Path(case.model).name} {case.options}, η = {case.eta:.0%}\n")
        print("| | Payload bytes | Rounds | Flips in the stream | Longest run |\n|---|--:|--:|--:|--:|")
        with tempfile.TemporaryDirectory() as folder:
            print(streamed(case, path := Path(folder, "case.bundle")), flush=True)
            print(*peer_rows(case, Bundle.load(path), args.peers), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
