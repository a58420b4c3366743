"""From what a user gives to what calibration works on: a predictor, and fitted frames with their answers."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from edgepacb.errors import InputError, UsageError
from edgepacb.frames import Frame
from edgepacb.result import Label
from edgepacb.sources import SourceOptions, open_source
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.dependence import sign_of_dependence, sign_of_short_spans
from edgepacb_server.calibration.groups import Group, Grouping, Picks
from edgepacb_server.calibration.sample import StagedFrames, Thinning, stage
from edgepacb_server.calibration.split import require_frames, require_groups
from edgepacb_server.calibration.tuning.paper import linear_vote
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.replay import batch_size
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.reading import fitted, glance, require_an_end, usual_spec, with_units
from edgepacb_server.tasks import task_class
from edgepacb_server.tasks.options import TaskOptions

logger = logging.getLogger(__name__)

_TIE = 1e-4  # a margin within which rounding may decide


class Prepared(NamedTuple):
    """A sample that is ready to be tuned on and tested."""

    whole: Subset
    goal: Goal  # with its protected classes
    dependence: list[str]  # a warning, if the frames depend on each other
    sample: StagedFrames
    skipped: int


def prepare(
    model: object,
    data: str | os.PathLike[str] | Iterable[object],
    goal: Goal,
    *,
    protect: Mapping[Any, float] | None = None,
    labels: Iterable[Label] | None = None,
    group: Group | None = None,
    every: int = 1,
    thin: float = 0.0,
    progress: bool = False,
    **options: Any,
) -> Prepared:
    """The keywords are those of `calibrate`."""
    thinning = Thinning(every, thin)
    task_options, model_options, source_options = _sorted_options(options)
    source = open_source(data, source_options)
    require_an_end(source)
    if "fps" in source.takes and not goal.video:
        logger.info("%s is video. If it comes from a fixed camera, --video will take far fewer bytes", source.title)
    grouping = None if group is None else Grouping(group, source)
    items = map(grouping.without_its_label, thinning(source)) if grouping else thinning(source)
    if labels is not None:
        given = np.asarray(list(labels)).tolist()
        if source.count is not None and not source_options.limit and len(given) != source.count:
            raise InputError(f"there are {len(given):,} labels for {source.count:,} frames; give one for each")
        items = (item._replace(label=given[item.index] if item.index < len(given) else None) for item in items)

    first = glance(items)
    usual = with_units(usual_spec((item.frame for item in first), source.kind), first)
    if first[0].rate and usual.channels == 2 and not model_options.shape:
        logger.warning("the sound is stereo; if the model takes mono, give --shape %d", usual.shape[0])
    loaded = load_model(model, model_options, sample=usual, values=not task_class(task_options).reads_scores)
    spec = with_units(loaded.spec_for(usual), first)
    if spec.kind == "window" and len(first[0].names) == spec.shape[-1]:
        spec = replace(spec, names=first[0].names)
    examples = np.array([frame for _, frame in fitted(first[:: len(first) // 32 + 1], spec)])
    predictor = Predictor.of(loaded, spec, examples, task_options)
    goal = with_protection(goal, predictor, protect)

    sample = stage(
        chain(first, items), predictor.spec, source.count and -(-source.count // thinning.every), progress, grouping
    )
    if sample.groups is not None:
        require_groups(sample.groups, goal)
    require_frames(len(sample.frames), goal)
    if predictor.task.name == "classify" and not task_options.thresholds:
        _require_its_own_decision(predictor, sample.frames)
    whole = replace(Subset.whole(predictor, sample.frames, progress), groups=sample.groups)
    if grouping:
        whole = Picks.of(whole)
    dependence = [] if goal.video and not grouping else _dependence(whole, grouping, thinning.leaves_overlap(source))
    return Prepared(whole, goal, dependence, sample, source.skipped)


def with_protection(goal: Goal, predictor: Predictor, protect: Mapping[Any, float] | None) -> Goal:
    """`goal` with the named classes protected, once it is known to suit the classifier."""
    if goal.method == "pac-bayes":
        linear_vote(predictor)
    if protect and not predictor.task.has_classes:
        raise UsageError("this answer has no class to --protect; leave it out, or certify an alarm with --alarm-above")
    return replace(goal, protect=predictor.classes.by_column(protect or {}, "--protect"))


def _sorted_options(options: dict[str, Any]) -> tuple[TaskOptions, ModelOptions, SourceOptions]:
    task, model, source = (
        {each.name: options.pop(each.name) for each in fields(kind) if each.name in options}
        for kind in (TaskOptions, ModelOptions, SourceOptions)
    )
    if options:
        raise TypeError(f"calibrate() got an unexpected keyword argument {min(options)!r}")
    return TaskOptions(**task), ModelOptions(**model), SourceOptions(**source)


def _require_its_own_decision(predictor: Predictor, frames: Frame) -> None:
    """The decision that is certified must be the one that the model's user gets from it."""
    differing, step = 0, batch_size(predictor.spec)
    for start in range(0, len(frames), step):
        batch = np.array(frames[start : start + step])
        if (own := predictor.model.own_columns(batch)) is None:
            return
        answers, margins = predictor.decide(batch)
        differing += int(np.count_nonzero((own != [answer.classes[0] for answer in answers]) & (margins > _TIE)))
    if differing:
        raise ModelError(
            f"the model's `predict` differs from its top score on {differing:,} of {len(frames):,} frames, so its own "
            "decision would not be the one served. State that decision with --threshold CLASS=P, or give a function "
            "whose top score is the decision. An SVC agrees with itself when fitted with probability=False"
        )


def _dependence(whole: Subset, grouping: Grouping | None, overlapping: bool) -> list[str]:
    """A warning, if there is a sign of it. That is logged at once, since minutes of work follow."""
    if isinstance(whole, Picks):
        sign = (among_picks := sign_of_dependence(whole)) and f"taking one frame from each group, {among_picks}"
        if grouping and grouping.by_time:
            sign = sign or sign_of_short_spans(whole.source)
        warning = sign and f"{sign}. For a certificate, make the groups larger."
    else:
        sign = "neighbouring windows share samples" if overlapping else sign_of_dependence(whole)
        warning = sign and (
            f"{sign}. A certificate needs independent frames: name the independent units with --group, or thin the "
            "frames with --thin SECONDS or --every N."
        )
    if warning:
        logger.warning("%s", warning)
    return [warning] if warning else []
