"""Small ONNX graphs and random frames for the models' tests."""

import msgpack
import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgepacb_server.models import unpack_model


def save_graph(
    path, nodes, dims, dtype="float32", *, constants=None, outputs=("y",), inputs=("x",), metadata=None, **saving
):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, kind, dims) for name in inputs],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    onnx.save(model, path, **saving)
    return path


def save_echo(path, dims, dtype="float32", *, batched=True):
    """A model whose scores are its input, so that a test sees just what it was fed."""
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["y"], axis=int(batched)),
    ]
    return save_graph(path, nodes, dims, dtype)


def random_frames(count, shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, 256, (count, *shape)).astype(dtype)


def repacked(model):
    """The model as a server gets it from a bundle."""
    return unpack_model(msgpack.unpackb(msgpack.packb(model.pack())))


def as_released(model):
    """The model as version 1 of the bundle packs it, given no options."""
    return unpack_model({key: value for key, value in model.pack().items() if key != "traits"} | {"options": {}})


def first_pixel(frames):
    """The frozen sample refers to this function by name."""
    return frames[:, 0, 0]
