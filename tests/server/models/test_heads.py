"""Heads that only their names, graph or values tell apart. Each model sees one object, of the second class."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

from edgepacb.errors import UsageError
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.errors import ModelError
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.tasks.options import TaskOptions
from tests.server.models.graphs import repacked

HEIGHT, WIDTH = 64, 96
CELLS = np.array([(x, y, step) for step in (8, 16, 32) for y, x in np.ndindex(HEIGHT // step, WIDTH // step)], float)
ROW = 96 + 6 + 2  # the cell (2, 1) at the stride 16
CORNERS, CENTRED, SIZE = np.array([24, 20, 56, 36.0]), np.array([40, 28, 32, 16.0]), np.array([WIDTH, HEIGHT] * 2)
FRAMES = np.zeros((2, HEIGHT, WIDTH, 3), np.uint8)
NAMES = {"task": "detect", "names": ["fox", "deer", "hare"]}
RAW = {"input_divisor": 1}


def save(folder, outputs, metadata=None, nodes=(), producer="", dims=(1, 3, HEIGHT, WIDTH)):
    """A model that always gives these outputs. One that is None comes from the `nodes`."""
    arrays = {name: np.asarray(value) for name, value in outputs.items() if value is not None}
    arrays = {name: array.astype(np.float32) if array.dtype.kind == "f" else array for name, array in arrays.items()}
    constants = [
        make_node("Constant", [], [name], value=numpy_helper.from_array(each)) for name, each in arrays.items()
    ]
    declared = [onnx.ValueInfoProto(name=name) for name in outputs if not name.startswith("_")]
    graph = helper.make_graph([*constants, *nodes], "g", [helper.make_tensor_value_info("x", 1, dims)], declared)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, producer_name=producer)
    helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def dense(box, scores, background, *, anchors=1, unit=1):
    """A row for each cell, with its own box, and the object in one of them."""
    boxes = np.hstack([(CELLS[:, :2] + 0.5) * CELLS[:, 2:], CELLS[:, 2:].repeat(2, axis=1)]) / unit
    table = np.hstack([boxes, np.tile(background, (len(CELLS), 1))]).repeat(anchors, axis=0)
    table[ROW] = [*box / unit, *scores]
    return table[None]


def queries(first, rest, count=20):
    return np.array([[first, *[rest] * (count - 1)]])


V8 = dense(CENTRED, [0, 0.9, 0], [1e-5] * 3)
V5_SCORES = [0.95, 0.1, 0.9 / 0.95, 0.1], [1e-4, 0.4, 0.2, 0.3]
YOLOX = dense(CENTRED, *V5_SCORES)
YOLOX[0, :, :4] = [0.4, 0.6, 0.2, -0.1]
YOLOX[0, ROW, :4] = [0.5, 0.75, np.log(2), 0]
SHARES, LOGIT = queries(CENTRED / SIZE, [0.1, 0.1, 0.1, 0.1]), np.log(9)
TF = queries((CORNERS / SIZE)[[1, 0, 3, 2]], [0, 0, 1, 1]), queries(0.9, 0.95), queries(1.0, 1.0), [1.0]
TF_NAMES = ("detection_boxes", "detection_scores", "detection_classes", "num_detections")
MMDET = {"dets": queries([*CORNERS, 0.9], [0] * 5), "labels": queries(1, 0)}
CASES = {
    "YOLOv8": ("yolo", {"y": V8.transpose(0, 2, 1)}),
    "transposed": ("yolo-transposed", {"y": V8}),
    "transposed, in shares": ("yolo-transposed", {"y": dense(CENTRED, [0, 0.9, 0], [1e-5] * 3, unit=SIZE)}),
    "transposed, of two classes": ("yolo-transposed", {"y": V8[..., :6]}, {"task": "detect", "names": ["a", "b"]}),
    "YOLOv5": ("yolov5", {"y": dense(CENTRED, *V5_SCORES, anchors=3)}),
    "YOLOv5, with raw maps": ("yolov5", {"y": dense(CENTRED, *V5_SCORES, anchors=3), "z": np.ones((1, 3, 8, 12, 8))}),
    "YOLOv6": ("yolov5", {"y": dense(CENTRED, [1, 0, 0.9, 0], [1, 0, 0, 0])}),
    "YOLOv7": ("yolov7", {"y": [[0, *CORNERS, 1, 0.9], [0, 1, 1, 9, 9, 0, 0.1]]}),
    "YOLOX": ("yolox", {"y": YOLOX}),
    "YOLOX, decoded": ("yolox-decoded", {"y": dense(CENTRED, *V5_SCORES)}),
    "YOLOv10": ("end-to-end", {"y": queries([*CORNERS, 0.9, 1], [1, 1, 9, 9, 0.01, 2])}),
    "RT-DETR": ("rtdetr", {"y": queries([*CENTRED / SIZE, 0.9, 1], [0.5, 0.5, 0.1, 0.1, 0, 2])}),
    "RT-DETR's scores": (
        "rtdetr-scores",
        {"y": queries([*CENTRED / SIZE, 0.1, 0.9], [0.1] * 6)},
        {"description": "Ultralytics rt-detr-l model", "task": "detect", "names": ["a", "b"]},
    ),
    "DETR": ("detr", {"logits": queries([-30, LOGIT + 4, 4], [0, 0, 9]), "pred_boxes": SHARES}),
    "RF-DETR": ("rf-detr", {"dets": SHARES, "labels": queries([-9, LOGIT, -9], [-5.0, -6, -7])}),
    "TensorFlow 1": ("tensorflow", {f"{name}:0": each for name, each in zip(TF_NAMES, TF, strict=True)}),
    "TensorFlow 2": ("tensorflow", {**dict(zip(TF_NAMES, TF, strict=True)), "raw_detection_boxes": SHARES}),
}
UNSCALED = {
    "mmdet": MMDET,
    "detr-sigmoid": {"logits": queries([-9, LOGIT, -9], [-5.0, -6, -7]), "pred_boxes": SHARES},
    "tflite": {f"StatefulPartitionedCall:{number}": each for number, each in zip("3120", TF, strict=True)},
}


def assert_sees_it(model, head):
    model = repacked(model)
    assert model.head.name == head
    for boxes, scores, columns in model.candidates(FRAMES, 0.3):
        np.testing.assert_allclose(np.column_stack([boxes, scores, columns]), [[*CORNERS, 0.9, 1]], atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_a_head_is_taken_on_evidence(tmp_path, case):
    head, *model = CASES[case]
    assert_sees_it(load_model(save(tmp_path, *model)), head)


@pytest.mark.parametrize("head", UNSCALED)
def test_a_family_whose_models_scale_differently_is_asked_for_its_scaling(tmp_path, head):
    with pytest.raises(UsageError, match=r"how m.onnx takes its pixels.*--input-mean"):
        load_model(save(tmp_path, UNSCALED[head]))
    assert_sees_it(load_model(tmp_path / "m.onnx", ModelOptions(**RAW)), head)


@pytest.mark.parametrize(
    ("case", "pixel", "fit"),
    [
        ("YOLOv5", [1, 0.2, 0], "letterbox"),
        ("YOLOX", [0, 51, 255], "corner"),
        ("RF-DETR", [2.249, -1.143, -1.804], "stretch"),
        ("TensorFlow 2", [255, 51, 0], "stretch"),
    ],
)
def test_each_family_gets_its_own_pixels(tmp_path, case, pixel, fit):
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": 9}')  # another model's
    model = repacked(load_model(save(tmp_path, CASES[case][1])))
    assert model._preprocessor.tensor(FRAMES + np.uint8([255, 51, 0]))[0, :, 0, 0] == pytest.approx(pixel, abs=1e-3)
    assert model.fit == fit


def test_mmdeploys_pipeline_gives_the_scaling(tmp_path):
    steps = [
        {"type": "Resize", "keep_ratio": False},
        {"type": "Normalize", "to_rgb": False, "mean": [1, 2, 3], "std": [2]},
    ]
    (tmp_path / "pipeline.json").write_text(json.dumps({"pipeline": {"tasks": [{"transforms": steps}, {}]}}))
    model = load_model(save(tmp_path, MMDET))
    assert_sees_it(model, "mmdet")
    assert model._preprocessor.tensor(FRAMES + np.uint8([13, 22, 31]))[0, :, 0, 0].tolist() == [15, 10, 5]
    assert model.fit == "stretch"


@pytest.mark.parametrize(
    ("outputs", "metadata", "message"),
    [
        ({"y": dense(CENTRED, [0.1] * 3, [0.1] * 3)}, {}, "nothing shows what head"),
        ({"y": dense(CENTRED, [0.9, 40, 30], [0, 8, 8]).transpose(0, 2, 1)}, {}, "nothing shows what head"),
        ({"logits": queries([-9, -9, -3.0], [-9, -9, -3.0]), "pred_boxes": SHARES}, {}, "--head detr-sigmoid"),
        ({"y": V8}, {"task": "pose"}, "boxes alone, give --head yolo$"),
        ({"y": V8}, {"task": "segment", "end2end": True}, "boxes alone, give --head end-to-end$"),
        (MMDET | {"masks": np.ones((1, 20, 4, 4))}, {}, "boxes alone, give --head mmdet$"),
    ],
)
def test_without_evidence_the_user_is_asked(tmp_path, outputs, metadata, message):
    with pytest.raises(ModelError, match=message):
        load_model(save(tmp_path, outputs, metadata))


def test_the_users_word_settles_a_head_but_oriented_boxes_are_refused(tmp_path):
    doubtful = save(tmp_path, {"y": dense(CENTRED, [0.1, 0.9, 0.1], [0.1] * 3)})
    assert_sees_it(load_model(doubtful, ModelOptions(head="yolo")), "yolo-transposed")
    with pytest.raises(ModelError, match="oriented boxes"):
        load_model(save(tmp_path, {"y": V8}, {"task": "obb"}), ModelOptions(head="yolo"))


@pytest.mark.parametrize("scores", [[0, 0, 0, 0, 0, 0, 1.0], [0.3, -2, 1, 4, 5, 0, 0.5], [0, 0, 0.1, 0.2, 0.3, 0, 0.4]])
def test_a_classifier_of_seven_classes_is_no_yolov7(tmp_path, scores):
    assert load_model(save(tmp_path, {"y": [scores]})).head is None


@pytest.mark.parametrize("shape", [[1, 7], [-1, 7], [1, -1]])
def test_a_classifier_need_not_take_the_trials_size(tmp_path, shape):
    nodes = [make_node("Reshape", ["x", "_shape"], ["y"])]
    assert load_model(save(tmp_path, {"_shape": shape, "y": None}, nodes=nodes, dims=(1, 1, "h", "w"))).head is None


def test_yolov7s_rows_go_to_their_frames(tmp_path):
    model = load_model(save(tmp_path, {"y": [[1, *CORNERS, 1, 0.9]]}, dims=(2, 3, HEIGHT, WIDTH)))
    assert [len(each.scores) for each in model.candidates(FRAMES, 0.3)] == [0, 1]


@pytest.mark.parametrize(
    ("rows", "top_k", "iou"), [(126, False, 0.5), (2000, False, 0.5), (100, False, None), (126, True, None)]
)
def test_only_a_dense_detector_is_suppressed(tmp_path, rows, top_k, iou):
    outputs = {
        "boxes": queries(CORNERS, CORNERS, rows),
        "scores": queries(0.9, 0.8, rows),
        "labels": queries(1, 1, rows),
    }
    nodes = [make_node("TopK", ["scores", "_k"], ["best", "where"])] * top_k
    assert load_model(save(tmp_path, outputs | {"_k": [1]}, nodes=nodes)).head.nms_iou == iou


@pytest.mark.parametrize("before", [False, True], ids=["in the suppression", "before it"])
def test_an_exports_own_threshold_stays_the_default_and_does_not_hide_the_band(tmp_path, before):
    rows = [[0, 0, 9, 9, 0.8, 1], [20, 0, 29, 9, 0.35, 1], [40, 0, 49, 9, 0.02, 1]]
    table = np.array(rows)
    given = {"_rows": table, "_boxes": table[None, :, :4], "_scores": table[None, None, :, 4], "_flat": table[:, 4]}
    given |= {"_most": [9], "_iou": [0.4], "_cut": [0.4], "_two": 2, "_zero": [0], "y": None}
    nodes = [
        make_node("NonMaxSuppression", ["_boxes", "_scores", "_most", "_iou"] + ["_cut"] * (not before), ["triples"]),
        make_node("Gather", ["triples", "_two"], ["kept"], axis=1),
    ]
    if before:
        nodes += [make_node("Greater", ["_flat", "_cut"], ["mask"]), make_node("NonZero", ["mask"], ["chosen"])]
    else:
        nodes += [make_node("Unsqueeze", ["kept", "_zero"], ["chosen"])]
    path = save(
        tmp_path, given, NAMES | {"args": {"nms": True}}, [*nodes, make_node("Gather", ["_rows", "chosen"], ["y"])]
    )
    model = repacked(load_model(path))
    assert model.head.min_score == 0.4
    assert model.candidates(FRAMES[:1], 0)[0].scores == pytest.approx([0.8, 0.35])


def test_boxes_that_cannot_be_corners_are_refused_and_not_dropped():
    def detector(frames):
        return [([[20, 30, 8, 6]], [0.9], [0]) for _ in frames]

    frames = np.zeros((1, 64, 64, 3), "uint8")
    with pytest.raises(ModelError, match="--box-format cxcywh"):
        load_model(detector).scores(frames)
    (model := load_model(detector, ModelOptions(box_format="cxcywh"))).scores(frames)
    assert model.candidates(frames, 0.5)[0].boxes.tolist() == [[16, 27, 24, 33]]


@pytest.mark.parametrize(
    ("case", "names", "expected"),
    [
        ("TensorFlow 2", {1: "fox", 2: "deer"}, "fox"),
        ("TensorFlow 2", ["fox", "deer"], "fox"),
        ("TensorFlow 2", ["__background__", "fox"], "fox"),
        ("YOLOv7", {1: "fox", 2: "deer"}, "deer"),
        ("YOLOv8", {1: "fox", 3: "deer", 7: "hare"}, "deer"),
        ("RF-DETR", {1: "fox", 2: "deer"}, "fox"),
    ],
)
def test_names_that_start_at_1_are_counted_as_the_model_counts(tmp_path, case, names, expected):
    model = load_model(save(tmp_path, CASES[case][1]))
    assert Predictor.of(model, model.spec_for(None), options=TaskOptions(class_names=names)).classes(1).name == expected
