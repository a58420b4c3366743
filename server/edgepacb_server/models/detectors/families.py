"""The families of detectors, with the defaults that their makers' own code has."""

from typing import Literal, NamedTuple, TypeAlias

from edgepacb.frames.spec import Fit

Form: TypeAlias = Literal["4+K by column", "4+K", "5+K", "6", "7", "dets", "softmax", "sigmoid", "boxes"]


class Family(NamedTuple):
    """The detectors that share a head."""

    form: Form  # what its outputs hold for each box; K is the number of classes
    fit: Fit
    min_score: float
    nms_iou: float | None  # None if it needs no suppression, or has done it
    box_format: str
    box_units: str | None  # None if exports differ, so that the first boxes must show
    pixels: str | None  # how they are scaled: a key of `network.SCALINGS`, or None if models differ
    first_class: int | None = 0  # None if models differ


FAMILIES = {
    "yolo": Family("4+K by column", "letterbox", 0.25, 0.7, "cxcywh", None, "unit"),
    "yolo-transposed": Family("4+K", "letterbox", 0.25, 0.7, "cxcywh", None, "unit"),
    "yolov5": Family("5+K", "letterbox", 0.25, 0.45, "cxcywh", None, "unit"),
    "yolov7": Family("7", "letterbox", 0.25, None, "xyxy", "pixels", "unit"),
    "yolox": Family("5+K", "corner", 0.3, 0.45, "cxcywh", "pixels", "raw BGR"),
    "yolox-decoded": Family("5+K", "corner", 0.3, 0.45, "cxcywh", "pixels", "raw BGR"),
    "end-to-end": Family("6", "letterbox", 0.25, None, "xyxy", None, "unit"),
    "rtdetr": Family("6", "stretch", 0.25, None, "cxcywh", "shares", "unit"),
    "rtdetr-scores": Family("4+K", "stretch", 0.25, None, "cxcywh", "shares", "unit"),
    "detr": Family("softmax", "stretch", 0.5, None, "cxcywh", "shares", "ImageNet"),
    "detr-sigmoid": Family("sigmoid", "stretch", 0.5, None, "cxcywh", "shares", None),
    "rf-detr": Family("sigmoid", "stretch", 0.5, None, "cxcywh", "shares", "ImageNet"),
    "mmdet": Family("dets", "corner", 0.3, None, "xyxy", "pixels", None),
    "tensorflow": Family("boxes", "stretch", 0.5, None, "yxyx", "shares", "raw", first_class=1),
    "tflite": Family("boxes", "stretch", 0.5, None, "yxyx", "shares", None),
    "boxes": Family("boxes", "stretch", 0.5, 0.5, "xyxy", None, "unit", first_class=None),
}
