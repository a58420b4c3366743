"""Recognising a detector's head from its outputs, its metadata and the user's options."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import Head
from edgepacb_server.models.inputs.signature import SCORE_NAMES, TensorInfo, listing
from edgepacb_server.models.options import HEADS, ModelOptions
from edgepacb_server.models.traits import HeadFormat

Outputs: TypeAlias = Mapping[str, TensorInfo]


class Family(NamedTuple):
    """The defaults of the detectors that share a head, as their makers' own code has them."""

    fit: Literal["stretch", "letterbox"]
    min_score: float
    nms_iou: float | None
    box_format: str


_FAMILIES = {
    "yolo": Family("letterbox", 0.25, 0.7, "cxcywh"),
    "yolov5": Family("letterbox", 0.25, 0.45, "cxcywh"),
    "end-to-end": Family("letterbox", 0.25, None, "xyxy"),
    "boxes": Family("stretch", 0.5, 0.5, "xyxy"),
    "detr": Family("stretch", 0.5, None, "cxcywh"),
    "detr-sigmoid": Family("stretch", 0.5, None, "cxcywh"),
}
_CLASS_AXES = {"yolo": (-2, 4), "yolov5": (-1, 5), "detr": (-1, 1), "detr-sigmoid": (-1, 0)}  # axis, other entries
_ROLES = (r"b?box(es)?", r"scores?|confs?|confidences?", r"labels?|class(es|_ids?|_idx)?")
_COUNT = r"num_\w+"
_BEYOND_BOXES = re.compile("mask|keypoint|kpt", re.IGNORECASE)
_WAYS_OUT = (
    f"if it is a detector, give --head one of {', '.join(HEADS)}, which reads its boxes and nothing else; "
    "or wrap it in a function that gives each frame's boxes, scores and classes, or one row of scores a frame"
)


class Hints(NamedTuple):
    """What is known of a model besides its outputs."""

    takes_images: bool = True
    classes: int | None = None  # how many names it lists
    metadata: Mapping[str, Any] = {}
    never_suppresses: bool = False  # its graph is at hand, and has no NonMaxSuppression


def head_of(form: HeadFormat) -> Head:
    family = _FAMILIES[form.name]
    return Head(form.name, form.classes, family.fit, family.min_score, form.nms_iou)


def recognise(model: str, outputs: Outputs, options: ModelOptions, hints: Hints) -> HeadFormat | None:
    """None for a classifier. A model that is neither that nor a known detector is an error."""
    if options.model_output:
        if options.model_output not in outputs:
            return None
        outputs = {options.model_output: outputs[options.model_output]}
    name = options.head or _guess(model, outputs, hints)
    if name is None:
        if options.box_format or options.box_units:
            raise UsageError(f"--box-format and --box-units are for detectors, and {model} seems none; give --head")
        return None
    used = _used_by(name, outputs)
    if not used:
        raise ModelError(f"--head {name} does not fit {model}, whose outputs are {listing(outputs)}; {_WAYS_OUT}")
    if used[0] == "detection_boxes" and not options.box_format:
        raise UsageError(
            f"the boxes of {model} may be in either order; give --box-format yxyx if it comes from TensorFlow's "
            "Object Detection API, and else --box-format xyxy"
        )
    family = _FAMILIES[name]
    return HeadFormat(
        name=name,
        outputs=used,
        classes=_classes(name, outputs[used[0]], hints.classes),
        nms_iou=family.nms_iou if name != "boxes" or hints.never_suppresses else None,
        box_format=options.box_format or family.box_format,
        box_units=options.box_units or ("shares" if name.startswith("detr") else None),
    )


