"""The bodies of the Open Inference Protocol's requests and answers, in JSON or with its binary tensor extension."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepacb_server.models.options import INPUT_TYPES

_DATATYPES = {name: name.replace("float", "fp").upper() for name in (*INPUT_TYPES, "uint32", "uint64", "bool")}
TYPES = {datatype: name for name, datatype in _DATATYPES.items()} | {"BF16": "bfloat16"}

_JSON_LENGTH = "Inference-Header-Content-Length"  # a binary body is this many bytes of JSON, and then the tensors


def write_request(
    inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str], *, binary: bool
) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a request. Naming no outputs leaves the choice to the server."""
    request: dict[str, Any] = {"inputs": []}
    for name, tensor in inputs.items():
        data = {"parameters": {"binary_data_size": tensor.nbytes}} if binary else {"data": tensor.ravel().tolist()}
        request["inputs"].append(
            {"name": name, "shape": tensor.shape, "datatype": _DATATYPES[tensor.dtype.name]} | data
        )
    if outputs:
        wish = {"parameters": {"binary_data": True}} if binary else {}
        request["outputs"] = [{"name": name, **wish} for name in outputs]
    elif binary:
        request["parameters"] = {"binary_data_output": True}
    text = json.dumps(request, separators=(",", ":")).encode()
    if not binary:
        return text, {"Content-Type": "application/json"}
    tensors = (tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).tobytes() for tensor in inputs.values())
    return b"".join([text, *tensors]), {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(text))}


def read_answer(body: bytes, headers: Mapping[str, str]) -> dict[str, NDArray[Any]]:
    """Each output by its name. A malformed answer raises one of Python's own errors."""
    start = int(headers.get(_JSON_LENGTH) or len(body))
    arrays = {}
    for output in json.loads(body[:start])["outputs"]:
        size = (output.get("parameters") or {}).get("binary_data_size")
        if size is None:
            # JSON has no NaN, so servers write null; as a float it is NaN again. Whole floats may come without a point.
            array = np.array(output["data"], float if output["datatype"].startswith(("FP", "BF")) else None)
        else:
            array, start = _from_bytes(body[start : start + size], output), start + size
        arrays[output["name"]] = array.reshape(output["shape"])
    return arrays


def _from_bytes(content: bytes, output: Mapping[str, Any]) -> NDArray[Any]:
    if output["datatype"] == "BYTES":  # texts, each behind its length
        stream, texts = io.BytesIO(content), []
        while length := stream.read(4):
            texts.append(stream.read(int.from_bytes(length, "little")).decode(errors="replace"))
        return np.array(texts, object)
    if output["datatype"] == "BF16":  # the upper half of a float32
        return (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(content, np.dtype(TYPES[output["datatype"]]).newbyteorder("<"))
