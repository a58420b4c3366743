"""Recognising a detector's head, and finding the outputs that it is read from."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models.detectors.evidence import Clues, head_of_logits, head_of_rows, head_of_table
from edgepacb_server.models.detectors.families import FAMILIES
from edgepacb_server.models.detectors.grids import is_dense
from edgepacb_server.models.detectors.returns import as_array
from edgepacb_server.models.inputs.signature import SCORE_NAMES, TensorInfo, listing
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.traits import HeadFormat

Outputs: TypeAlias = Mapping[str, TensorInfo]

# The axis of a head's first output that holds the classes, and how many other entries it has.
_CLASS_AXES = {"4+K by column": (1, 4), "4+K": (2, 4), "5+K": (2, 5), "softmax": (2, 1), "sigmoid": (2, 0)}
_ROLES = (r"b?box(es)?", r"scores?|confs?|confidences?", r"labels?|class(es|_ids?|_idx)?")
_COUNT = r"num_\w+"
_BEYOND_BOXES = re.compile("mask|keypoint|kpt", re.IGNORECASE)
_MOST_QUERIES = 1000  # a detector that needs no suppression proposes no more boxes than this
_WAYS_OUT = (
    f"if it is a detector, give --head one of {', '.join(FAMILIES)} (see docs/models.md); "
    "or wrap it in a function that gives each frame's boxes, scores and classes, or one row of scores a frame"
)


def recognise(model: str, outputs: Outputs, options: ModelOptions, clues: Clues) -> HeadFormat | None:
    """None for a classifier. A model that is neither that nor shown to be a known detector is an error."""
    if clues.metadata.get("task") == "obb":
        raise ModelError(f"{model} gives oriented boxes, and edgepacb keeps only upright ones; export a plain detector")
    if options.model_output:
        if options.model_output not in outputs:
            return None
        outputs = {options.model_output: outputs[options.model_output]}
    name = options.head or _shown(model, outputs, clues)
    if name is None:
        if options.box_format or options.box_units:
            raise UsageError(f"--box-format and --box-units are for detectors, and {model} seems none; give --head")
        return None
    if not (used := _used_by(name, outputs)):
        raise ModelError(f"--head {name} does not fit {model}, whose outputs are {listing(outputs)}; {_WAYS_OUT}")
    match options.head, outputs[used[0]].dims:
        case "yolo", (_, int(rows), int(columns)) if rows > columns > 4:
            name = "yolo-transposed"
    if name == "boxes" and used[0] == "detection_boxes" and not options.box_format:
        raise UsageError(
            f"the boxes of {model} may be in either order; give --head tensorflow if it comes from TensorFlow's "
            "Object Detection API, and else --box-format xyxy"
        )
    family = FAMILIES[name]
    return HeadFormat(
        name=name,
        outputs=used,
        classes=_classes(family.form, outputs[used[0]], clues.classes),
        nms_iou=family.nms_iou if name != "boxes" or _has_duplicates(used[0], clues) else None,
        box_format=options.box_format or family.box_format,
        box_units=options.box_units or family.box_units,
    )


def _shown(model: str, outputs: Outputs, clues: Clues) -> str | None:
    """The head that the evidence shows, or None for a classifier."""
    task, name = clues.metadata.get("task"), _by_names(outputs, clues)
    if task in ("segment", "pose") or (name and any(map(_BEYOND_BOXES.search, outputs))):
        name = name or ("end-to-end" if clues.ends_in_boxes else "yolo")
        raise ModelError(
            f"{model} gives masks or keypoints, which edgepacb does not keep; for its boxes alone, give --head {name}"
        )
    if name == "detr":
        name = head_of_logits(as_array(clues.answer()[_used_by(name, outputs)[0]][0]), clues)
        if not name:
            raise ModelError(
                f"nothing shows whether the last class of {model} means 'no object'; put its config.json beside it, "
                "or give --head detr if it does, and --head detr-sigmoid if not"
            )
    if name:
        return name
    if clues.takes_images and len(outputs) == 1 and (used := _used_by("yolov7", outputs)):
        with suppress(ModelError):  # a classifier may not take the trial's size
            if name := head_of_rows(as_array(clues.answer()[used[0]])):
                return name
    real = [each for each in outputs.values() if each.real] or outputs.values()
    has_boxes = any("box" in name and len(each.dims or ()) == 3 and _has(4, each) for name, each in outputs.items())
    says_so = task == "detect" or (task is None and {"stride", "names"} <= clues.metadata.keys() and _tables(outputs))
    if not (has_boxes or says_so) and (not real or any(map(_may_be_scores, real))):
        return None
    tables = [name for name, each in outputs.items() if len(each.dims or ()) != 5]  # some YOLOs add their raw maps
    if clues.takes_images and tables == _tables(outputs) and len(tables) == 1:
        table = as_array(clues.answer()[tables[0]][0])
        if table.ndim == 2 and (name := head_of_table(table, clues)):
            return name
    raise ModelError(f"nothing shows what head {model} has: its outputs are {listing(outputs)}; {_WAYS_OUT}")


def _by_names(outputs: Outputs, clues: Clues) -> str | None:
    """The head whose outputs have these names. Both kinds of DETR are "detr" here."""
    name = next((name for name in ("detr", "rf-detr", "mmdet", "tflite", "boxes") if _used_by(name, outputs)), None)
    if name == "boxes" and _used_by(name, outputs)[0].startswith("detection_boxes"):
        marks = clues.metadata.get("producer") == "tf2onnx" or {"detection_boxes:0", "raw_detection_boxes"} & {*outputs}
        return "tensorflow" if marks else name
    return name


def _used_by(head: str, outputs: Outputs) -> tuple[str, ...]:
    """The outputs that a head's decoder takes, or none if they are not there."""
    ranks = {name: len(each.dims or ()) for name, each in outputs.items()}
    match head:
        case "detr" | "detr-sigmoid":
            logits = "logits" if "logits" in outputs else "pred_logits"
            return (logits, "pred_boxes") if {logits, "pred_boxes"} <= outputs.keys() else ()
        case "rf-detr":
            fits = "dets" in outputs and _has(4, outputs["dets"]) and ranks.get("labels") == 3
            return ("labels", "dets") if fits else ()
        case "mmdet":
            dets = outputs.get("dets") or outputs.get("boxes")
            fits = bool(dets and _has(5, dets)) and "labels" in outputs and not _called(_ROLES[1], outputs)
            return ("dets" if "dets" in outputs else "boxes", "labels") if fits else ()
        case "tflite":  # its outputs are numbered: boxes, classes, scores and their count, or the reverse
            names = sorted(outputs)
            names = names if names and ranks[names[0]] == 3 else names[::-1]
            fits = [ranks[name] for name in names] == [3, 2, 2, 1] and len({name.split(":")[0] for name in names}) == 1
            return (names[0], names[2], names[1], names[3]) if fits else ()
        case "tensorflow" | "boxes":
            return _boxes_scores_and_labels(outputs)
        case "yolov7":
            return tuple(name for name, each in outputs.items() if ranks[name] in (0, 2) and _has(7, each))[:1]
    return tuple(_tables(outputs)[:1])


