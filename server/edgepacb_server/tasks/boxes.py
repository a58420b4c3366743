"""The overlap of boxes: suppression, voting, matching, and how near suppression came to choosing otherwise.

Boxes are the rows of a table, best first, with the columns of a `Box`. Each function compares every pair, which a
crowded frame makes some 300,000, so the loops are kernels.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from edgepacb.codecs.jit import Array, inlined, kernel
from edgepacb.protocol.answers import MAX_BOXES, Box
from edgepacb_server.arrays import Floats
from edgepacb_server.models.base import Candidates

COLUMN, SCORE, _X1, _Y1, _X2, _Y2 = range(len(Box._fields))

# About how far compression moves a box's score, and the IoU of two boxes.
SCORE_SPREAD = 0.05
_IOU_SPREAD = 0.1
_NO_RIVAL = 10.0  # in such spreads
_VOTE_SPREAD = 0.08  # the gap in score over which a candidate's vote falls by e
_PART = 0.8  # the share of a box that lies within another, from which it may be only a part of that one


def as_table(candidates: Candidates) -> Floats:
    return np.column_stack([candidates.columns, candidates.scores, candidates.boxes]).astype(np.float64, order="C")


def as_boxes(table: Floats) -> tuple[Box, ...]:
    return tuple(Box(int(column), *rest) for column, *rest in table.tolist())


def suppress(table: Floats, most_overlap: float | None) -> Floats:
    """The best boxes, up to MAX_BOXES, less those that overlap a better one of their class by over `most_overlap`."""
    if most_overlap is None:
        return table[:MAX_BOXES]
    kept = np.empty((min(len(table), MAX_BOXES), table.shape[1]))
    return kept[: _suppress(table, most_overlap, kept)]


def vote(kept: Floats, candidates: Floats, most_overlap: float, sure: float) -> Floats:
    """An estimate of what suppression keeps of the original, from what it `kept` of a lossy frame's `candidates`.

    Compression may have changed which candidate won, so each box moves to the mean of its rivals. It may also have let
    one through that overlaps a better box by nearly too much, or made a head or a leg look like a whole person within a
    better box. Such a box is left out unless its score is `sure`.
    """
    near = max(most_overlap - _IOU_SPREAD, most_overlap / 2)
    gaps = np.abs(kept[:, SCORE, np.newaxis] - candidates[:, SCORE])
    weights = (_overlaps(kept, candidates) > near) * np.exp(-gaps / _VOTE_SPREAD)
    voted, totals = kept.copy(), weights.sum(axis=1, keepdims=True)
    np.divide(weights @ candidates[:, _X1:], totals, out=voted[:, _X1:], where=totals > 0)  # a box may have no area
    overlaps, areas = _overlaps(voted, voted), np.prod(voted[:, _X2:] - voted[:, _X1:_X2], axis=1, keepdims=True)
    within = overlaps / (1 + overlaps) * (areas + areas.T) > _PART * areas  # on the left is their intersection
    contested = np.tril((overlaps > near) | (within & (overlaps > 0)), -1).any(axis=1)
    standing: Floats = voted[~contested | (voted[:, SCORE] >= sure)]
    return standing


def matched_scores(boxes: Sequence[Box], others: Sequence[Box], least_overlap: float) -> list[float]:
    """For each box, the best score among `others` of its class that overlap it by at least this, or else 0."""
    scores = (_overlaps(boxes, others) >= least_overlap) * [other.score for other in others]
    found: list[float] = scores.max(axis=1, initial=0).tolist()
    return found


def unmatched(boxes: Sequence[Box], others: Sequence[Box], least_overlap: float) -> list[Box]:
    """The boxes that are left when as many as can be are paired, one to one, with others that overlap them so much."""
    overlaps = _overlaps(boxes, others)
    worth = np.where(overlaps >= least_overlap, len(boxes) + overlaps, 0)  # one more pair outweighs any closeness
    paired = {box for box, other in zip(*linear_sum_assignment(worth, maximize=True), strict=True) if worth[box, other]}
    return [box for at, box in enumerate(boxes) if at not in paired]


def _overlaps(boxes: Sequence[Box] | Floats, others: Sequence[Box] | Floats) -> Floats:
    overlaps = np.zeros((len(boxes), len(others)))
    if overlaps.size:
        _fill_overlaps(np.array(boxes, np.float64), np.array(others, np.float64), overlaps)
    return overlaps


@kernel
def rivalry(kept: Array, candidates: Array, most_overlap: float, least_overlap: float) -> float:
    """About how many of the boxes that suppression kept could give way to another that would not match them.

    A rival scores nearly the same, and overlaps the box by nearly `most_overlap` but not much over `least_overlap`.
    """
    total = 0.0
    for box in range(len(kept)):
        nearest = _NO_RIVAL
        for rival in range(len(candidates)):
            distance = abs(kept[box, SCORE] - candidates[rival, SCORE]) / SCORE_SPREAD
            overlap = _iou(kept, box, candidates, rival) if distance < nearest else 0.0
            if overlap > 0 and overlap < 1:
                distance += (abs(overlap - most_overlap) + max(overlap - least_overlap, 0.0)) / _IOU_SPREAD
                nearest = min(nearest, distance)
        total += math.exp(-nearest)
    return total


@kernel
def _suppress(table: Array, most_overlap: float, kept: Array) -> int:
    count = 0
    for box in range(len(table)):
        if count == len(kept):
            break
        better = 0
        while better < count and _iou(table, box, kept, better) <= most_overlap:
            better += 1
        if better == count:
            for field in range(table.shape[1]):
                kept[count, field] = table[box, field]
            count += 1
    return count


@kernel
def _fill_overlaps(boxes: Array, others: Array, overlaps: Array) -> None:
    for box in range(len(boxes)):
        for other in range(len(others)):
            overlaps[box, other] = _iou(boxes, box, others, other)


@inlined
def _iou(boxes: Array, one: int, others: Array, other: int) -> float:
    """Intersection over union, which is 0 for boxes of different classes."""
    width = min(boxes[one, _X2], others[other, _X2]) - max(boxes[one, _X1], others[other, _X1])
    height = min(boxes[one, _Y2], others[other, _Y2]) - max(boxes[one, _Y1], others[other, _Y1])
    if (width <= 0) | (height <= 0) | (boxes[one, COLUMN] != others[other, COLUMN]):
        return 0.0
    return float(width * height / (_area(boxes, one) + _area(others, other) - width * height))


@inlined
def _area(boxes: Array, box: int) -> float:
    return float((boxes[box, _X2] - boxes[box, _X1]) * (boxes[box, _Y2] - boxes[box, _Y1]))
