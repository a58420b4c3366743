"""Facts that an ONNX model's graph and metadata give about it."""

import ast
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
_MANY_LEVELS = 32  # no mean or spread of samples in [0, 1] comes near this, and those of 8-bit pixels exceed it


def operators(graph: onnx.GraphProto) -> Iterator[str]:
    """Every node's operator, also inside branches and loops."""
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from operators(attribute.g)


def maker(graph: onnx.GraphProto, tensor: str) -> onnx.NodeProto:
    """The last node to change a tensor's values, or an empty one. It proves what they are; a name proves nothing."""
    nodes: list[onnx.NodeProto] = list(graph.node)
    for node in reversed(nodes):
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


def metadata(model: onnx.ModelProto) -> dict[str, Any]:
    """The model's metadata. Ultralytics writes Python literals there, and other text stays text."""
    return {entry.key: _literal(entry.value) for entry in model.metadata_props}


def listed_names(names: object) -> tuple[str, ...] | None:
    """Class names from a list, or from a mapping of column numbers. None if `names` is neither."""
    if isinstance(names, dict):
        numbered = {str(column): name for column, name in names.items()}
        names = [numbered.get(str(column)) for column in range(len(numbered))]
    return tuple(map(str, names)) if isinstance(names, list | tuple) and names and None not in names else None


def image_size(imgsz: object) -> tuple[int, int] | None:
    """Height and width, from Ultralytics' metadata."""
    match [imgsz, imgsz] if isinstance(imgsz, int) else imgsz:
        case [int(height), int(width)] if min(height, width) > 0:
            return height, width
    return None


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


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
