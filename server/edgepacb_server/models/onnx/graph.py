"""Facts that an ONNX model's graph gives about it, and the one change that is made to a graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edgepacb.result import Label

_RESHAPES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "ZipMap")
_KEEP_RANGE = (*_RESHAPES, "Unsqueeze", "Transpose", "Gather", "Slice", "Resize", "Pad")
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_LOW_SCORE = 0.05
_MANY_LEVELS = 32  # no mean or spread of samples in [0, 1] comes near this, and those of 8-bit pixels exceed it


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every node, also inside branches and loops."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def maker(graph: onnx.GraphProto, tensor: str) -> onnx.NodeProto:
    """The last node to change a tensor's values, or an empty one. It proves what they are; a name proves nothing."""
    steps: list[onnx.NodeProto] = list(graph.node)
    for node in reversed(steps):
        if tensor in node.output:
            if node.op_type not in _RESHAPES:
                return node
            tensor = node.input[0]
    return onnx.NodeProto()


def class_values(graph: onnx.GraphProto) -> tuple[Label, ...] | None:
    """The class values of a classical model, from the last node that turns columns into them."""
    for node in reversed(graph.node):
        values: list[Any] = []
        if node.op_type == "ArrayFeatureExtractor" and maker(graph, node.input[1]).op_type == "ArgMax":
            table = _constant(graph, node.input[0])
            values = [] if table is None else table.ravel().tolist()
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                values = values or helper.get_attribute_value(attribute)
        if values:
            return tuple(value.decode() if isinstance(value, bytes) else value for value in values)
    return None


def scales_its_input(graph: onnx.GraphProto, tensor: str) -> bool:
    """Whether the graph's first steps divide by, or subtract, a number that makes sense only for raw pixels."""
    zero: Any = 0.0  # what those steps make of the samples 0 and 1
    one: Any = 1.0
    while len(users := [node for node in graph.node if tensor in node.input and node.op_type != "Shape"]) == 1:
        (node,) = users
        if operation := _ARITHMETIC.get(node.op_type):
            first = node.input[0] == tensor
            constant = _constant(graph, node.input[int(first)])
            if constant is None or not (first or node.op_type in ("Add", "Mul")):
                break
            if constant.size not in (1, np.size(zero)) and np.size(zero) != 1:
                break
            with np.errstate(all="ignore"):
                zero, one = operation(zero, constant.ravel().astype(float)), operation(one, constant.ravel())
        elif node.op_type not in _KEEP_RANGE or node.input[0] != tensor:
            break
        tensor = node.output[0]
    gain = np.abs(one - zero)
    return bool(np.all(gain * _MANY_LEVELS < 1) or np.all(np.abs(zero) > gain * _MANY_LEVELS))


def lower_thresholds(graph: onnx.GraphProto) -> float:
    """Let a graph that suppresses boxes also give those under its threshold, and return that threshold, or 0.

    The band needs those boxes. They change no other, since a box is only ever suppressed by a better one.
    """
    masks = {maker(graph, node.input[0]).output[0] for node in graph.node if _selects(graph, node)}
    highest = 0.0
    for node in graph.node:
        place = 4 if node.op_type == "NonMaxSuppression" else 1 if node.output[0] in masks else len(node.input)
        value = _constant(graph, node.input[place]) if place < len(node.input) else None
        if value is not None and value.size == 1 and _LOW_SCORE < round(float(value.item()), 3) < 1:
            highest = max(highest, round(float(value.item()), 3))
            node.input[place] = f"{node.output[0]} threshold"  # other nodes may share the old constant
            graph.initializer.append(numpy_helper.from_array(np.full_like(value, _LOW_SCORE), node.input[place]))
    return highest


def _selects(graph: onnx.GraphProto, node: onnx.NodeProto) -> bool:
    """Whether it finds the places where something exceeds a threshold."""
    return node.op_type == "NonZero" and maker(graph, node.input[0]).op_type in ("Greater", "GreaterOrEqual")


def _constant(graph: onnx.GraphProto, name: str) -> NDArray[Any] | None:
    for tensor in graph.initializer:
        if tensor.name == name:
            return numpy_helper.to_array(tensor)
    for node in graph.node:
        if name in node.output and node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)
        if name in node.output and node.op_type in (*_RESHAPES, "Unsqueeze"):
            return _constant(graph, node.input[0])
    return None
