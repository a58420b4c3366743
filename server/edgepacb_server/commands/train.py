"""Fit a MinCq vote or a Gaussian-process classifier to labelled frames, and bound its error rate."""

import argparse
import json
import logging
import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.sources import open_source
from edgepacb.sources.options import add_source_arguments, flag, source_options
from edgepacb.storage.files import check_outputs, spare_other_kinds
from edgepacb.text import printable
from edgepacb_server import bounds
from edgepacb_server.learners import GaussianProcess, MinCq
from edgepacb_server.learners.base import PairwiseClassifier
from edgepacb_server.learners.kernels import KERNELS, KernelName
from edgepacb_server.learners.sample import LabelledFrames, TrainingSample, draw_sample
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.trained import MODEL_FILE, TrainedModel

_DEFAULT_SAMPLES = {"mincq": 10_000, "gp": 2000}
_RANGES: tuple[tuple[str, Callable[[float], bool], str], ...] = (
    ("mu", lambda mu: 0 < mu < 1, "a margin between 0 and 1, such as 0.001"),
    ("noise_penalty", lambda sigma2: 0 <= sigma2 < math.inf, "a variance, 0 or more"),
    ("samples", lambda count: 2 <= count <= 100_000, "2 to 100,000"),
    ("delta", lambda delta: 0 < delta < 1, "a probability between 0 and 1, such as 0.05"),
    ("seed", lambda seed: 0 <= seed < 2**32, "a whole number from 0 to 2^32 − 1"),
)

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA -o MODEL [options]"
    add = parser.add_argument
    add("data", metavar="DATA", help="labelled frames: an .npz with x and y, a folder of class folders, a table, IDX")
    add = parser.add_argument_group("everyday options").add_argument
    add("-o", "--output", required=True, type=Path, metavar="MODEL", help="the model file to write")
    add("--learner", choices=tuple(_DEFAULT_SAMPLES), default="mincq", help="gp is a Gaussian process (default: mincq)")
    add("--kernel", choices=KERNELS, help="default: linear for mincq, rbf for gp")
    add("--json", action="store_true", help="print the result as one JSON object")

    add = parser.add_argument_group("tuning the learner").add_argument
    add("--mu", type=float, help="mincq: the mean margin; larger regularises more (default: from the data)")
    add("--noise-penalty", type=float, metavar="SIGMA2", help="mincq: train to withstand noise of this variance")
    add("--samples", type=int, metavar="N", help="train on N random frames (default: 10,000 for mincq, 2,000 for gp)")
    add("--shape", metavar="H,W[,C]", help="fit images to this shape (default: the commonest among the first few)")
    add("--delta", type=float, default=0.05, help="the chance that a bound is wrong (default: 0.05)")
    add("--seed", type=int, default=0, help="picks the frames and the voters (default: 0)")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    _check(args)
    estimator = _estimator(args)
    source = open_source(args.data, source_options(args))
    size = args.samples or _DEFAULT_SAMPLES[args.learner]
    sample = draw_sample(source, size, args.seed, ModelOptions(shape=args.shape).shape)
    frames, labels = sample.training
    logger.info("training on %s of %s frames", f"{len(frames):,}", f"{sample.available:,}")
    estimator.fit(frames.reshape(len(frames), -1), labels)
    model = TrainedModel(estimator, sample.spec)
    model.save(args.output)

    # A figure is None where it cannot be had. No bound holds on frames that overlap.
    held_out, errors = len(sample.held_out.labels), _errors(model, sample.held_out)
    bound = None if source.overlapping else estimator.risk_bound(args.delta)
    bounded = held_out and not source.overlapping
    result = {
        "model": str(args.output),
        "learner": args.learner,
        "kernel": "linear" if model.linear else "rbf",
        "classes": list(model.classes),
        "shape": list(sample.spec.shape),
        "frames": sample.available,
        "samples": len(frames),
        "seed": args.seed,
        "delta": args.delta,
        "training_error": _errors(model, sample.training) / len(sample.training.labels),
        "risk_bound": bound,
        "vacuous": bound is None or bound >= 1 - 1 / len(model.classes),
        "gibbs_risk": estimator.gibbs_.risk,
        "kl": estimator.gibbs_.kl,
        "bound_samples": estimator.gibbs_.samples,
        "held_out": held_out,
        "held_out_error": errors / held_out if held_out else None,
        "held_out_bound": bounds.clopper_pearson_upper(errors, held_out, args.delta) if bounded else None,
    }
    print(json.dumps(result) if args.json else _in_words(result, sample))
    return 0


def _check(args: argparse.Namespace) -> None:
    """Before any frame is read."""
    for name, fits, wanted in _RANGES:
        if (value := getattr(args, name)) is not None and not fits(value):
            raise UsageError(f"{flag(name)} is {value}; give {wanted}")
    check_outputs([args.output], [args.data])
    spare_other_kinds(args.output, MODEL_FILE.name)


def _estimator(args: argparse.Namespace) -> PairwiseClassifier:
    if args.learner == "mincq":
        kernel: KernelName = args.kernel or "linear"
        return MinCq(kernel=kernel, mu=args.mu, noise_penalty=args.noise_penalty or 0.0, random_state=args.seed)
    if args.kernel == "linear" or args.mu is not None or args.noise_penalty is not None:
        raise UsageError("--kernel linear, --mu and --noise-penalty are for --learner mincq; leave them out")
    return GaussianProcess(random_state=args.seed)


def _errors(model: TrainedModel, part: LabelledFrames) -> int:
    return int(np.sum(np.array(model.classes)[model.scores(part.frames).argmax(axis=1)] != part.labels))


def _in_words(result: dict[str, Any], sample: TrainingSample) -> str:
    learner = f"MinCq with the {result['kernel']} kernel" if result["learner"] == "mincq" else "a Gaussian process"
    frames = f"all {result['frames']:,} frames"
    if result["samples"] < result["frames"]:
        frames = f"{result['samples']:,} of {result['frames']:,} frames, drawn at random with seed {result['seed']}"
    classes = printable(", ".join(map(str, result["classes"])))
    confidence = f"with {100 * (1 - result['delta']):.10g}% confidence, if the frames are independent"
    lines = [
        f"Trained {learner} on {frames} ({sample.spec}; classes {classes}).",
        f"Error on the training frames: {result['training_error']:.2%}.",
    ]
    if result["held_out"]:
        lines.append(f"Error on {result['held_out']:,} frames left out of training: {result['held_out_error']:.2%}.")
    if result["held_out_bound"] is not None:
        lines[-1] += f" So the true error is at most {_up(result['held_out_bound'])}, {confidence}."
    if result["risk_bound"] is None:
        lines.append("No risk bound holds, because the windows overlap. For one, make --stride at least --window.")
    else:
        lines.append(
            f"PAC-Bayes risk bound: {_up(result['risk_bound'])}, {confidence} (Gibbs "
            f"risk {result['gibbs_risk']:.1%} on {result['bound_samples']:,} frames, KL {result['kl']:,.1f})."
        )
        if result["vacuous"]:
            lines[-1] += " This bound is vacuous: it promises no more than guessing does."
    wrapped = (textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)
    return "\n".join([*wrapped, f"Wrote {printable(result['model'])}."])


def _up(bound: float) -> str:
    return f"{math.ceil(bound * 1000) / 10:g}%"
