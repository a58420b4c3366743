"""What a user may say about the answer that is to be kept."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from edgepacb.frames.spec import Fit
from edgepacb_server.models.base import ScoreKind
from edgepacb_server.tasks.class_names import ClassNames


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """The flags that choose and set up a task, each under its own name. docs/tasks.md describes them."""

    task: str | None = None
    class_names: ClassNames | str | os.PathLike[str] | None = None
    fit: Fit | None = None
    scores: ScoreKind | None = None
    threshold: Mapping[Any, float] | float | None = None  # the key None stands for every other class
    distance: str | Callable[[Any, Any], float] | None = None
    tolerance: float | None = None
    alarm_above: float | None = None
    alarm_below: float | None = None
    detect: Sequence[object] | str | int | None = None
    min_score: float | None = None
    band: float | None = None
    match_iou: float | None = None
    nms_iou: float | None = None

    def particular(self) -> list[str]:
        """The names of those given that not every task takes."""
        given = (each.name for each in fields(self) if getattr(self, each.name) not in (None, {}))
        return [name for name in given if name not in ("task", "class_names", "fit")]

    @property
    def thresholds(self) -> dict[Any, float]:
        if self.threshold is None or isinstance(self.threshold, Mapping):
            return dict(self.threshold or {})
        return {None: self.threshold}
