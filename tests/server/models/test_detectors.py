"""Every head, as an ONNX file, a remote model and a function, against the detector's plain numpy twin."""

import json
from pathlib import Path

import msgpack
import numpy as np
import pytest
from onnx.helper import make_node

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.models import ModelOptions, load_model, unpack_model
from edgepacb_server.models.base import Head
from edgepacb_server.models.onnx.session import OnnxSession
from tests.server.models.detectors import HEADS, MEAN, NAMES, SIDE, STD, detect, save_detector, scenes
from tests.server.models.graphs import as_released, repacked, save_graph
from tests.server.models.inference_server import InferenceServer

FRAMES = scenes(6)
FRAMES[1] //= 4  # it then has no box
FLOOR = 0.3
FROZEN = Path(__file__).parents[2] / "frozen" / "detectors-1.msgpack"
FAMILIES = {
    "yolo": Head("yolo", 3, 0.25, 0.7, 0),
    "yolov5": Head("yolov5", 3, 0.25, 0.45, 0),
    "end-to-end": Head("end-to-end", 3, 0.25, None, 0),
    "boxes": Head("boxes", None, 0.5, 0.5, None),
    "detr": Head("detr", 3, 0.5, None, 0),
    "detr-sigmoid": Head("detr-sigmoid", 3, 0.5, None, 0),
}
IMAGENET = {"input_mean": MEAN.ravel(), "input_std": STD.ravel()}


def sure(frames):
    return [
        tuple(part[scores >= FLOOR] for part in (boxes, scores, classes)) for boxes, scores, classes in detect(frames)
    ]


def assert_detects(model, frames=FRAMES, given=None, scale=1):
    found = model.candidates(frames if given is None else given, FLOOR)
    for (boxes, scores, columns), expected in zip(found, sure(frames), strict=True):
        assert (boxes.dtype, scores.dtype, columns.dtype) == (np.float32, np.float32, np.int64)
        np.testing.assert_allclose(boxes, expected[0] * scale, atol=0.05)
        np.testing.assert_allclose(scores, expected[1], atol=2e-3)
        np.testing.assert_array_equal(columns, expected[2])


def giving(*answer, **options):
    """A function's model that gives every frame these boxes, scores and classes."""
    return load_model(lambda frames: [answer] * len(frames), ModelOptions(**options))


def test_the_scenes_have_frames_with_no_box_and_with_several():
    assert {0, 2} <= {len(scores) for _, scores, _ in sure(FRAMES)}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("shares", [False, True])
def test_each_head_is_recognised_and_decoded(tmp_path, head, shares):
    model = repacked(load_model(save_detector(tmp_path / "m.onnx", head, shares=shares)))
    assert (model.head, model.class_names) == (FAMILIES[head], None if head == "boxes" else NAMES)
    assert (str(model.spec_for(None)), model.output) == ("32×32×3 uint8 image", "probabilities")
    assert_detects(model)
    np.testing.assert_allclose(model.scores(FRAMES), [scores for _, scores, _ in detect(FRAMES)], atol=1e-5)
    assert (model.scores(FRAMES[:0]).shape, model.candidates(FRAMES[:0], 0)) == ((0, 16), [])


def save_blank(path, metadata, **outputs):
    """A model whose outputs have these sizes, and hold zeros."""
    nodes = [make_node("Identity", [f"{name} zeros"], [name]) for name in outputs]
    constants = {f"{name} zeros": np.zeros(sizes, np.float32) for name, sizes in outputs.items()}
    return save_graph(path, nodes, [1, 3, SIDE, SIDE], constants=constants, outputs=outputs, metadata=metadata)


@pytest.mark.parametrize(
    ("metadata", "sizes", "head"),
    [
        ({"names": ["one"], "stride": 32}, (1, 50, 6), "yolov5"),
        ({"names": ["one"], "task": "detect"}, (1, 50, 6), "end-to-end"),
        ({"names": ["one", "two"], "task": "detect"}, (1, 6, 50), "yolo"),
        ({"names": ["one", "two"], "task": "detect", "args": {"nms": True}}, (1, 6, 6), "end-to-end"),
    ],
)
def test_metadata_settles_what_six_columns_mean(tmp_path, metadata, sizes, head):
    assert load_model(save_blank(tmp_path / "m.onnx", metadata, output0=sizes)).head.name == head


