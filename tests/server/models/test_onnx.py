import hashlib
import shutil

import numpy as np
import pytest
from onnx.helper import make_node
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.models import ModelOptions, load_model
from tests.server.models.graphs import random_frames, repacked, save_echo, save_graph

FRAMES = random_frames(60, (6,))
WEIGHTS = np.random.default_rng(1).normal(size=(6, 3)).astype(np.float32)
LOGITS = FRAMES / 255 @ WEIGHTS


def save_linear(path, last="Identity", weights=WEIGHTS, **keywords):
    nodes = [make_node("MatMul", ["x", "w"], ["sums"]), make_node(last, ["sums"], ["y"])]
    return save_graph(path, nodes, ["n", 6], constants={"w": weights}, **keywords)


@pytest.mark.parametrize(
    ("last", "output"), [("Identity", None), ("Softmax", "probabilities"), ("LogSoftmax", "logits")]
)
def test_the_kind_of_output_is_told_only_when_the_graph_proves_it(tmp_path, last, output):
    model = load_model(save_linear(tmp_path / "m.onnx", last))
    assert (model.output, model.classes) == (output, None)
    np.testing.assert_array_equal(model.scores(FRAMES).argmax(axis=1), LOGITS.argmax(axis=1))


@pytest.mark.parametrize("weights", [WEIGHTS[:, :1], WEIGHTS[:, 0]])
@pytest.mark.parametrize("count", [1, 60])
def test_one_sigmoid_output_is_one_column(tmp_path, weights, count):
    model = load_model(save_linear(tmp_path / "m.onnx", "Sigmoid", weights))
    assert model.output == "probabilities"
    np.testing.assert_allclose(model.scores(FRAMES[:count]), 1 / (1 + np.exp(-LOGITS[:count, :1])), atol=1e-6)


def test_pooled_outputs_lose_their_empty_axes_but_maps_are_refused(tmp_path):
    frames = random_frames(4, (8, 8, 3))
    pooled = save_graph(tmp_path / "a.onnx", [make_node("GlobalMaxPool", ["x"], ["y"])], ["n", 3, 8, 8])
    np.testing.assert_allclose(load_model(pooled).scores(frames), frames.max(axis=(1, 2)) / 255, atol=1e-6)
    segmenter = save_graph(tmp_path / "b.onnx", [make_node("Relu", ["x"], ["y"])], ["n", 3, 8, 8])
    with pytest.raises(ModelError, match="one row of scores a frame"):
        load_model(segmenter).scores(frames)


def test_a_model_of_single_rows_does_not_pass_for_one_of_windows(tmp_path):
    with pytest.raises(ModelError, match="one row of scores a frame"):
        load_model(save_linear(tmp_path / "m.onnx")).scores(random_frames(2, (32, 6)))


def test_one_of_several_outputs_is_picked_by_name(tmp_path):
    path = save_linear(tmp_path / "m.onnx", "Neg", outputs=("sums", "y"))
    with pytest.raises(ModelError, match=r"sums, y; name the one .* --model-output"):
        load_model(path)
    with pytest.raises(ModelError, match="no output 'z'"):
        load_model(path, ModelOptions(model_output="z"))
    np.testing.assert_allclose(
        repacked(load_model(path, ModelOptions(model_output="y"))).scores(FRAMES), -LOGITS, 0, 1e-5
    )


def test_a_batch_that_is_declared_free_but_is_not_can_be_set(tmp_path):
    path = save_echo(tmp_path / "m.onnx", ["n", 6], batched=False)
    with pytest.raises(ModelError, match="--model-batch 1"):
        load_model(path).scores(FRAMES)
    np.testing.assert_allclose(load_model(path, ModelOptions(model_batch=1)).scores(FRAMES), FRAMES / 255, atol=1e-6)


def test_a_dynamically_quantised_model_scores_each_frame_by_itself(tmp_path):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["levels", "scale", "zero"]),
        make_node("DequantizeLinear", ["levels", "scale", "zero"], ["y"]),
    ]
    model = load_model(save_graph(tmp_path / "m.onnx", nodes, ["n", 6]))
    frames = np.array([[0.01] * 6, [100.0] * 6], np.float32)
    np.testing.assert_allclose(model.scores(frames), frames, rtol=1e-5)