def _boxes_scores_and_labels(outputs: Outputs) -> tuple[str, ...]:
    used = [_called(role, outputs) for role in _ROLES]
    if not all(used) and len(outputs) == 3:  # torchvision's exports number their outputs
        used = sorted(outputs, key=lambda name: (-len(outputs[name].dims or ()), not outputs[name].real))
        if [outputs[name].real for name in used] != [True, True, False] or used[0].lower() in SCORE_NAMES:
            return ()
        if (outputs[used[0]].dims or ())[-1:] != (4,):
            return ()
    if not all(used) or not _has(4, outputs[used[0]]):
        return ()
    boxes, scores = (outputs[name].dims for name in used[:2])
    if boxes and scores and len(scores) != len(boxes) - 1:
        return ()
    return tuple(filter(None, (*used, _called(_COUNT, outputs))))


def _called(role: str, outputs: Outputs) -> str:
    """The plainest name that ends in `role`, so `detection_boxes` and not `raw_detection_boxes`; or ""."""
    named = (name for name in outputs if re.fullmatch(rf"(\w+_)?({role})(:0)?", name.lower()))
    return min(named, key=len, default="")


def _tables(outputs: Outputs) -> list[str]:
    return [name for name, each in outputs.items() if each.dims is None or len(each.dims) == 3]


def _may_be_scores(output: TensorInfo) -> bool:
    """Whether it can be one row for each frame, if its free sizes turn out to be 1."""
    return sum((size or 1) > 1 for size in (output.dims or ())[1:]) <= 1


def _has(columns: int, output: TensorInfo) -> bool:
    return output.dims is None or output.dims[-1] in (columns, None)


def _has_duplicates(boxes: str, clues: Clues) -> bool:
    """Whether it proposes a box from every part of the image, and chooses none of them itself."""
    if clues.operators is None or clues.used("NonMaxSuppression", "TopK"):
        return False
    rows = as_array(clues.answer()[boxes]).size // 4
    return rows > _MOST_QUERIES or is_dense(rows, clues.size)


def _classes(form: str, output: TensorInfo, listed: int | None) -> int | None:
    """A segmentation or pose export has more columns than classes, so its list of names goes first."""
    if form not in _CLASS_AXES or len(dims := output.dims or ()) != 3:
        return listed
    axis, others = _CLASS_AXES[form]
    size = dims[axis]
    return min(listed or size, size - others) if size else listed
