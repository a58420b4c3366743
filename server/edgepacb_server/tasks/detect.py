"""Detection: boxes around the objects of chosen classes."""

import logging
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.frames import Frame
from edgepacb.frames.placement import Placement
from edgepacb.protocol.answers import BOX_STEPS, SCORE_STEPS, Box, Boxes
from edgepacb_server.arrays import Floats
from edgepacb_server.models.base import Model, Scores
from edgepacb_server.tasks.base import Decided, Probed, Task, within
from edgepacb_server.tasks.boxes import (
    COLUMN,
    SCORE,
    SCORE_SPREAD,
    as_boxes,
    as_table,
    matched_scores,
    rivalry,
    suppress,
    unmatched,
    vote,
)
from edgepacb_server.tasks.class_names import ClassNames
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.options import TaskOptions

# What a served box near the least score, and one with a rival, weigh against a box just under that score. Compression
# lowers scores more often than it raises them, and in a crowd half of all flips come from suppression.
_JUST_OVER = 0.3
_RIVALLED = 2.0
_ENOUGH_BOXES = 30  # to tell a model's own threshold from chance
_BACKGROUND = re.compile(r"_*(background|unlabell?ed|n/a|\?+)_*", re.IGNORECASE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Detect(Task):
    """The task whose answer is the boxes that score at least `min_score`.

    Scores wander by a little under any noise, so a box within `band` of that score may come or go without a flip.
    An answer therefore also holds the boxes down to `min_score − band`, which users do not get.
    """

    name = "detect"
    takes = ("detect", "min_score", "band", "match_iou", "nms_iou")
    key = "detections"
    tracks_moves = True

    columns: tuple[int, ...]  # the chosen classes; empty for all
    min_score: float
    band: float = 0.1
    match_iou: float = 0.5
    nms_iou: float | None = None

    @classmethod
    def of(cls, options: TaskOptions, model: Model, probed: Probed, names: ClassNames | None) -> tuple[Self, Classes]:
        if model.head is None:
            raise UsageError(
                "the model gives scores and no boxes, so it is no detector; leave out the options of --task detect, "
                "or see docs/models.md for the outputs that a detector may have"
            )
        if isinstance(names, Sequence) and model.head.first_class and not _BACKGROUND.fullmatch("".join(names[:1])):
            names = dict(enumerate(names, model.head.first_class))
        classes, wanted = Classes.of(model, names, model.head.classes), options.detect
        chosen = str(wanted).split(",") if isinstance(wanted, str | int) else wanted or ()
        columns = tuple(sorted({classes.column(name, "--detect") for name in chosen}))
        defaults = {"min_score": model.head.min_score, "nms_iou": model.head.nms_iou}
        given = {
            name: within(getattr(options, name), f"--{name.replace('_', '-')}", 0, 1)
            for name in options.particular()
            if name != "detect"
        }
        task = cls(columns, **defaults | given)  # type: ignore[arg-type]
        if not (task.min_score - task.band > 0 and task.min_score + task.band < 1 and task.match_iou > 0):
            raise UsageError(
                f"--min-score {task.min_score:g} less and plus --band {task.band:g} must lie between 0 and 1, and "
                "--match-iou above 0, or some boxes could never flip a frame; narrow the band"
            )
        task._notice_hidden_scores(probed.scores)
        return task, classes

    def decide(self, model: Model, frames: Frame) -> Decided:
        return self.estimate(model, frames, [False] * len(frames))

    def estimate(self, model: Model, frames: Frame, lossy: Sequence[bool]) -> Decided:
        """A lossy frame's candidates vote, unless the model has done its own suppression."""
        answers, margins = [], []
        for candidates, votes in zip(model.candidates(frames, self._floor), lossy, strict=True):
            table = as_table(candidates)
            if self.columns:
                table = table[(table[:, COLUMN, np.newaxis] == self.columns).any(axis=1)]
            kept = suppress(table, self.nms_iou)
            found = kept[kept[:, SCORE] >= self.min_score - self.band]
            if votes and self.nms_iou is not None and len(found):
                found = vote(found, table, self.nms_iou, self.min_score + self.band)
            answers.append(Boxes(as_boxes(found)))
            margins.append(self._margin(kept, table))
        return Decided(answers, np.array(margins))

    def flipped(self, served: Boxes, original: Boxes) -> bool:
        return bool(self.lost_boxes(served, original) or self.invented_boxes(served, original))

    def lost_boxes(self, served: Boxes, original: Boxes) -> list[Box]:
        """The original's sure boxes that are left with no served one of their own."""
        return unmatched(_from(original, self.min_score + self.band), _from(served, self.min_score), self.match_iou)

    def invented_boxes(self, served: Boxes, original: Boxes) -> list[Box]:
        """The served boxes that are left with none of the original's, not even a doubtful one."""
        return unmatched(_from(served, self.min_score), _from(original, self.min_score - self.band), self.match_iou)

    def groups(self, original: Boxes) -> Collection[int]:
        return {box.column for box in _from(original, self.min_score + self.band)}

    def lost(self, served: Boxes, original: Boxes, column: int) -> bool:
        return any(box.column == column for box in self.lost_boxes(served, original))

    def moved(self, answer: Boxes, earlier: Boxes) -> float:
        """The largest change of score. A box with no match has come from, or gone to, the foot of the band."""
        foot, changes = self.min_score - self.band, [0.0]
        now, before = answer.boxes, earlier.boxes
        for boxes, others in ((now, before), (before, now)):
            scores = matched_scores(boxes, others, self.match_iou)
            changes += (abs(box.score - max(score, foot)) for box, score in zip(boxes, scores, strict=True))
        return max(changes)

    def served(self, answer: Boxes, placement: Placement) -> Boxes:
        """Rounded as the wire carries them, so that sensors, results and `evaluate` have the very same numbers."""
        boxes = []
        for column, score, x1, y1, x2, y2 in _from(answer, self.min_score):
            corners = (*placement.in_source(x1, y1), *placement.in_source(x2, y2))
            rounded = (round(each * BOX_STEPS) / BOX_STEPS for each in corners)
            boxes.append(Box(column, round(score * SCORE_STEPS) / SCORE_STEPS, *rounded))
        return Boxes(tuple(boxes))

    def doubt(self, margin: float) -> float:
        """The inverse of `_margin`, less what even a frame with no box has."""
        doubt = math.exp(self.band / SCORE_SPREAD) / math.expm1(min(max(margin / SCORE_SPREAD, 1e-6), 100))
        return max(0.0, doubt - math.exp((self._floor - self.min_score) / SCORE_SPREAD))

    def sightings(self, served: Boxes, protected: Collection[int]) -> dict[int, float]:
        return {box.column: box.score for box in reversed(served.boxes)}

    def is_empty(self, answer: Boxes) -> bool:
        return not _from(answer, self.min_score)

    def describe(self, classes: Classes) -> str:
        names = ", ".join(classes(column).name for column in self.columns) or "every class"
        return (
            f"The answer is the boxes of {names} that score at least {self.min_score:g}. A frame flips when a box of "
            f"{self.min_score + self.band:g} or more is lost, or one is invented where the original has none of "
            f"{self.min_score - self.band:g}; boxes match one to one, from an IoU of {self.match_iou:g}."
        )

    @property
    def required(self) -> Collection[int]:
        return self.columns

    @property
    def _floor(self) -> float:
        """The least score worth decoding: a box far under `min_score` may be one that was nearly lost."""
        return min(self.min_score - self.band, max(self.min_score / 2, self.min_score - 0.3))

    def _margin(self, kept: Floats, candidates: Floats) -> float:
        """A soft minimum over the boxes, of how far a score must move to flip the frame. So doubts add up."""
        excess = (kept[:, SCORE] - self.min_score) / SCORE_SPREAD
        served = excess >= 0
        doubt = math.exp((self._floor - self.min_score) / SCORE_SPREAD)
        doubt += np.exp(-np.abs(excess)) @ np.where(served, _JUST_OVER, 1.0)
        if self.nms_iou is not None:
            doubt += _RIVALLED * rivalry(kept[served], candidates, self.nms_iou, self.match_iou)
        return SCORE_SPREAD * math.log1p(math.exp(self.band / SCORE_SPREAD) / doubt)

    def _notice_hidden_scores(self, best: Scores) -> None:
        """From each probe's best scores, which are padded with 0 where the model gave no more boxes."""
        given = best[best > 0]
        if _ENOUGH_BOXES <= given.size < best.size and self.min_score - self.band < given.min() < self.min_score + 0.05:
            logger.warning(
                "the model seems to hide boxes under %.2f, and the band reaches down to %g, so boxes near --min-score "
                "will count as invented and cost bytes. Lower the model's own threshold, or raise --min-score",
                given.min(),
                self.min_score - self.band,
            )


def _from(answer: Boxes, score: float) -> list[Box]:
    return [box for box in answer.boxes if box.score >= score]