@pytest.mark.parametrize(
    ("metadata", "outputs"),
    [
        ({}, {"output0": (1, 50, 6)}),
        ({"names": ["person"]}, {"output0": (1, 56, 84)}),
        ({}, {"output0": (1, 39, 84), "output1": (1, 32, 8, 8)}),
        ({}, {"output0": (1, 50, 9)}),
        ({}, {"boxes": (1, 9, 4), "scores": (1, 9)}),
        ({}, {"logits": (1, 9, 4), "pred_masks": (1, 9, 8, 8)}),
    ],
)
def test_an_unknown_head_is_refused_with_its_outputs_and_the_way_out(tmp_path, metadata, outputs):
    with pytest.raises(ModelError, match=r"give --head one of yolo.*wrap it in a function") as refusal:
        load_model(save_blank(tmp_path / "m.onnx", metadata, **outputs))
    for name, sizes in outputs.items():
        assert f"{name} ({'×'.join(map(str, sizes))} float32)" in str(refusal.value)


def test_a_named_head_reads_only_the_boxes_of_a_pose_export(tmp_path):
    output = np.float32([[[10], [12], [4], [8], [0.75], [31], [17], [0.9]]]).repeat(2, axis=2)
    path = tmp_path / "m.onnx"
    metadata = {"task": "pose", "names": ["person"]}
    save_graph(
        path, [make_node("Identity", ["c"], ["y"])], [1, 3, SIDE, SIDE], constants={"c": output}, metadata=metadata
    )
    (found,) = load_model(path, ModelOptions(head="yolo")).candidates(FRAMES[:1], 0.5)
    assert (found.boxes[0].tolist(), found.scores[0], found.columns[0]) == ([8, 8, 12, 16], 0.75, 0)
    with pytest.raises(ModelError, match="--head detr does not fit"):
        load_model(path, ModelOptions(head="detr"))


def test_a_classifier_with_further_outputs_is_no_detector(tmp_path):
    path = save_blank(tmp_path / "m.onnx", {}, logits=(1, 4), tokens=(1, 50, 84), box=(1, 4))
    model = load_model(path)
    assert (model.head, model.scores(FRAMES).shape) == (None, (6, 4))
    with pytest.raises(ModelError, match="gives no boxes"):
        model.candidates(FRAMES, 0)
    with pytest.raises(UsageError, match="are for detectors"):
        load_model(path, ModelOptions(box_units="pixels"))


@pytest.mark.parametrize(
    "names",
    [("det_boxes", "det_scores", "det_classes"), ("bboxes", "confidence", "class_ids"), ("3012", "3007", "3009")],
)
def test_three_outputs_may_have_other_names(tmp_path, names):
    rename = dict(zip(("boxes", "scores", "labels"), names, strict=True))
    assert_detects(load_model(save_detector(tmp_path / "m.onnx", "boxes", rename=rename)))


def test_tensorflows_name_for_boxes_needs_their_order(tmp_path):
    path = save_detector(tmp_path / "m.onnx", "boxes", rename={"boxes": "detection_boxes"})
    with pytest.raises(UsageError, match="--head tensorflow"):
        load_model(path)
    assert_detects(load_model(path, ModelOptions(box_format="xyxy")))


def test_a_released_bundle_of_a_detector_is_still_a_classifier(tmp_path):
    path = save_detector(tmp_path / "m.onnx", "boxes")
    cells = FRAMES.reshape(6, 4, 8, 4, 8, 3).mean(axis=(2, 4)).max(axis=-1).reshape(6, 16) / 255
    for model in (as_released(load_model(path)), load_model(path, ModelOptions(model_output="scores"))):
        assert model.head is None
        np.testing.assert_allclose(model.scores(FRAMES), cells, atol=1e-5)


@pytest.mark.parametrize("mask", [False, True])
def test_detr_is_enlarged_on_the_server_as_its_processor_would(tmp_path, mask):
    path = save_detector(tmp_path / "m.onnx", "detr", free=True, mask=mask)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": {"shortest_edge": 96, "longest_edge": 200}}))
    model = repacked(load_model(path))
    for size, travels, seen in [((32, 64), (32, 64), (96, 192)), ((900, 300), (200, 67), (200, 67))]:
        assert model.spec_for(FrameSpec((*size, 1), "uint8", "image")).shape == (*travels, 3)
        assert model._preprocessor.tensor(np.zeros((1, *travels, 3), np.uint8)).shape == (1, 3, *seen)
    assert_detects(model, given=FRAMES.repeat(3, axis=1).repeat(6, axis=2), scale=[6, 3, 6, 3])
    assert_detects(load_model(path, ModelOptions(shape=(SIDE, SIDE, 3))))
    plain = np.full((1, SIDE, SIDE, 3), (200, 0, 0), np.uint8)
    boxes = model.candidates(plain, FLOOR)[0].boxes
    np.testing.assert_allclose(np.sort(boxes, axis=0), np.sort(detect(plain)[0][0], axis=0), atol=0.01)


