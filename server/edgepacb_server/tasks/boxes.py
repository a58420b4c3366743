"""The overlap of boxes, and non-maximum suppression."""

import numpy as np

from edgepacb.protocol.answers import MAX_BOXES, Box
from edgepacb_server.models.base import Candidates


def iou(one: Box, other: Box) -> float:
    """Intersection over union."""
    width, height = min(one.x2, other.x2) - max(one.x1, other.x1), min(one.y2, other.y2) - max(one.y1, other.y1)
    if width <= 0 or height <= 0:
        return 0.0
    areas = (one.x2 - one.x1) * (one.y2 - one.y1) + (other.x2 - other.x1) * (other.y2 - other.y1)
    return width * height / (areas - width * height)


def suppress(candidates: Candidates, most_overlap: float | None) -> list[Box]:
    """The best boxes, up to MAX_BOXES, less those that overlap a better one of their class by over `most_overlap`."""
    corners, scores, columns = candidates
    left = np.arange(len(scores))
    kept: list[Box] = []
    x1, y1, x2, y2 = corners.astype(np.float64).T
    areas = (x2 - x1) * (y2 - y1)
    while left.size and len(kept) < MAX_BOXES:
        best, left = left[0], left[1:]
        kept.append(Box(int(columns[best]), float(scores[best]), *corners[best].tolist()))
        if most_overlap is not None:
            widths = np.minimum(x2[left], x2[best]) - np.maximum(x1[left], x1[best])
            heights = np.minimum(y2[left], y2[best]) - np.maximum(y1[left], y1[best])
            shared = np.maximum(widths, 0) * np.maximum(heights, 0)
            apart = shared <= most_overlap * (areas[left] + areas[best] - shared)
            left = left[apart | (columns[left] != columns[best])]
    return kept
