"""Detection: boxes around the objects of chosen classes."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgepacb.errors import UsageError
from edgepacb.frames import Frame
from edgepacb.frames.placement import Placement
from edgepacb.protocol.answers import BOX_STEPS, SCORE_STEPS, Answer, Box
from edgepacb_server.models.base import Candidates, Model, Scores
from edgepacb_server.tasks.base import Decided, Task, within
from edgepacb_server.tasks.boxes import iou, suppress
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.options import TaskOptions

_SOFTNESS = 0.05  # of the minimum over boxes: several doubtful ones make a frame more doubtful than one does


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
    def of(
        cls, options: TaskOptions, model: Model, scores: Scores, names: Sequence[str] | None
    ) -> tuple[Self, Classes]:
        if model.head is None:
            raise UsageError(
                "the model gives scores and no boxes, so it is no detector; leave out the options of --task detect, "
                "or see docs/models.md for the outputs that a detector may have"
            )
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
        return task, classes

    def decide(self, model: Model, frames: Frame) -> Decided:
        least = self.min_score - self.band
        floor = min(least, max(self.min_score / 2, self.min_score - 0.3))  # a box far under may be one nearly lost
        answers, margins = [], []
        for candidates in model.candidates(frames, floor):
            if self.columns:
                chosen = np.isin(candidates.columns, self.columns)
                candidates = Candidates._make(each[chosen] for each in candidates)
            boxes = suppress(candidates, self.nms_iou)
            answers.append(Answer(boxes=tuple(box for box in boxes if box.score >= least)))
            margins.append(self._margin([floor, *(box.score for box in boxes)]))
        return Decided(answers, np.array(margins))

    def flipped(self, served: Answer, original: Answer) -> bool:
        return any(self.lost_boxes(served, original)) or any(self.invented_boxes(served, original))

    def lost_boxes(self, served: Answer, original: Answer) -> Iterator[Box]:
        """The original's sure boxes that match no served one."""
        return self._unmatched(_from(original, self.min_score + self.band), _from(served, self.min_score))

    def invented_boxes(self, served: Answer, original: Answer) -> Iterator[Box]:
        """The served boxes that match none of the original's, not even a doubtful one."""
        return self._unmatched(_from(served, self.min_score), _from(original, self.min_score - self.band))

    def groups(self, original: Answer) -> Collection[int]:
        return {box.column for box in _from(original, self.min_score + self.band)}

    def lost(self, served: Answer, original: Answer, column: int) -> bool:
        return any(box.column == column for box in self.lost_boxes(served, original))

    def moved(self, answer: Answer, earlier: Answer) -> float:
        """The largest change of score. A box with no match has come from, or gone to, the foot of the band."""
        foot, changes = self.min_score - self.band, [0.0]
        for one, other in ((answer, earlier), (earlier, answer)):
            for box in one.boxes or ():
                matches = (each.score for each in other.boxes or () if self._match(box, each))
                changes.append(abs(box.score - max(matches, default=foot)))
        return max(changes)

    def served(self, answer: Answer, placement: Placement) -> Answer:
        """Rounded as the wire carries them, so that sensors, results and `evaluate` have the very same numbers."""
        boxes = []
        for column, score, x1, y1, x2, y2 in _from(answer, self.min_score):
            corners = (*placement.in_source(x1, y1), *placement.in_source(x2, y2))
            rounded = (round(each * BOX_STEPS) / BOX_STEPS for each in corners)
            boxes.append(Box(column, round(score * SCORE_STEPS) / SCORE_STEPS, *rounded))
        return Answer(boxes=tuple(boxes))

    def describe(self, classes: Classes) -> str:
        names = ", ".join(classes(column).name for column in self.columns) or "every class"
        return (
            f"The answer is the boxes of {names} that score at least {self.min_score:g}. A frame flips when a box of "
            f"{self.min_score + self.band:g} or more is lost, or one is invented where the original has none of "
            f"{self.min_score - self.band:g}; boxes match from an IoU of {self.match_iou:g}."
        )

    @property
    def required(self) -> Collection[int]:
        return self.columns

    def _margin(self, scores: list[float]) -> float:
        """A box flips its frame only if the original's score lies beyond the band, on the other side."""
        nearness = sum(math.exp(-(abs(score - self.min_score) + self.band) / _SOFTNESS) for score in scores)
        return _SOFTNESS * math.log1p(1 / nearness)

    def _match(self, one: Box, other: Box) -> bool:
        return one.column == other.column and iou(one, other) >= self.match_iou

    def _unmatched(self, boxes: list[Box], others: list[Box]) -> Iterator[Box]:
        return (box for box in boxes if not any(self._match(box, other) for other in others))


def _from(answer: Answer, score: float) -> list[Box]:
    return [box for box in answer.boxes or () if box.score >= score]
