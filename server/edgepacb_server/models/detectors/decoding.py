"""Decoding a detector's outputs into candidate boxes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames.placement import Size
from edgepacb_server.models.base import FINGERPRINT_WIDTH, Candidates, Scores
from edgepacb_server.models.detectors.families import FAMILIES
from edgepacb_server.models.detectors.grids import cells
from edgepacb_server.models.traits import HeadFormat

Array: TypeAlias = NDArray[Any]

_SLACK = 1e-2  # how far rounding, in half precision or 8 bits, may take a score above 1
_SURE = 0.25  # a box that scores less may be padding
MOST_SHARE = 2.0  # boxes in pixels lie far beyond this, and those in shares overshoot 1 only a little


class Proposals(NamedTuple):
    """One frame's boxes as the model gives them, in its own format and units."""

    boxes: Array
    scores: Array
    classes: Array  # a class for each box, or a row of scores whose best is its class


def decode(head: HeadFormat, outputs: Mapping[str, Any], rows: int, size: Size, floor: float) -> list[Candidates]:
    """The candidates of `rows` frames of this size, in the model's units. A ValueError says what does not fit."""
    if missing := [name for name in head.outputs if name not in outputs]:
        raise ValueError(f"it has no output {missing[0]!r}")
    arrays = [outputs[name] for name in head.outputs]
    if head.name == "yolov7":  # one table for the whole batch, whose first column is the frame
        table = np.reshape(arrays[0], (-1, 7))
        arrays = [[table[table[:, 0] == frame] for frame in range(rows)]]
    elif head.name == "yolox":
        arrays = [[_in_pixels(table, size) for table in arrays[0]]]
    elif rows == 1 and isinstance(arrays[0], np.ndarray) and arrays[0].ndim == 2:  # outputs with no batch axis
        arrays = [[array] for array in arrays]
    if any(len(array) != rows for array in arrays):
        raise ValueError(f"it does not answer each of {rows} frames; if it takes one at a time, give --model-batch 1")
    with np.errstate(invalid="ignore", over="ignore"):
        return [_best(head, _proposals(head, *parts), floor) for parts in zip(*arrays, strict=True)]


def likely_units(found: Sequence[Candidates]) -> str | None:
    """None if there is no box to tell by."""
    far_corners = np.concatenate([each.boxes[:, 2:] for each in found])
    if not far_corners.size:
        return None
    return "shares" if np.median(far_corners.max(axis=1)) <= MOST_SHARE else "pixels"


def fingerprints(found: Sequence[Candidates]) -> Scores:
    """Sorted scores hardly move under rounding, even where two boxes change places."""
    table = np.zeros((len(found), FINGERPRINT_WIDTH))
    for row, each in zip(table, found, strict=True):
        row[: len(each.scores)] = each.scores[:FINGERPRINT_WIDTH]
    return table


def _best(head: HeadFormat, proposals: Proposals, floor: float) -> Candidates:
    """Most of a head's boxes score next to nothing, so the floor comes first and the rest is done for few."""
    scores = proposals.scores.astype(np.float32, copy=False)
    if scores.ndim != 1 or proposals.boxes.shape != (len(scores), 4) or len(proposals.classes) != len(scores):
        shapes = ", ".join(str(array.shape) for array in proposals)
        raise ValueError(f"a frame's boxes, scores and classes have the shapes {shapes}, not (M, 4), (M,), (M,)")
    kept = np.flatnonzero(scores >= floor)
    boxes = _corners(proposals.boxes[kept].astype(np.float32, copy=False), head.box_format)
    whole = np.isfinite(boxes).all(axis=1) & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    if head.name == "boxes" and head.box_units is None:  # its first boxes: nothing has shown that they are corners
        sure = boxes[scores[kept] >= _SURE]
        if 2 * (sure[:, 2:] < sure[:, :2]).any(axis=1).sum() > len(sure):
            raise ValueError("most boxes end before they begin, so they need --box-format cxcywh or xywh")
    if proposals.classes.ndim == 1:
        whole &= proposals.classes[kept] >= 0  # some exports pad with the class −1
    order = np.flatnonzero(whole)
    order = order[np.argsort(-scores[kept[order]], kind="stable")]
    scores, classes = scores[kept[order]], proposals.classes[kept[order]]
    columns = classes.argmax(axis=1) if classes.ndim == 2 else classes.astype(np.int64)
    if len(order):
        if scores[0] > 1 + _SLACK:
            raise ValueError(f"a box scores {scores[0]:g}, and scores must be in [0, 1]")
        if classes.ndim == 1 and (columns != classes).any():
            raise ValueError("a box's class is not a whole number")
        if head.classes and columns.max() >= head.classes:
            raise ValueError(f"a box has the class {columns.max()}, and the model lists only {head.classes}")
    return Candidates(boxes[order], np.minimum(scores, 1), columns)


def _corners(boxes: Array, box_format: str) -> Array:
    first, second = boxes[:, :2], boxes[:, 2:]
    match box_format:
        case "cxcywh":
            return np.hstack([first - second / 2, first + second / 2])
        case "xywh":
            return np.hstack([first, first + second])
        case "yxyx":
            return boxes[:, [1, 0, 3, 2]]
    return boxes


def _in_pixels(table: Array, size: Size) -> Array:
    """YOLOX gives a box's centre as an offset from its cell, and its size as a logarithm, both in strides."""
    grid, table = cells(len(table), size), table.astype(np.float32)
    with np.errstate(over="ignore"):
        table[:, :4] = np.hstack([table[:, :2] + grid[:, :2], np.exp(table[:, 2:4])]) * grid[:, 2:]
    return table


def _proposals(head: HeadFormat, first: Array, *others: Array) -> Proposals:
    """From one frame's part of each of the head's outputs."""
    match FAMILIES[head.name].form:
        case "4+K by column" | "4+K" as form:
            table = first if form == "4+K" else first.T
            by_class = table[:, 4:][:, : head.classes]
            return Proposals(table[:, :4], by_class.max(axis=1), by_class)
        case "5+K":
            by_class = first[:, 5:][:, : head.classes]
            best = by_class.argmax(axis=1)
            return Proposals(first[:, :4], first[:, 4] * by_class[np.arange(len(best)), best], best)
        case "6":
            table = first if first.size else first.reshape(0, 6)
            return Proposals(table[:, :4], table[:, 4], table[:, 5])
        case "7":
            return Proposals(first[:, 1:5], first[:, 6], first[:, 5])
        case "dets":
            return Proposals(first[:, :4], first[:, 4], others[0])
        case "softmax":  # which includes the last column, meaning "no object"
            weights = np.exp(first - first.max(axis=1, keepdims=True), dtype=np.float32)
            return Proposals(others[0], weights[:, :-1].max(axis=1) / weights.sum(axis=1), first[:, :-1])
        case "sigmoid":  # the best pairs of query and class, as many as there are queries
            best = np.argpartition(-first, len(first) - 1, axis=None)[: len(first)]
            queries, columns = np.divmod(np.sort(best), first.shape[1])
            return Proposals(others[0][queries], 1 / (1 + np.exp(-first[queries, columns], dtype=np.float32)), columns)
        case "boxes":
            scores, labels, *count = map(np.ravel, others)
            if labels.size and labels.dtype.kind not in "fiu":
                raise ValueError("its classes are not numbers; --class-names gives them names")
            end = int(count[0].item()) if count else None
            return Proposals((first if first.size else first.reshape(0, 4))[:end], scores[:end], labels[:end])
