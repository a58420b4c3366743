"""Calibration as a user calls it: any model, any source of frames."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.result import Label
from edgepacb_server.arrays import Ints
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.goal import Goal, Method
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.certifying import examine
from edgepacb_server.calibration.groups import Group
from edgepacb_server.calibration.preparing import prepare
from edgepacb_server.calibration.pricing import ETAS, price_list
from edgepacb_server.calibration.sample import frame_rate
from edgepacb_server.calibration.split import frames_to_gather
from edgepacb_server.calibration.vacuity import require_variety
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.price import Price
from edgepacb_server.report import write_report

logger = logging.getLogger(__name__)


def calibrate(
    model: object,
    data: str | os.PathLike[str] | Iterable[object],
    *,
    eta: float,
    delta: float = Goal.delta,
    protect: Mapping[Any, float] | None = None,
    labels: Iterable[Label] | None = None,
    method: Method = Goal.method,
    codec: str | None = None,
    max_rounds: int = Goal.max_rounds,
    round_cost: float = Goal.round_cost,
    audit_rate: float | None = None,
    video: bool = False,
    max_bytes: int | Sequence[int] | None = None,
    group: Group | None = None,
    every: int = 1,
    thin: float = 0.0,
    report: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> Bundle:
    """Find the fewest bytes for which at most `eta` of answers flip, and certify that with confidence 1 − `delta`.

    `model` and `data` are what `edgepacb calibrate` takes, or an estimator or function and an array or iterable of
    frames. `labels`, one for each frame of `data`, adds a bound on the error rate. `group` is "folder", "file",
    seconds, or an id for each frame. Every other keyword is the flag of the same name, those of tasks (`threshold`, …),
    of models (`input_mean`, …) and of sources (`kind`, …) included; see docs/calibration.md.

    Where frames depend on each other, the bundle's certificate is only an `estimate`. Raises CertificationError if the
    frames or groups are too few.
    """
    goal = Goal(eta, delta, {}, method, codec, max_rounds, round_cost, audit_rate, video, max_bytes)
    options.update(protect=protect, labels=labels, group=group, every=every, thin=thin, progress=progress)
    whole, goal, dependence, sample, skipped = prepare(model, data, goal, **options)
    truths = _true_columns(whole.predictor, sample.labels) if whole.predictor.task.name == "classify" else None
    evidence = examine(whole, goal, truths=truths, dependence=dependence)
    evidence = evidence._replace(bundle=_with_facts(evidence.bundle, skipped, frame_rate(sample.times)))
    if report is not None:
        write_report(Path(report), evidence, sample.names, price_list(whole, goal, dependent=bool(dependence)))
    return evidence.bundle


def prices(model: object, data: str | os.PathLike[str] | Iterable[object], **options: Any) -> list[Price]:
    """Forecast the bytes at an η of 0.5, 1, 2, 5 and 10%, so that you can choose one. See docs/calibration.md.

    It takes what `calibrate` does, but for `eta` and `report`.
    """
    given = {each.name for each in fields(Goal)} - {"eta", "protect"}
    goal = Goal(max(ETAS), **{name: options.pop(name) for name in given & options.keys()})
    if goal.method != "measured":
        raise UsageError(f"only measured flips can be forecast; with --method {goal.method}, give --eta")
    whole, goal, dependence, *_ = prepare(model, data, goal, **options)
    require_variety(whole, replace(goal, eta=min(ETAS)))
    if found := price_list(whole, goal, dependent=bool(dependence)):
        return found
    raise CertificationError(
        f"a forecast is made from the frames that tuning takes, and {len(whole):,} leave too few; give at least "
        f"{frames_to_gather(goal, {}):,}, with more of any class in --protect, or choose an --eta"
    )


def _with_facts(bundle: Bundle, skipped: int, rate: float) -> Bundle:
    """What only the source could tell."""
    assert bundle.certificate is not None
    certificate = replace(bundle.certificate, skipped=skipped)
    if certificate.estimate or certificate.video:  # independent frames are sparser than the stream will be
        certificate = replace(certificate, frame_rate=rate)
    if skipped:
        warning = (
            f"{skipped:,} unreadable files, rows or frames were skipped. The bound does not cover frames like them, "
            "so mend them if sensors will send such frames."
        )
        certificate = replace(certificate, warnings=(*certificate.warnings, warning))
    return replace(bundle, certificate=certificate)


def _true_columns(predictor: Predictor, labels: list[Label | None]) -> Ints | None:
    """A label that the model lacks is −1, and so always an error."""
    known = [label for label in labels if label is not None]
    if len(known) < len(labels):
        if known:
            logger.warning("some frames have no label, so the certificate will not bound the error rate")
        return None
    by_value = {label: column for column, label in enumerate(predictor.labels)}
    columns = {label: by_value.get(label, [*predictor.classes.called(label), -1][0]) for label in set(known)}
    if strangers := sorted(str(label) for label, column in columns.items() if column < 0):
        if len(strangers) == len(columns):
            logger.warning(
                "the data's labels, such as %r, are not the model's classes, so the certificate will not bound the "
                "error rate; --class-names can match them up",
                strangers[0],
            )
            return None
        logger.warning("the model has no class %r; frames with such labels count as errors", strangers[0])
    return np.array([columns[label] for label in known])
