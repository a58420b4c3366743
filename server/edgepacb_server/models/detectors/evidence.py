"""Telling apart the heads whose outputs have the same names and sizes, by metadata, graph and values.

Each function gives a head's name only where the evidence shows it, and otherwise None, so that the user is asked.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from edgepacb.frames.placement import Size
from edgepacb_server.models.detectors.decoding import MOST_SHARE, Array
from edgepacb_server.models.detectors.grids import cells, is_dense, strides_for

_MOST_OFFSET = 16  # YOLOX's offsets in cells and log sizes stay under this, and some box in pixels does not
_NEAR = 0.2  # of the image: a box in shares lies this near its cell, and offsets that are read as shares do not
_NOTHING, _SOMETHING, _SURE = 0.002, 0.02, 0.5  # scores
_UNLIKELY = -1  # a logit; under a sigmoid, most queries lie far below it


class Clues(NamedTuple):
    """What is known of a model besides the outputs that it declares."""

    answer: Callable[[], Mapping[str, Any]]  # its outputs for some image, which is mostly background
    size: Size  # of that image
    takes_images: bool = True
    classes: int | None = None  # how many names it lists
    metadata: Mapping[str, Any] = {}
    operators: frozenset[str] | None = None  # those of its graph; None if its rows may be anything, as a function's

    def used(self, *operators: str) -> bool:
        return not (self.operators or frozenset()).isdisjoint(operators)

    @property
    def ends_in_boxes(self) -> bool:
        """Whether Ultralytics' metadata says that it chooses its boxes itself."""
        arguments = self.metadata.get("args")
        return self.metadata.get("end2end") is True or (isinstance(arguments, dict) and bool(arguments.get("nms")))


def head_of_table(table: Array, clues: Clues) -> str | None:
    """Of a model whose one output has this table for a frame."""
    (rows, columns), names, stated = table.shape, clues.classes, clues.metadata
    chosen = columns == 6 and _whole(table[:, 5])  # the last column is a class
    if "rtdetr" in f"{stated.get('head')}{stated.get('description')}".lower().replace("-", ""):
        return "rtdetr" if chosen else "rtdetr-scores"
    chosen = chosen and (table[:, 5].max(initial=0) > 1 or not is_dense(rows, clues.size))  # or scores that rounded
    if clues.ends_in_boxes:
        return "end-to-end"
    if rows == 4 + names if names else 4 < rows < columns and columns != 6:
        return "yolo" if names or (_are_scores(table[4:]) and np.median(table[4:], axis=1).max() < _SURE) else None
    if names and columns == 5 + names and "stride" in stated and "task" not in stated:
        return "yolov5"
    if chosen and (stated.get("task") == "detect" or clues.used("NonMaxSuppression")):
        return "end-to-end"
    if chosen and table.any() and _are_scores(table[:, 4]):
        return "end-to-end" if (table[:, 2:4] >= table[:, :2]).all() else "rtdetr" if _in_shares(table) else None
    return _head_of_cells(table, clues) if columns > 4 and not chosen and _are_scores(table[:, 4:]) else None


def _head_of_cells(table: Array, clues: Clues) -> str | None:
    """Of a table with a row for each candidate: its box, perhaps its objectness, and a score for each class."""
    rows, columns = table.shape
    one_a_cell = bool(strides_for(rows, clues.size))
    if clues.classes:
        objectness = {4: False, 5: True}.get(columns - clues.classes)
    elif columns > 5 and strides_for(rows / 3, clues.size):
        objectness = True
    elif columns > 5 and one_a_cell and (clues.used("Exp") or _are_offsets(table, clues.size)):
        objectness = True  # YOLOX's sizes are logarithms, which its graph may undo
    else:
        objectness = columns > 5 and _has_objectness(table)
    if objectness is None:
        return None
    if not objectness:
        return "yolo-transposed" if is_dense(rows, clues.size) or not _in_shares(table) else None
    if not one_a_cell or (table[:, 4] == 1).all():  # YOLOv6 fills the column with ones
        return "yolov5"
    return "yolox" if _are_offsets(table, clues.size) else "yolox-decoded"


def _has_objectness(table: Array) -> bool | None:
    """Beside an objectness, class scores are trained only on objects, and so stay high on the background."""
    first, best = table[:, 4], table[:, 5:].max(axis=1)
    if (first == 1).all() or np.median(best) > max(_SOMETHING, 10 * np.median(first)):
        return True
    if (sure := first > _SURE).any() and (best[sure] > _SURE).all():
        return True
    return False if np.median(best) < _NOTHING and table.any() else None


def _are_offsets(table: Array, size: Size) -> bool:
    """Whether boxes are relative to their cells, and so neither in pixels nor in shares."""
    given = table[:, :4].any(axis=1)
    if not given.any() or np.abs(table[:, :4]).max() > _MOST_OFFSET:
        return False
    grid = cells(len(table), size)
    centres = (grid[:, :2] + 0.5) * grid[:, 2:] / size[::-1]
    return bool(np.median(np.abs(table[:, :2] - centres).max(axis=1)[given]) > _NEAR)


def head_of_rows(rows: Array) -> str | None:
    """Of a model whose one output has seven columns and no batch axis, as a classifier of seven classes seems to."""
    if rows.shape[1:] != (7,):
        return None
    boxes, scores = rows[:, 1:5], rows[:, 6]
    fits = _whole(rows[:, [0, 5]]) and _are_scores(scores) and (boxes[:, 2:] > boxes[:, :2]).all()
    return "yolov7" if fits and (not len(rows) or boxes.max() > MOST_SHARE) else None


def head_of_logits(logits: Array, clues: Clues) -> str | None:
    """Of a DETR. Under a softmax the last column means "no object", and wins most queries; else no column does."""
    columns = logits.shape[1]
    if clues.classes in (columns, columns - 1):
        return "detr-sigmoid" if clues.classes == columns else "detr"
    if columns == 1 or np.mean(logits.argmax(axis=1) == columns - 1) < 0.5:
        return "detr-sigmoid" if np.median(logits.max(axis=1)) < _UNLIKELY else None
    return "detr" if np.median(logits[:, -1]) > _UNLIKELY else None


def _whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _are_scores(values: Array) -> bool:
    return bool(((values >= 0) & (values <= 1.01)).all())


def _in_shares(table: Array) -> bool:
    return bool(np.abs(table[:, :4]).max(initial=0) <= MOST_SHARE)
