"""The forms in which a Python function may return scores or boxes, as numpy arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TRIPLE = ("boxes", "scores", "labels")


def as_array(answer: Any) -> NDArray[Any]:
    if isinstance(answer, list | tuple) and answer and hasattr(answer[0], "detach"):
        return np.array([as_array(row) for row in answer])
    if hasattr(answer, "detach"):  # a PyTorch tensor: perhaps on a GPU, with gradients, or of a type that numpy lacks
        answer = answer.detach().cpu()
        answer = answer.double() if answer.is_floating_point() else answer
        return np.asarray(answer.numpy())
    return np.asarray(answer)


def named_outputs(answer: Any) -> Mapping[str, Any]:
    """A detector's answer as outputs that each hold an entry for every frame. Empty if it has no such form."""
    if isinstance(answer, Mapping):
        return {str(name): output for name, output in answer.items()}
    if not (isinstance(answer, list | tuple) and answer):
        return {}
    if all(isinstance(each, Mapping) for each in answer):  # as torchvision gives them
        return {str(name): [each[name] for each in answer] for name in answer[0]}
    if all(map(_is_one_frames, answer)):
        return dict(zip(_TRIPLE, zip(*answer, strict=True), strict=True))
    if len(answer) == 3 and _depth(answer[0]) == 3:
        return dict(zip(_TRIPLE, answer, strict=True))
    return {}


def by_frame(output: Any) -> list[NDArray[Any]]:
    """Frames may have different numbers of boxes, so each is converted by itself."""
    return [as_array(entry) for entry in output]


def _is_one_frames(entry: object) -> bool:
    """Whether it is one frame's boxes, scores and classes, and not one of those for three frames."""
    if not (isinstance(entry, list | tuple) and len(entry) == 3 and all(map(_depth, entry))):
        return False
    return len({len(part) for part in entry}) == 1 and (not len(entry[0]) or _depth(entry[0]) > _depth(entry[1]))


def _depth(value: Any) -> int:
    """The number of axes. An empty list inside a list is taken for a frame with no boxes, which has two."""
    if hasattr(value, "ndim"):
        return int(value.ndim)
    if isinstance(value, str) or not isinstance(value, Sequence):
        return 0
    return 1 + max((_depth(each) if not _is_empty(each) else 2 for each in value), default=0)


def _is_empty(value: Any) -> bool:
    return bool(getattr(value, "ndim", isinstance(value, list | tuple))) and not len(value)
