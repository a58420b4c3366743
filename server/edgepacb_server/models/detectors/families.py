"""The families of detectors, with the defaults that their makers' own code has."""

from typing import NamedTuple

from edgepacb.frames.spec import Fit


class Family(NamedTuple):
    """The detectors that share a head."""

    fit: Fit
    min_score: float
    nms_iou: float | None  # None if it needs no suppression, or has done it
    box_format: str
    box_units: str | None  # None if exports differ, so that the first boxes must show
    pixels: str | None  # how they are scaled: a key of `network.SCALINGS`, or None if models differ
    first_class: int | None = 0  # None if models differ


FAMILIES = {
    "yolo": Family("letterbox", 0.25, 0.7, "cxcywh", None, "unit"),
    "yolo-transposed": Family("letterbox", 0.25, 0.7, "cxcywh", None, "unit"),
    "yolov5": Family("letterbox", 0.25, 0.45, "cxcywh", None, "unit"),
    "yolov7": Family("letterbox", 0.25, None, "xyxy", "pixels", "unit"),
    "yolox": Family("corner", 0.3, 0.45, "cxcywh", "pixels", "raw BGR"),
    "yolox-decoded": Family("corner", 0.3, 0.45, "cxcywh", "pixels", "raw BGR"),
    "end-to-end": Family("letterbox", 0.25, None, "xyxy", None, "unit"),
    "rtdetr": Family("stretch", 0.25, None, "cxcywh", "shares", "unit"),
    "rtdetr-scores": Family("stretch", 0.25, None, "cxcywh", "shares", "unit"),
    "detr": Family("stretch", 0.5, None, "cxcywh", "shares", "ImageNet"),
    "detr-sigmoid": Family("stretch", 0.5, None, "cxcywh", "shares", None),
    "rf-detr": Family("stretch", 0.5, None, "cxcywh", "shares", "ImageNet"),
    "mmdet": Family("corner", 0.3, None, "xyxy", "pixels", None),
    "tensorflow": Family("stretch", 0.5, None, "yxyx", "shares", "raw", first_class=1),
    "tflite": Family("stretch", 0.5, None, "yxyx", "shares", None),
    "boxes": Family("stretch", 0.5, 0.5, "xyxy", None, "unit", first_class=None),
}
