"""One tiny detector, with each kind of head.

It cuts a 32×32 RGB frame into 16 cells. A cell's class is its brightest channel, its score is that channel's mean in
[0, 1], and its box is centred on it and grows with the score. `detect` is the same detector as a Python function.
"""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
SIDE, CELL, GRID = 32, 8, 4
NAMES = ("red", "green", "blue")
HEADS = ("yolo", "yolov5", "end-to-end", "boxes", "detr", "detr-sigmoid")
CENTRES = (np.stack(np.divmod(np.arange(GRID**2), GRID)[::-1], axis=1) + 0.5) * CELL
ASPECT = np.array([1.0, 1.25])  # so that a swap of x and y shows
MEAN, STD = np.reshape([0.485, 0.456, 0.406], (3, 1, 1)), np.reshape([0.229, 0.224, 0.225], (3, 1, 1))


def scenes(count, seed=0):
    """Dark, noisy frames, each with up to three cells lit in one colour, some of them only dimly."""
    random = np.random.default_rng(seed)
    cells = np.zeros((count, GRID**2, 3))
    for frame in cells:
        lit = random.choice(GRID**2, random.integers(4), replace=False)
        frame[lit, random.integers(3, size=len(lit))] = random.uniform(60, 220, len(lit))
    frames = cells.reshape(count, GRID, GRID, 3).repeat(CELL, axis=1).repeat(CELL, axis=2)
    return (frames + random.normal(20, 6, frames.shape)).clip(0, 255).astype(np.uint8)


def detect(frames, spread=1.0):
    """Each frame's boxes, scores and classes, best first."""
    means = frames.reshape(-1, GRID, CELL, GRID, CELL, 3).mean(axis=(2, 4)).reshape(-1, GRID**2, 3) / 255
    found = []
    for cells in means:
        scores = cells.max(axis=1)
        half = spread * CELL * (0.5 + scores[:, None]) * ASPECT / 2
        order = np.argsort(-scores, kind="stable")
        found.append((np.hstack([CENTRES - half, CENTRES + half])[order], scores[order], cells.argmax(axis=1)[order]))
    return found


def save_detector(path, head="yolo", *, spread=1.0, shares=False, free=False, mask=False, metadata=None, rename=None):
    """An ONNX file as `head`'s family exports it; for DETR, with a config.json beside it.

    With a `spread` of 3 or so, the boxes of neighbouring cells overlap enough to be suppressed. `free` leaves the
    input's sizes free. `metadata` replaces the family's, and `rename` maps outputs to other names.
    """
    graph, detr = _Graph(), head.startswith("detr")
    inputs = [helper.make_tensor_value_info("images", FLOAT, ["n", 3, SIDE, SIDE])]
    image = "images"
    if free:
        inputs = [helper.make_tensor_value_info("images", FLOAT, ["n", "c" if detr else 3, "h", "w"])]
        sizes = graph("Concat", graph("Shape", image, end=1), [3, SIDE, SIDE], axis=0)
        image = graph("Resize", image, "", "", sizes)
    if detr:
        image = graph("Add", graph("Mul", image, STD), MEAN)
    if mask:
        inputs.append(helper.make_tensor_value_info("pixel_mask", INT64, ["n", "h", "w"]))
        image = graph("Mul", image, graph("Cast", graph("ReduceMin", "pixel_mask", keepdims=0), to=FLOAT))
    pooled = graph("AveragePool", image, kernel_shape=[CELL, CELL], strides=[CELL, CELL])
    means = graph("Transpose", graph("Reshape", pooled, [0, 3, GRID**2]), perm=[0, 2, 1])
    outputs = _outputs(graph, head, means, spread, SIDE if shares or detr else 1)

    declared = []
    for name, (tensor, dims) in outputs.items():
        called = (rename or {}).get(name, name)
        graph.nodes.append(helper.make_node("Identity", [tensor], [called]))
        declared.append(helper.make_tensor_value_info(called, INT64 if name == "labels" else FLOAT, ["n", *dims]))
    whole = helper.make_graph(graph.nodes, "detector", inputs, declared, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    names = dict(enumerate(NAMES))
    if metadata is None:
        usual = {"task": "detect", "names": names, "imgsz": [SIDE, SIDE], "end2end": head == "end-to-end"}
        metadata = {"yolo": usual, "end-to-end": usual, "yolov5": {"stride": 8, "names": names}}.get(head, {})
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    if detr:
        path.with_name("config.json").write_text(json.dumps({"id2label": names}))
        path.with_name("preprocessor_config.json").write_text(json.dumps({"do_normalize": True}))
    return path


def _outputs(graph, head, means, spread, unit):
    """Each output's tensor and sizes, by its name."""
    best = graph("ReduceMax", means, axes=[2])
    column = graph("ArgMax", means, axis=2)
    centres = graph("Add", graph("Mul", best, 0.0), CENTRES / unit)
    sizes = graph("Mul", graph("Add", best, 0.5), spread * CELL * ASPECT / unit)
    centred, half = graph("Concat", centres, sizes, axis=2), graph("Mul", sizes, 0.5)
    corners = graph("Concat", graph("Sub", centres, half), graph("Add", centres, half), axis=2)
    chosen = graph("Mul", best, graph("Cast", graph("Equal", column, [0, 1, 2]), to=FLOAT))  # 0 for the other classes
    cells = GRID**2
    if head == "yolo":
        return {"output0": (graph("Transpose", graph("Concat", centred, means, axis=2), perm=[0, 2, 1]), [7, cells])}
    if head == "yolov5":
        root = graph("Sqrt", best)
        return {"output0": (graph("Concat", centred, root, graph("Sqrt", means), axis=2), [cells, 8])}
    if head == "end-to-end":
        return {"output0": (graph("Concat", corners, best, graph("Cast", column, to=FLOAT), axis=2), [cells, 6])}
    if head == "boxes":
        scores, labels = graph("Squeeze", best, [2]), graph("Squeeze", column, [2])
        return {"boxes": (corners, [cells, 4]), "scores": (scores, [cells]), "labels": (labels, [cells])}

    def log(tensor):
        return graph("Log", graph("Max", tensor, 1e-9))

    if head == "detr":
        logits = (log(graph("Concat", chosen, graph("Sub", 1.0, best), axis=2)), [cells, 4])
    else:
        logits = (graph("Sub", log(chosen), log(graph("Sub", 1.0, chosen))), [cells, 3])
    return {"logits": logits, "pred_boxes": (centred, [cells, 4])}


class _Graph:
    """Calling it adds a node and gives its output's name. An input that is no name becomes a constant."""

    def __init__(self):
        self.nodes, self.constants = [], []

    def __call__(self, operator, *inputs, **attributes):
        names = [each if isinstance(each, str) else self._constant(np.array(each)) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value):
        value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name
