"""The options that say what to certify, which `calibrate` and `serve --cold-start` share."""

import argparse
from dataclasses import fields
from typing import Any, get_args

from edgepacb.codecs import CODEC_NAMES
from edgepacb.errors import UsageError
from edgepacb.frames.spec import Fit
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.goal import METHODS, Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.cold_start import first_bundle
from edgepacb_server.calibration.preparing import with_protection
from edgepacb_server.models import load_model
from edgepacb_server.models.options import add_model_arguments, model_options
from edgepacb_server.tasks import TASKS, task_class
from edgepacb_server.tasks.detect import Detect
from edgepacb_server.tasks.options import TaskOptions
from edgepacb_server.tasks.scores import SCORE_KINDS


def add_goal_arguments(parser: argparse.ArgumentParser, everyday: argparse._ArgumentGroup | None = None) -> None:
    """The options of the goal, the task and the model. One that is not given is None, so that a command can tell."""
    add = (everyday or parser.add_argument_group("what to keep")).add_argument
    add("--eta", type=_share, metavar="E", help="the share of answers that may flip, such as 0.01")
    add("--video", action="store_true", default=None, help="the frames come from one fixed camera, in time order")
    add("--detect", metavar="CLASS,…", help="a detector's classes whose boxes are kept (default: all)")
    add("--class-names", metavar="FILE", help="a list of names, a table, a label map or a training config")

    _add_task_arguments(parser)
    add = parser.add_argument_group("the guarantee").add_argument
    add(
        "--protect",
        type=_class_and_share,
        action="append",
        metavar="CLASS=E",
        help="the share of this class's frames that may lose it; may be repeated (default: 0.2, or twice --eta)",
    )
    add("--delta", type=_share, metavar="D", help=f"the chance that the certificate is wrong (default: {Goal.delta})")
    add("--method", choices=METHODS, help=f"pac-bayes is the paper's, for linear votes (default: {Goal.method})")

    add = parser.add_argument_group("the link").add_argument
    add("--max-rounds", type=int, metavar="N", help=f"the most rounds for a frame (default: {Goal.max_rounds})")
    add("--max-bytes", type=_caps, metavar="N,…", help="one packet a frame, for a link with this cap or these caps")
    add("--codec", choices=CODEC_NAMES, help="use this codec (default: the best)")
    add(
        "--round-cost",
        type=float,
        metavar="BYTES",
        help=f"the payload that is worth sending to save a round (default: {Goal.round_cost:g})",
    )
    add(
        "--audit-rate",
        type=_share,
        metavar="P",
        help="the share of frames fetched exactly, to count flips (default: as adds up to a quarter to the bytes)",
    )
    add_model_arguments(parser)


def _add_task_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the answer").add_argument
    add("--min-score", type=_share, metavar="S", help="the least score of a box (default: its family's)")
    add(
        "--threshold",
        type=_threshold,
        action="append",
        metavar="[CLASS=]P",
        help="give this label whenever its probability reaches P; may be repeated",
    )
    add("--distance", metavar="NAME", help="for any array or text: cosine, iou, equal, or your own as MODULE:NAME")
    add("--tolerance", type=float, metavar="T", help="keep the model's value, or that distance, to within T")
    add("--alarm-above", type=float, metavar="X", help="keep whether the model's value is above X")
    add("--alarm-below", type=float, metavar="X", help="keep whether the model's value is below X")
    add = parser.add_argument_group("the answer, in detail").add_argument
    add("--task", choices=TASKS, help="the kind of answer (default: as the model or the options imply, else classify)")
    add("--fit", choices=get_args(Fit), help="how an image is brought to the model's size (default: as it was trained)")
    add("--scores", choices=SCORE_KINDS, help="what a classifier's scores are (default: found)")
    add("--band", type=_share, metavar="B", help=f"boxes this near S may come and go (default: {Detect.band})")
    add("--match-iou", type=_share, metavar="I", help=f"boxes match from this IoU (default: {Detect.match_iou})")
    add("--nms-iou", type=_share, metavar="I", help="suppress boxes that overlap by more (default: its family's)")


def task_options(args: argparse.Namespace) -> TaskOptions:
    given = {each.name: getattr(args, each.name) for each in fields(TaskOptions)}
    given["threshold"] = by_class(args.threshold, "--threshold")
    return TaskOptions(**given)


def goal_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those given, but for the protected classes, whose columns only a predictor knows."""
    given = {each.name: getattr(args, each.name) for each in fields(Goal) if each.name != "protect"}
    return {name: value for name, value in given.items() if value is not None}


def goal_of(args: argparse.Namespace) -> Goal:
    if args.eta is None:
        raise UsageError("say what share of answers may flip with --eta, such as --eta 0.01")
    return Goal(**goal_options(args))


def by_class(pairs: list[tuple[Any, float]] | None, flag: str) -> dict[Any, float]:
    values = dict(pairs or ())
    if len(values) < len(pairs or ()):
        raise UsageError(f"{flag} names a class twice; give each once")
    return values


def cold_start(model: str, args: argparse.Namespace) -> Bundle:
    """A bundle that carries the goal, made with no data."""
    goal, options = goal_of(args), task_options(args)
    if goal.max_bytes:
        raise UsageError("a cold start begins with exact frames, which --max-bytes forbids; use `edgepacb calibrate`")
    loaded = load_model(model, model_options(args), values=not task_class(options).reads_scores)
    predictor = Predictor.of(loaded, loaded.spec_for(None), options=options)
    return first_bundle(predictor, with_protection(goal, predictor, by_class(args.protect, "--protect")))


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no share; give one such as 0.01 or 1%") from None


def _caps(text: str) -> list[int]:
    try:
        return [int(cap) for cap in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number of bytes; give such as 51 or 51,115,222") from None


def _class_and_share(text: str) -> tuple[str, float]:
    name, _, share = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} names no class; give a class and a share, such as fire=0.02")
    return name, _share(share)


def _threshold(text: str) -> tuple[str | None, float]:
    return _class_and_share(text) if "=" in text else (None, _share(text))
