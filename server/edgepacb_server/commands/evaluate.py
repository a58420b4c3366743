"""Replay frames through a bundle, offline: the labels and bytes are those that an agent and a server would give."""

import argparse
import json

import numpy as np
from scipy.stats import binom

from edgepacb.sources import open_source
from edgepacb.sources.options import add_source_arguments, source_options
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.certificate import amount, percent
from edgepacb_server.inference.evaluation import evaluate

_BEYOND_CHANCE = 0.001


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="a file from `edgepacb calibrate`")
    parser.add_argument("data", metavar="DATA", help="frames; use others than those that it was calibrated on")
    parser.add_argument("--json", action="store_true", help="print the totals as one JSON object")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    source = open_source(args.data, source_options(args))
    bundle = Bundle.load(args.bundle)
    result = evaluate(bundle, source, progress=True)
    flipped = result.labels != result.original_labels
    protected = []
    for column, eta in bundle.goal.protect.items():
        members = result.original_labels == np.array(bundle.classifier.labels)[column]
        protected.append((bundle.classifier.class_names[column], eta, int(members.sum()), int(flipped[members].sum())))
    if args.json:
        totals = {name: getattr(result, name) for name in ("frames", "flips", "mean_code_length", "mean_rounds")}
        classes = [dict(zip(("class_name", "eta", "frames", "flips"), row, strict=True)) for row in protected]
        print(json.dumps(totals | {"eta": bundle.goal.eta, "protected": classes, "skipped": source.skipped}))
        return 0
    print(_line("frames", bundle.goal.eta, result.frames, result.flips))
    for name, eta, frames, flips in protected:
        print(_line(f"frames labelled {printable(name)}", eta, frames, flips))
    print(f"{amount(result.mean_code_length)} bytes of payload a frame, in {result.mean_rounds:.2f} rounds.")
    return 0


def _line(subject: str, eta: float, frames: int, flips: int) -> str:
    line = f"{flips:,} of {frames:,} {subject} flipped ({percent(flips / max(frames, 1))}; η = {percent(eta)})."
    if binom.sf(flips - 1, frames, eta) < _BEYOND_CHANCE:
        return f"{line} That is beyond chance: these frames are unlike the calibration data, so calibrate on them."
    return line
