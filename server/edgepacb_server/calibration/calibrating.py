"""Calibration as a user calls it: any model, any source of frames."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from edgepacb.errors import InputError
from edgepacb.result import Label
from edgepacb.sources import SourceOptions, open_source
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Classifier
from edgepacb_server.bundle.goal import Goal, Method
from edgepacb_server.calibration.certifying import examine
from edgepacb_server.calibration.sample import Thinning, dependence_warnings, stage
from edgepacb_server.calibration.split import require_frames
from edgepacb_server.calibration.tuning.paper import linear_vote
from edgepacb_server.tasks.class_names import read_class_names
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.models.base import ScoreKind
from edgepacb_server.reading import fitted, glance, require_an_end, usual_spec
from edgepacb_server.report import write_report
from edgepacb_server.tasks.classify import Ints

logger = logging.getLogger(__name__)


def calibrate(
    model: object,
    data: str | os.PathLike[str] | Iterable[object],
    *,
    eta: float,
    delta: float = Goal.delta,
    protect: Mapping[Any, float] | None = None,
    threshold: Mapping[Any, float] | None = None,
    class_names: Sequence[str] | str | os.PathLike[str] | None = None,
    scores: ScoreKind | None = None,
    labels: Iterable[Label] | None = None,
    method: Method = Goal.method,
    codec: str | None = None,
    max_rounds: int = Goal.max_rounds,
    round_cost: float = Goal.round_cost,
    audit_rate: float = Goal.audit_rate,
    every: int = 1,
    thin: float = 0.0,
    report: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> Bundle:
    """Find the fewest bytes for which at most `eta` of labels flip, and certify that with confidence 1 − `delta`.

    `model` and `data` are what `edgepacb calibrate` takes, or an estimator or function and an array or iterable of
    frames. `labels`, one for each frame of `data`, adds a bound on the error rate. Every other keyword is the flag of
    the same name, those of models (`input_mean`, …) and of sources (`kind`, …) included; see docs/calibration.md.
    Raises CertificationError if the frames are too few.
    """
    goal = Goal(eta, delta, {}, method, codec, max_rounds, round_cost, audit_rate)
    thinning = Thinning(every, thin)
    model_options, source_options = _sorted_options(options)
    source = open_source(data, source_options)
    require_an_end(source)
    items = thinning(source)
    if labels is not None:
        given = np.asarray(list(labels)).tolist()
        if source.count is not None and not source_options.limit and len(given) != source.count:
            raise InputError(f"there are {len(given):,} labels for {source.count:,} frames; give one for each")
        items = (item._replace(label=given[item.index] if item.index < len(given) else None) for item in items)

    first = glance(items)
    usual = usual_spec([item.frame for item in first], source.kind)
    loaded = load_model(model, model_options, sample=usual)
    spec = loaded.spec_for(usual)
    if spec.kind == "window" and len(first[0].names) == spec.shape[-1]:
        spec = replace(spec, names=first[0].names)
    examples = np.array([fitted(item, spec) for item in first[:: len(first) // 32 + 1]])
    names = read_class_names(class_names)
    classifier = Classifier.of(loaded, spec, examples, class_names=names, threshold=threshold, scores=scores)
    goal = with_protection(goal, classifier, protect)

    sample = stage(chain(first, items), spec, source.count and -(-source.count // every), progress)
    require_frames(len(sample.frames), goal)
    dependence = dependence_warnings(sample.frames, source, thinning)
    for warning in dependence:
        logger.warning("%s", warning)
    truths = _true_columns(classifier, sample.labels)
    evidence = examine(classifier, sample.frames, goal, progress=progress, truths=truths, dependence=dependence)
    if source.skipped:
        evidence = evidence._replace(bundle=_with_skipped(evidence.bundle, source.skipped))
    if report is not None:
        write_report(Path(report), evidence, sample.names)
    return evidence.bundle


def with_protection(goal: Goal, classifier: Classifier, protect: Mapping[Any, float] | None) -> Goal:
    """`goal` with the named classes protected, once it is known to suit the classifier."""
    if goal.method == "pac-bayes":
        linear_vote(classifier)
    return replace(goal, protect=classifier.by_column(protect or {}, "--protect"))


def _sorted_options(options: dict[str, Any]) -> tuple[ModelOptions, SourceOptions]:
    for_model, for_source = ({field.name for field in fields(kind)} for kind in (ModelOptions, SourceOptions))
    if unknown := sorted(options.keys() - for_model - for_source):
        raise TypeError(f"calibrate() got an unexpected keyword argument {unknown[0]!r}")
    return (
        ModelOptions(**{name: options[name] for name in for_model & options.keys()}),
        SourceOptions(**{name: options[name] for name in for_source & options.keys()}),
    )


def _with_skipped(bundle: Bundle, skipped: int) -> Bundle:
    assert bundle.certificate is not None
    warning = (
        f"{skipped:,} unreadable files, rows or frames were skipped. The bound does not cover frames like them, so "
        "mend them if sensors will send such frames."
    )
    warnings = (*bundle.certificate.warnings, warning)
    return replace(bundle, certificate=replace(bundle.certificate, skipped=skipped, warnings=warnings))


def _true_columns(classifier: Classifier, labels: list[Label | None]) -> Ints | None:
    """A label that the model lacks is −1, and so always an error."""
    known = [label for label in labels if label is not None]
    if len(known) < len(labels):
        if known:
            logger.warning("some frames have no label, so the certificate will not bound the error rate")
        return None
    by_value = {label: column for column, label in enumerate(classifier.labels)}
    columns = {label: by_value.get(label, [*classifier.columns_called(label), -1][0]) for label in set(known)}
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
