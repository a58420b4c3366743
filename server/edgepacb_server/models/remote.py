"""Models on a server that speaks the Open Inference Protocol (v2) over HTTP: Triton, KServe, MLServer."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import Adapter, choose_output
from edgepacb_server.models.http_client import HttpClient
from edgepacb_server.models.layouts import Dims
from edgepacb_server.models.options import INPUT_TYPES, ModelOptions
from edgepacb_server.models.preprocessing import Preprocessor

_DEFAULT_TIMEOUT = 30.0
_DATATYPES = {name: name.replace("float", "fp").upper() for name in INPUT_TYPES}
_TYPES = {datatype: name for name, datatype in _DATATYPES.items()}


class Signature(NamedTuple):
    """A remote model's input and output, as published at calibration. Frames are prepared by it from then on."""

    input_name: str
    input_type: str
    dims: Dims | None
    output_name: str | None  # None leaves the choice to the server


class RemoteModel(Adapter):
    """A model behind a URL. A bundle holds the URL and the signature."""

    def __init__(self, client: HttpClient, signature: Signature, options: ModelOptions) -> None:
        super().__init__(client.url, options)
        self._client = client
        self._signature = signature
        self._preprocessor = Preprocessor(signature.dims, signature.input_type, options, unit_range=True)

    @classmethod
    def connect(cls, url: str, options: ModelOptions) -> Self:
        client = HttpClient(url, options.model_timeout or _DEFAULT_TIMEOUT)
        metadata = client.call()
        try:
            signature = _read_signature(client.url, metadata, options)
        except (AttributeError, LookupError, TypeError):
            raise ModelError(
                f"{client.url} did not describe a model; give a URL that ends in /v2/models/NAME"
            ) from None
        return cls(client, signature, options)

    def pack(self) -> dict[str, Any]:
        input_name, input_type, dims, output_name = self._signature
        signature = [input_name, input_type, list(dims or ()), output_name]
        return {"type": "remote", "url": self.name, "signature": signature, "options": self.options.pack()}

    @classmethod
    def unpack(cls, url: str, signature: list[Any], options: ModelOptions) -> Self:
        input_name, input_type, dims, output_name = signature
        client = HttpClient(url, options.model_timeout or _DEFAULT_TIMEOUT)
        return cls(client, Signature(input_name, input_type, tuple(dims) or None, output_name), options)

    def _run(self, tensor: NDArray[Any]) -> object:
        input_name, input_type, dims, output_name = self._signature
        data = tensor.ravel().tolist()
        request: dict[str, Any] = {
            "inputs": [{"name": input_name, "shape": tensor.shape, "datatype": _DATATYPES[input_type], "data": data}]
        }
        if output_name:
            request["outputs"] = [{"name": output_name}]
        try:
            answer = self._client.call("/infer", request)
        except ModelError as error:
            if dims or self.options.layout or self._columns:
                raise
            raise ModelError(
                f"{error}. It publishes no input shape, and was sent {tensor.shape}; --layout changes that"
            ) from None
        try:
            outputs = {output["name"]: output for output in answer["outputs"]}
            output = outputs[choose_output(self.name, _real_outputs(answer), output_name)]
            # JSON has no NaN, so servers write null; as a float it is NaN again. Whole floats may come without a point.
            return np.array(output["data"], float if _is_real(output) else None).reshape(output["shape"])
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ModelError(f"{self.name} gave a malformed answer; check that server's log") from None


def _read_signature(url: str, metadata: Any, options: ModelOptions) -> Signature:
    """Some servers publish no inputs or outputs unless they are configured to; the options then stand in."""
    if "platform" not in metadata and "inputs" not in metadata:
        raise LookupError
    outputs = _real_outputs(metadata)
    output_name = choose_output(url, outputs, options.model_output) if outputs else options.model_output
    inputs = metadata.get("inputs")
    if not inputs:
        return Signature("input-0", options.input_type or "float32", None, output_name)
    if len(inputs) != 1 or inputs[0]["datatype"] not in _TYPES:
        found = ", ".join(f"{each['name']}: {each['datatype']}" for each in inputs)
        raise ModelError(f"{url} must have one input, of numbers, and has {found}; serve it with the frame alone")
    dims = tuple(size if size > 0 else None for size in inputs[0]["shape"])
    return Signature(inputs[0]["name"], options.input_type or _TYPES[inputs[0]["datatype"]], dims or None, output_name)


def _real_outputs(message: Any) -> dict[str, bool]:
    return {output["name"]: _is_real(output) for output in message.get("outputs") or ()}


def _is_real(output: Any) -> bool:
    return bool(output["datatype"].startswith(("FP", "BF")))