def _guess(model: str, outputs: Outputs, hints: Hints) -> str | None:
    unknown = ModelError(f"{model} has no head that edgepacb knows: its outputs are {listing(outputs)}; {_WAYS_OUT}")
    task = hints.metadata.get("task")
    named = next((name for name in ("detr", "boxes") if _used_by(name, outputs)), None)
    if task in ("segment", "pose", "obb") or (named and any(map(_BEYOND_BOXES.search, outputs))):
        raise unknown
    if named == "detr" and hints.classes and (outputs["logits"].dims or (None,))[-1] == hints.classes:
        return "detr-sigmoid"  # it has no column for "no object"
    if named:
        return named
    if any("box" in name and len(each.dims or ()) == 3 and _is_boxes(each) for name, each in outputs.items()):
        raise unknown
    yolov5 = task is None and {"stride", "names"} <= hints.metadata.keys() and _used_by("yolov5", outputs)
    real = [each for each in outputs.values() if each.real] or outputs.values()
    if task != "detect" and not yolov5 and (not real or any(map(_may_be_scores, real))):
        return None
    if len(outputs) == 1 and hints.takes_images and (name := _by_sizes(next(iter(outputs.values())), hints)):
        return name
    raise unknown


def _by_sizes(output: TensorInfo, hints: Hints) -> str | None:
    """Which of Ultralytics' heads has this one output. N×M×6 is also YOLOv5's head for one class."""
    stated, classes = hints.metadata, hints.classes
    if len(dims := output.dims or ()) != 3 or "rtdetr" in f"{stated.get('head')}{stated.get('description')}".lower():
        return None
    _, rows, columns = dims
    detects = stated.get("task") == "detect"
    if stated.get("end2end") is True or (isinstance(stated.get("args"), dict) and stated["args"].get("nms")):
        return "end-to-end"
    if classes is None:
        if not (rows and columns):
            return None
        return "yolo" if 4 < rows < columns and columns != 6 else "yolov5" if rows > columns > 6 else None
    if rows == 4 + classes:
        return "yolo"
    if columns == 6 and (detects or classes > 1):
        return "end-to-end"
    if columns == 5 + classes:
        return "yolov5"
    return None if columns and rows else "yolo" if detects else "yolov5"


def _used_by(head: str, outputs: Outputs) -> tuple[str, ...]:
    """The outputs that a head's decoder takes, or none if they are not there."""
    if head.startswith("detr"):
        return ("logits", "pred_boxes") if {"logits", "pred_boxes"} <= outputs.keys() else ()
    if head != "boxes":
        return tuple(name for name, each in outputs.items() if each.dims is None or len(each.dims) == 3)[:1]
    used = [_called(role, outputs) for role in _ROLES]
    if not all(used) and len(outputs) == 3:  # torchvision's exports number their outputs
        used = sorted(outputs, key=lambda name: (-len(outputs[name].dims or ()), not outputs[name].real))
        if [outputs[name].real for name in used] != [True, True, False] or used[0].lower() in SCORE_NAMES:
            return ()
        if (outputs[used[0]].dims or ())[-1:] != (4,):
            return ()
    if not all(used) or not _is_boxes(outputs[used[0]]):
        return ()
    boxes, scores = (outputs[name].dims for name in used[:2])
    if boxes and scores and len(scores) != len(boxes) - 1:
        return ()
    return tuple(filter(None, (*used, _called(_COUNT, outputs))))


def _called(role: str, outputs: Outputs) -> str:
    """The plainest name that ends in `role`, so `detection_boxes` and not `raw_detection_boxes`; or ""."""
    return min((name for name in outputs if re.fullmatch(rf"(\w+_)?({role})", name.lower())), key=len, default="")


def _may_be_scores(output: TensorInfo) -> bool:
    """Whether it can be one row for each frame, if its free sizes turn out to be 1."""
    return sum((size or 1) > 1 for size in (output.dims or ())[1:]) <= 1


def _is_boxes(output: TensorInfo) -> bool:
    return output.dims is None or output.dims[-1] in (4, None)


def _classes(head: str, output: TensorInfo, listed: int | None) -> int | None:
    """A segmentation or pose export has more columns than classes, so its list of names goes first."""
    if head not in _CLASS_AXES or len(dims := output.dims or ()) != 3:
        return listed
    axis, others = _CLASS_AXES[head]
    size = dims[axis]
    return min(listed or size, size - others) if size else listed
