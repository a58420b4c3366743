"""The options that say what to certify, which `calibrate` and `serve --cold-start` share."""

import argparse
from dataclasses import fields

from edgepacb.codecs import CODECS
from edgepacb.errors import UsageError
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Classifier
from edgepacb_server.bundle.goal import METHODS, Goal
from edgepacb_server.calibration.calibrating import with_protection
from edgepacb_server.tasks.class_names import read_class_names
from edgepacb_server.models import load_model
from edgepacb_server.models.options import add_model_arguments, model_options
from edgepacb_server.tasks.classify import OUTPUTS


def add_goal_arguments(parser: argparse.ArgumentParser) -> None:
    """An option that is not given is None, so that a command can tell."""
    add = parser.add_argument_group("the guarantee").add_argument
    add("--eta", type=_share, metavar="E", help="the share of labels that may flip, such as 0.01")
    add("--delta", type=_share, metavar="D", help=f"the chance that the certificate is wrong (default: {Goal.delta})")
    add(
        "--protect",
        type=_class_and_share,
        action="append",
        metavar="CLASS=E",
        help="also bound the flips among frames of this class; may be repeated",
    )
    add(
        "--threshold",
        type=_class_and_share,
        action="append",
        metavar="CLASS=P",
        help="give this label whenever its probability reaches P; may be repeated",
    )
    add("--class-names", metavar="FILE", help="a text file with a name for each class, one a line")
    add("--scores", choices=OUTPUTS, help="what the model's scores are (default: found)")
    add("--method", choices=METHODS, help=f"pac-bayes is the paper's, for linear votes (default: {Goal.method})")

    add = parser.add_argument_group("the traffic").add_argument
    add("--codec", choices=CODECS, help="use this codec (default: the best)")
    add("--max-rounds", type=int, metavar="N", help=f"the most rounds for a frame (default: {Goal.max_rounds})")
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
        help=f"the share of frames that the server also fetches exactly, to count flips (default: {Goal.audit_rate})",
    )
    add_model_arguments(parser)


def goal_of(args: argparse.Namespace) -> Goal:
    """All but the protected classes, whose columns only a classifier knows."""
    if args.eta is None:
        raise UsageError("say what share of labels may flip with --eta, such as --eta 0.01")
    given = {each.name: getattr(args, each.name) for each in fields(Goal) if each.name != "protect"}
    return Goal(**{name: value for name, value in given.items() if value is not None})


def by_class(pairs: list[tuple[str, float]] | None, flag: str) -> dict[str, float]:
    values = dict(pairs or ())
    if len(values) < len(pairs or ()):
        raise UsageError(f"{flag} names a class twice; give each once")
    return values


def cold_start(model: str, args: argparse.Namespace) -> Bundle:
    """An exact bundle that carries the goal, made with no data."""
    goal = goal_of(args)
    loaded = load_model(model, model_options(args))
    classifier = Classifier.of(
        loaded,
        loaded.spec_for(None),
        class_names=read_class_names(args.class_names),
        threshold=by_class(args.threshold, "--threshold"),
        scores=args.scores,
    )
    return Bundle.exact(classifier, with_protection(goal, classifier, by_class(args.protect, "--protect")))


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no share; give one such as 0.01 or 1%") from None


def _class_and_share(text: str) -> tuple[str, float]:
    name, _, share = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} names no class; give a class and a share, such as fire=0.02")
    return name, _share(share)
