"""What is read from an ONNX model's graph and metadata, and how onnxruntime is set up for it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

from edgepacb.frames import FrameSpec
from edgepacb_server.models import ModelOptions, load_model
from tests.server.models.graphs import as_released, random_frames, repacked, save_echo, save_graph

FRAMES = random_frames(5, (8, 6, 3))
SPEC = FrameSpec.of(FRAMES[0])
POOL = [make_node("GlobalAveragePool", ["x"], ["y"])]
OPERATIONS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def save_steps(path, steps):
    """A model that applies each (operator, constant) to its input, after a step that changes no value."""
    nodes = [make_node("Identity", ["x"], ["t0"])]
    for number, (operator, value) in enumerate(steps):
        constant = numpy_helper.from_array(np.float32(value))
        nodes.append(make_node("Constant", [], [f"c{number}"], value=constant))
        nodes.append(make_node(operator, [f"t{number}", f"c{number}"], [f"t{number + 1}"]))
    return save_graph(path, [*nodes, make_node("Flatten", [f"t{len(steps)}"], ["y"])], ["n", 8, 6, 3])


def after(steps, samples):
    for operator, value in steps:
        samples = OPERATIONS[operator](samples, np.array(value, float))
    return samples.reshape(len(samples), -1)


@pytest.mark.parametrize(
    ("steps", "divisor"),
    [
        ([("Mul", 1 / 255)], 1),
        ([("Div", 127.5), ("Sub", 1)], 1),
        ([("Sub", [123.7, 116.3, 103.5]), ("Div", [58.4, 57.1, 57.4])], 1),
        ([("Add", [-104, -117, -123])], 1),
        ([("Div", 255), ("Sub", [0.485, 0.456, 0.406]), ("Div", [0.229, 0.224, 0.225])], 1),
        ([], 255),
        ([("Sub", [0.485, 0.456, 0.406]), ("Div", [0.229, 0.224, 0.225])], 255),
        ([("Mul", 255), ("Sub", [104, 117, 123])], 255),
        ([("Mul", 255), ("Div", 127.5), ("Sub", 1)], 255),
    ],
)
def test_a_graph_that_scales_its_own_input_gets_raw_pixels(tmp_path, caplog, steps, divisor):
    caplog.set_level("INFO")
    model = load_model(save_steps(tmp_path / "m.onnx", steps))
    assert model.spec_for(SPEC) == SPEC
    assert ("--input-divisor 1" in caplog.text) == (divisor == 1)
    np.testing.assert_allclose(repacked(model).scores(FRAMES), after(steps, FRAMES / divisor), atol=1e-4)
    np.testing.assert_allclose(as_released(model).scores(FRAMES), after(steps, FRAMES / 255), atol=1e-4)


def test_the_users_scaling_stands(tmp_path, caplog):
    path = save_steps(tmp_path / "m.onnx", [("Div", 255)])
    for options, warned in ((ModelOptions(input_divisor=510), False), (ModelOptions(input_std=2), True)):
        model = load_model(path, options)
        model.spec_for(SPEC)
        np.testing.assert_allclose(model.scores(FRAMES), after([("Div", 255)], FRAMES / 510), rtol=1e-5)
        assert ("the options scale it too" in caplog.text) == warned


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({2: "it's blue", 0: "red", 1: "grün"}, ("red", "grün", "it's blue")),
        ('{"0": "r", "1": "g", "2": "b"}', ("r", "g", "b")),
        (["r", "g", "b"], ("r", "g", "b")),
        (["too", "few"], None),
        ({0: "a", 1: "gap", 3: "follows"}, None),
        ("not a list (", None),
    ],
)
def test_class_names_come_from_the_metadata(tmp_path, names, expected):
    model = repacked(load_model(save_graph(tmp_path / "m.onnx", POOL, ["n", 3, 4, 6], metadata={"names": names})))
    assert (model.class_names, model.classes) == (expected, None)


@pytest.mark.parametrize(
    ("dims", "imgsz", "shape"),
    [(["h", "w"], [16, 8], (16, 8, 3)), (["h", "w"], 8, (8, 8, 3)), ([12, "w"], [16, 8], (12, 8, 3))],
)
def test_free_sizes_come_from_the_metadata(tmp_path, dims, imgsz, shape):
    path = save_graph(tmp_path / "m.onnx", POOL, ["n", 3, *dims], metadata={"imgsz": imgsz})
    assert load_model(path).spec_for(SPEC).shape == load_model(path).spec_for(None).shape == shape
    assert load_model(path, ModelOptions(shape=(12, 20, 3))).spec_for(SPEC).shape == (12, 20, 3)
    assert as_released(load_model(path)).scores(random_frames(2, (12, 20, 3))).shape == (2, 3)


def test_int8_products_are_exact_on_any_processor(tmp_path):
    weights = np.random.default_rng(0).choice(np.int8([-127, 127]), (64, 4))
    nodes = [
        make_node("QuantizeLinear", ["x", "step", "zero"], ["levels"]),
        make_node("MatMulInteger", ["levels", "w"], ["sums"]),
        make_node("Cast", ["sums"], ["y"], to=1),
    ]
    constants = {"step": np.float32(1 / 255), "zero": np.uint8(0), "w": weights}
    model = load_model(save_graph(tmp_path / "m.onnx", nodes, ["n", 64], constants=constants))
    frames = random_frames(5, (64,))
    np.testing.assert_array_equal(repacked(model).scores(frames), frames.astype(int) @ weights)

    # A processor with VNNI is exact either way, so the session itself is asked.
    def setting(model):
        return model._session.runtime.get_session_options().get_session_config_entry("session.x64quantprecision")

    assert setting(repacked(model)) == "1"
    with pytest.raises(RuntimeError, match="does not have configuration"):
        setting(as_released(model))


def test_int8_weights_that_two_layers_share_still_load(tmp_path):
    def layer(source, result):
        return [
            make_node("QuantizeLinear", [source, "step", "zero"], [f"{source} levels"]),
            make_node("DequantizeLinear", [f"{source} levels", "step", "zero"], [f"{source} rounded"]),
            make_node("DequantizeLinear", ["w", "steps", "zeros"], [f"{source} weights"], axis=1),
            make_node("MatMul", [f"{source} rounded", f"{source} weights"], [result]),
        ]

    constants = {"step": np.float32(1 / 255), "zero": np.uint8(0), "w": np.eye(4, dtype=np.int8) * 100}
    constants |= {"steps": np.full(4, 0.01, np.float32), "zeros": np.zeros(4, np.int8)}
    path = save_graph(tmp_path / "m.onnx", layer("x", "a") + layer("a", "y"), ["n", 4], constants=constants)
    frames = random_frames(5, (4,))
    np.testing.assert_allclose(repacked(load_model(path)).scores(frames), frames / 255, atol=1e-5)


def test_telemetry_is_off_before_onnxruntime_starts_unless_the_user_chose(tmp_path):
    script = """if True:
        import os, sys
        from edgepacb_server.models import load_model
        def on_import(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime":
                print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
                os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # whatever it was, this test sends nothing
        sys.addaudithook(on_import)
        load_model(sys.argv[1])
        os.environ["ORT_DISABLE_TELEMETRY"] = "the user's"
        load_model(sys.argv[1])
        print(os.environ["ORT_DISABLE_TELEMETRY"])
    """
    unset = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", script, save_echo(tmp_path / "m.onnx", ["n", 4])]
    assert subprocess.check_output(command, env=unset, text=True).splitlines() == ["1", "the user's"]