def test_detr_follows_the_files_beside_it(tmp_path):
    path, processor = save_detector(tmp_path / "m.onnx", "detr", free=True), tmp_path / "preprocessor_config.json"
    processor.write_text(json.dumps({"do_normalize": False, "size": {"height": 40, "width": 48}}))
    assert load_model(path).options == ModelOptions(shape=(40, 48, 3), dtype="uint8", input_divisor=255)
    assert load_model(path, ModelOptions(input_mean=0.5)).options == ModelOptions(shape=(40, 48, 3), input_mean=0.5)
    for content, message in [
        ('{"size": {"edge": 800}}', "give --shape"),
        ('{"image_std": 0}', "cannot follow"),
        ("{", "cannot read"),
    ]:
        processor.write_text(content)
        with pytest.raises(ModelError, match=message):
            load_model(path)


@pytest.fixture
def host(tmp_path):
    server = InferenceServer()

    def start(head, *, described=True, **keywords):
        session = OnnxSession(save_detector(tmp_path / "m.onnx", head, **keywords).read_bytes(), "m", exact_int8=False)
        server.model = lambda inputs: dict(
            zip(
                session.outputs,
                session.runtime.run(None, {"images": inputs.pop("input-0")} if "input-0" in inputs else inputs),
                strict=True,
            )
        )
        for side, tensors in (("inputs", session.runtime.get_inputs()), ("outputs", session.runtime.get_outputs())):
            server.metadata[side] = [
                {
                    "name": each.name,
                    "datatype": "INT64" if "int" in each.type else "FP32",
                    "shape": [size if isinstance(size, int) else -1 for size in each.shape],
                }
                for each in tensors
                if described
            ]
        return server

    yield start
    server.stop()


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("about", [None, {"extensions": ["binary_tensor_data"]}])
def test_a_remote_model_has_the_same_heads(host, head, about):
    server = host(head, mask=head == "detr")
    server.about = about
    told = {"yolov5": {"head": head}, "detr": {"head": head}, "detr-sigmoid": {"head": head, **IMAGENET}}
    model = repacked(load_model(server.url, ModelOptions(**told.get(head, {}))))
    assert model.head.name == head
    assert_detects(model)


@pytest.mark.parametrize("head", ["yolo", "boxes"])
def test_a_remote_model_with_no_metadata_is_known_by_its_first_answer(host, head):
    model = load_model(host(head, described=False).url, ModelOptions(layout="nchw"))
    packed_unseen = model.pack()
    assert model.head is None
    model.scores(FRAMES)
    assert repacked(model).head.name == head
    assert_detects(repacked(model))
    if head == "boxes":  # as the release packed it
        released = unpack_model(packed_unseen)
        assert (released.scores(FRAMES).shape, released.head) == ((6, 16), None)


def test_a_remote_detr_with_no_metadata_needs_its_scaling(host):
    url = host("detr", described=False).url
    with pytest.raises(ModelError, match="--input-mean") as refusal:
        load_model(url, ModelOptions(layout="nchw", head="detr")).scores(FRAMES)
    *_, mean, _, std = str(refusal.value).split()
    assert_detects(load_model(url, ModelOptions(layout="nchw", head="detr", input_mean=mean, input_std=std)))


