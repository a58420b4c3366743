"""Sets of labels: each class is there or not, by a threshold of its own."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from edgepacb.errors import UsageError
from edgepacb.frames import Frame
from edgepacb.protocol.answers import MAX_NUMBERS, LabelSet
from edgepacb_server.models.base import Model, ScoreKind
from edgepacb_server.tasks.base import Decided, Probed, Task
from edgepacb_server.tasks.class_names import ClassNames
from edgepacb_server.tasks.classes import Classes
from edgepacb_server.tasks.options import TaskOptions
from edgepacb_server.tasks.scores import as_probabilities, check_thresholds, kind_of, log_odds


@dataclass(frozen=True)
class Labels(Task):
    """The task whose answer is every class at or over its threshold, and so perhaps none."""

    name = "labels"
    takes = ("threshold", "scores")
    key = "labels"

    output: ScoreKind
    thresholds: tuple[float, ...]  # a probability for each column; for margins, 0.5 stands for 0
    singled_out: tuple[int, ...] = ()  # the columns whose threshold the user gave by name

    @classmethod
    def of(cls, options: TaskOptions, model: Model, probed: Probed, names: ClassNames | None) -> tuple[Self, Classes]:
        columns = range(probed.scores.shape[1])
        if len(columns) > MAX_NUMBERS:
            raise UsageError(f"--task labels takes up to {MAX_NUMBERS:,} classes; give only the scores that you act on")
        if len(model.classes or columns) != len(columns):
            raise UsageError("the model has one score for its two classes, so it gives one label; leave out --task")
        classes, given = Classes.of(model, names, len(columns)), options.thresholds
        thresholds = dict.fromkeys(columns, float(given.pop(None))) if None in given else {}
        named = classes.by_column(given, "--threshold")
        kind = kind_of(probed.scores, model, options.scores)
        check_thresholds(thresholds := thresholds | named, kind)
        return cls(kind, tuple(thresholds.get(column, 0.5) for column in columns), tuple(sorted(named))), classes

    def decide(self, model: Model, frames: Frame) -> Decided:
        scores, thresholds = model.scores(frames), np.array(self.thresholds)
        if self.output == "probabilities":
            excess = log_odds(as_probabilities(scores)) - log_odds(thresholds)
        else:
            excess = scores - logit(thresholds)
        answers = [LabelSet(tuple(np.flatnonzero(row).tolist())) for row in excess >= 0]
        return Decided(answers, np.abs(excess).min(axis=1))

    def flipped(self, served: LabelSet, original: LabelSet) -> bool:
        return served.columns != original.columns

    def lost(self, served: LabelSet, original: LabelSet, column: int) -> bool:
        return column not in served.classes

    def is_empty(self, answer: LabelSet) -> bool:
        return not answer.columns

    def describe(self, classes: Classes) -> str:
        own = [f"{classes(column).name} from {self.thresholds[column]:g}" for column in self.singled_out]
        rest = {p for column, p in enumerate(self.thresholds) if column not in self.singled_out}
        rules = ", ".join([*own, *(f"each{' other' if own else ''} class from {p:g}" for p in rest)])
        return f"The answer is a set of labels ({rules}), and a frame flips when the set differs."

    @property
    def required(self) -> Collection[int]:
        return self.singled_out