def test_external_weights_are_taken_into_the_bundle(tmp_path):
    folder = tmp_path / "export"
    folder.mkdir()
    path = save_linear(folder / "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    model = load_model(path)
    alone = shutil.copy(path, tmp_path)
    shutil.rmtree(folder)
    np.testing.assert_allclose(repacked(model).scores(FRAMES), LOGITS, atol=1e-5)
    with pytest.raises(ModelError, match=r"m\.onnx\.data.*put those files beside it"):
        load_model(alone)


def test_the_digest_is_that_of_the_file(tmp_path):
    path = save_linear(tmp_path / "model.ONNX")
    assert repacked(load_model(str(path))).digest == hashlib.sha256(path.read_bytes()).hexdigest()


def test_unusable_files_and_scores_are_errors(tmp_path):
    whole = save_linear(tmp_path / "m.onnx").read_bytes()
    (tmp_path / "cut.onnx").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ModelError, match=r"cut\.onnx"):
        load_model(tmp_path / "cut.onnx")
    with pytest.raises(ModelError, match="onnxruntime cannot load"):
        load_model(save_linear(tmp_path / "m.onnx", "NoSuchOperator"))
    with pytest.raises(ModelError, match="must have one input"):
        load_model(save_graph(tmp_path / "m.onnx", [make_node("Add", ["a", "b"], ["y"])], [1, 6], inputs="ab"))
    with pytest.raises(ModelError, match="NaN"):
        load_model(save_linear(tmp_path / "m.onnx", "Sqrt")).scores(FRAMES)


@pytest.mark.filterwarnings("ignore")  # skl2onnx reads attributes that scikit-learn has deprecated
@pytest.mark.parametrize("classes", [(7, 3, 5), ("ok", "fire")])
@pytest.mark.parametrize(
    ("estimator", "export"),
    [
        (LogisticRegression(), None),
        (RandomForestClassifier(3, random_state=0), None),
        (RandomForestClassifier(3, random_state=0), {"zipmap": False}),
        (GaussianNB(), {"zipmap": False}),
        (KNeighborsClassifier(1), {"zipmap": False}),
        (LinearSVC(), None),
        (SVC(kernel="linear"), None),
    ],
)
def test_an_exported_estimator_keeps_its_classes_and_labels(tmp_path, estimator, export, classes):
    rows = FRAMES.astype(np.float32)
    estimator.fit(rows, np.array(classes)[rows[:, : len(classes)].argmax(axis=1)])
    path = tmp_path / "m.onnx"
    path.write_bytes(to_onnx(estimator, rows[:1], options=export).SerializeToString())
    model = repacked(load_model(path, ModelOptions(input_divisor=1)))
    assert model.classes == tuple(sorted(classes))
    scores = model.scores(FRAMES)
    columns = scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)
    np.testing.assert_array_equal(np.array(model.classes)[columns], estimator.predict(rows))


@pytest.mark.filterwarnings("ignore")
def test_scores_of_three_pairs_do_not_pass_for_those_of_three_classes(tmp_path):
    estimator = SVC(decision_function_shape="ovo").fit(FRAMES, np.arange(60) % 3)
    path = tmp_path / "m.onnx"
    path.write_bytes(to_onnx(estimator, FRAMES[:1].astype(np.float32)).SerializeToString())
    with pytest.raises(ModelError, match="scores pairs of classes"):
        load_model(path)


def test_an_exported_estimator_is_asked_what_pixels_it_was_fitted_on(tmp_path):
    path = tmp_path / "m.onnx"
    estimator = LogisticRegression().fit(FRAMES, FRAMES[:, 0] // 128)
    path.write_bytes(to_onnx(estimator, FRAMES[:1].astype(np.float32)).SerializeToString())
    load_model(path).spec_for(FrameSpec((6,), "int16", "window"))
    with pytest.raises(UsageError, match="--input-divisor 1 if they were raw"):
        load_model(path).spec_for(FrameSpec((2, 3), "uint8", "image"))