FORMS = {
    "tuples": lambda found: found,
    "lists": lambda found: [[part.tolist() for part in each] for each in found],
    "three lists": lambda found: tuple(map(list, zip(*found, strict=True))),
    "three plain lists": lambda found: [[part.tolist() for part in each] for each in zip(*found, strict=True)],
    "torchvision": lambda found: [dict(zip(("boxes", "scores", "labels"), each, strict=True)) for each in found],
    "one dictionary": lambda found: dict(zip(("boxes", "scores", "classes"), zip(*found, strict=True), strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 3, 6])
def test_a_function_may_give_boxes_in_any_usual_form(form, count):
    frames = np.concatenate([np.zeros_like(FRAMES[:count]), FRAMES, np.full_like(FRAMES[:count], 0)])
    frames[-count:, :8, :24, 0] = np.repeat([250, 200, 150], 8)  # three boxes in each of three frames is the hard case
    model = load_model(lambda frames: FORMS[form](sure(frames)), ModelOptions(model_batch=count))
    assert model.head is None
    assert not model.scores(frames[:count]).any()
    assert model.head == Head("boxes", None, 0.5, None, None)
    assert_detects(model, frames)


def test_a_function_may_give_whole_arrays_or_a_named_head():
    assert_detects(load_model(lambda frames: tuple(map(np.array, zip(*detect(frames), strict=True)))))
    rows = load_model(lambda frames: [np.column_stack(each) for each in sure(frames)], ModelOptions(head="end-to-end"))
    assert_detects(rows)
    assert load_model(lambda frames: [[0.1, 0.2, 0.7]] * 3).scores(FRAMES[:3]).shape == (3, 3)


def test_a_functions_head_is_packed_with_it():
    model = load_model(detect)
    model.scores(FRAMES)
    assert repacked(model).head == model.head
    assert_detects(repacked(model))


@pytest.mark.parametrize("kind", ["onnx", "python"])
def test_detectors_as_they_were_first_packed_still_run(kind):
    packed = msgpack.unpackb(FROZEN.read_bytes())[kind]
    assert_detects(unpack_model(packed))
    assert msgpack.unpackb(msgpack.packb(unpack_model(packed).pack())) == packed


def test_units_are_settled_once():
    answers = iter([[[0, 0, 20, 10]], [[0, 0, 1, 1]]])
    model = load_model(lambda frames: [(next(answers), [0.9], [0])])
    assert [model.candidates(FRAMES[:1], 0)[0].boxes.tolist() for _ in "12"] == [[[0, 0, 20, 10]], [[0, 0, 1, 1]]]
    wide = np.zeros((1, 10, 40, 3), np.uint8)
    assert giving([[0, 0, 0.5, 1]], [0.9], [0]).candidates(wide, 0)[0].boxes.tolist() == [[0, 0, 20, 10]]
    assert giving([[0, 0, 1, 1]], [0.9], [0], box_units="pixels").candidates(wide, 0)[0].boxes.tolist() == [
        [0, 0, 1, 1]
    ]


@pytest.mark.parametrize(
    ("box_format", "box"), [("yxyx", [6, 4, 16, 8]), ("xywh", [4, 6, 4, 10]), ("cxcywh", [6, 11, 4, 10])]
)
def test_boxes_may_have_another_format(box_format, box):
    assert giving([box], [0.9], [0], box_format=box_format).candidates(FRAMES, 0)[0].boxes.tolist() == [[4, 6, 8, 16]]


def test_nan_empty_and_padding_boxes_are_dropped():
    good = [4, 4, 9, 9]
    boxes = [[np.nan, 0, 5, 5], [0, 0, np.inf, 5], [5, 5, 5, 9], [9, 9, 4, 4], good, good, good, good]
    model = giving(boxes, [0.9, 0.9, 0.9, 0.9, np.nan, 0.9, 0.5, 1.001], [0, 0, 0, 0, 0, -1, 2, 1])
    found = model.candidates(FRAMES[:1], 0.5)[0]
    assert (found.boxes.tolist(), found.scores.tolist(), found.columns.tolist()) == ([good, good], [1, 0.5], [1, 2])
    assert model.scores(FRAMES[:1]).tolist() == [[1, 0.5] + [0] * 14]


def test_rows_beyond_a_stated_count_are_padding():
    answer = {"num_dets": [[1]], "boxes": [[[4, 4, 9, 9]] * 2], "scores": [[0.8, 0.9]], "labels": [[1, 2]]}
    assert load_model(lambda frames: answer).candidates(FRAMES[:1], 0)[0].columns.tolist() == [1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frames: [([[0, 0, 5, 5]], [87.0], [0])] * 6, r"scores 87, and scores must be in \[0, 1\]"),
        (lambda frames: [([[0, 0, 5, 5]], [1.0], [0.5])] * 6, "not a whole number"),
        (lambda frames: [([[0, 0, 5, 5]], [1.0], ["cat"])] * 6, "classes are not numbers"),
        (lambda frames: [{"boxes": [[0, 0, 5, 5]], "scores": [1.0, 1.0], "labels": [0]}] * 6, "have the shapes"),
        (lambda frames: detect(frames[1:]), "does not answer each of 6 frames"),
        (lambda frames: np.ones((6, 20, 6)), "If it is a detector, give --head"),
    ],
)
def test_a_bad_answer_is_an_error_and_never_a_box(function, message):
    with pytest.raises(ModelError, match=message):
        load_model(function).scores(FRAMES)


def test_a_detector_that_stops_giving_boxes_is_an_error():
    answers = iter([detect(FRAMES), None])
    model = load_model(lambda frames: next(answers))
    model.scores(FRAMES)
    with pytest.raises(ModelError, match="no output 'boxes'"):
        model.scores(FRAMES)
