"""Bytes and flips of the tasks beyond classification, through real processes, and the cost of handling boxes.

Run `python -m bench.tasks`. Each case is calibrated on one file, and its stream goes from an agent to a server.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom

from edgepacb.sources import SourceOptions, open_source
from edgepacb_server import Bundle, evaluate
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.models import load_model
from edgepacb_server.models.base import MAX_CANDIDATES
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


def streamed(case: TaskCase, folder: Path) -> str:
    """A row of the table. The answers and bytes that the agent gets must be those of `evaluate`."""
    path = folder / "case.bundle"
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}  # where the model's module is
    arguments = case.model, case.calibration, *case.options.split(), "--eta", case.eta, "-o", path
    with Process("calibrate", *arguments, env=env) as calibration:
        assert calibration.wait(_HOUR) == 0, calibration.log
    with Serve(path, "--slack", "off", env=env) as server:
        with Process("agent", case.stream, "--server", server.url, "--json") as agent:
            assert agent.wait(_HOUR) == 0, agent.log
            results = agent.lines
    bundle = Bundle.load(path)
    expected, key = evaluate(bundle, case.stream), bundle.predictor.task.key
    assert [each["code_length"] for each in results] == expected.code_lengths.tolist()
    assert _rounded([each[key] for each in results]) == _rounded(expected.answers)
    within = binom.sf(expected.flips - 1, expected.frames, case.eta) > 0.001
    return (
        f"| {Path(case.model).name} | {case.eta:.0%} | {expected.mean_code_length:,.1f} | {expected.mean_rounds:.2f} | "
        f"{expected.flips} of {expected.frames:,}{'' if within else ', over η'} | {expected.longest_run} |"
    )


def _rounded(answers: list[Any]) -> Any:
    """A model's last digits may depend on the size of its batch."""
    return json.loads(json.dumps(answers, default=asdict), parse_float=lambda text: float(f"{float(text):.8g}"))


def box_costs(detector: str, clip: Path) -> Iterator[str]:
    """The CPU time from a YOLO head's raw output to an answer and its doubt, over that of the network alone."""
    model: Any = load_model(detector)
    spec = model.spec_for(None)
    frames = np.array([frame for _, frame in fitted(open_source(clip, SourceOptions(limit=_TIMED_FRAMES)), spec)])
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
    """A raw output in which every candidate is a person above the floor, so that the limit on them is reached."""
    random, output = np.random.default_rng(0), np.zeros((1, rows, _ANCHORS), np.float32)
    assert _ANCHORS > MAX_CANDIDATES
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
    args = parser.parse_args()
    if bool(args.detector) != bool(args.clips) or bool(args.ecg_models) != bool(args.ecg):
        parser.error("--detector goes with --clips, and --ecg-models with --ecg")
    cases = [TaskCase(f"{args.ecg_models}:{name}", own, 0.02, *args.ecg) for name, own in _ECG.items() if args.ecg]
    if args.detector:
        cases += [TaskCase(args.detector, _PEOPLE, eta, *args.clips) for eta in args.detector_eta]
        print("| Output | Network, ms | Boxes, ms | Ratio |\n|---|--:|--:|--:|")
        print(*box_costs(args.detector, args.clips[0]), "", sep="\n", flush=True)
    print("| Model | η | Bytes | Rounds | Flips | Longest run |\n|---|--:|--:|--:|--:|--:|")
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            print(streamed(case, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
