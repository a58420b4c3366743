"""Models on a server that speaks the Open Inference Protocol (v2) over HTTP: Triton, KServe, MLServer."""

import re
from functools import cached_property
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from edgepacb.frames import Frame
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import Adapter, choose_output
from edgepacb_server.models.http_client import HttpClient
from edgepacb_server.models.layouts import Dims
from edgepacb_server.models.options import INPUT_TYPES, ModelOptions, Traits
from edgepacb_server.models.preprocessing import Preprocessor
from edgepacb_server.models.tensors import TYPES, is_real, read_answer, write_request

_DEFAULT_TIMEOUT = 30.0
_KSERVE_WITH_BINARY = (0, 14)  # it does not list the extension


class Signature(NamedTuple):
    """A remote model's input and output, as published at calibration. Frames are prepared by it from then on."""

    input_name: str
    input_type: str
    dims: Dims | None
    output_name: str | None  # None leaves the choice to the server


class ServerFeatures(NamedTuple):
    """What a model's server offers beyond the plain protocol."""

    binary: bool = False
    max_batch: int = 0  # 0 where it states no limit


class RemoteModel(Adapter):
    """A model behind a URL. A bundle holds the URL and the signature."""

    def __init__(self, client: HttpClient, signature: Signature, options: ModelOptions, traits: Traits) -> None:
        super().__init__(client.url, options, traits)
        self._client = client
        self._signature = signature
        self._preprocessor = Preprocessor(signature.dims, signature.input_type, options, unit_range=True)

    @classmethod
    def connect(cls, url: str, options: ModelOptions) -> Self:
        client = HttpClient(url, options.model_timeout or _DEFAULT_TIMEOUT)
        metadata = client.get(client.path)
        try:
            signature = _read_signature(client.url, metadata, options)
        except (AttributeError, LookupError, TypeError):
            raise ModelError(
                f"{client.url} did not describe a model; give a URL that ends in /v2/models/NAME"
            ) from None
        return cls(client, signature, options, Traits())

    def pack(self) -> dict[str, Any]:
        input_name, input_type, dims, output_name = self._signature
        signature = [input_name, input_type, list(dims or ()), output_name]
        return {"type": "remote", "url": self.name, "signature": signature} | self._packed_settings()

    @classmethod
    def unpack(cls, url: str, signature: list[Any], options: ModelOptions, traits: Traits) -> Self:
        input_name, input_type, dims, output_name = signature
        client = HttpClient(url, options.model_timeout or _DEFAULT_TIMEOUT)
        return cls(client, Signature(input_name, input_type, tuple(dims) or None, output_name), options, traits)

    @cached_property
    def _features(self) -> ServerFeatures:
        """Asked at the first call and never packed, since another server may come to give the same scores."""
        server = self._client.get(self._client.path.rpartition("/models/")[0], optional=True)
        try:
            extensions = server.get("extensions") or ()
            config = "model_configuration" in extensions and self._client.get(
                f"{self._client.path}/config", optional=True
            )
            release = tuple(map(int, re.findall(r"\d+", server["version"]))) if server.get("name") == "kserve" else ()
            binary = "binary_tensor_data" in extensions or release >= _KSERVE_WITH_BINARY
            return ServerFeatures(binary, int((config or {}).get("max_batch_size") or 0))
        except (AttributeError, LookupError, TypeError, ValueError):
            return ServerFeatures()

    def _most_frames(self, frame: Frame) -> int:
        most = super()._most_frames(frame)
        return min(most, self._features.max_batch or most)

    def _run(self, tensor: NDArray[Any]) -> object:
        input_name, _, dims, output_name = self._signature
        request = write_request(
            {input_name: tensor}, [output_name] if output_name else [], binary=self._features.binary
        )
        try:
            reply = self._client.post(f"{self._client.path}/infer", *request)
        except ModelError as error:
            if dims or self.options.layout or self._columns:
                raise
            raise ModelError(
                f"{error}. It publishes no input shape, and was sent {tensor.shape}; --layout changes that"
            ) from None
        try:
            outputs = read_answer(reply.body, reply.headers)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise ModelError(f"{self.name} gave a malformed answer; check that server's log") from None
        real = {name: array.dtype.kind == "f" for name, array in outputs.items()}
        return outputs[choose_output(self.name, real, output_name)]


def _read_signature(url: str, metadata: Any, options: ModelOptions) -> Signature:
    """Some servers publish no inputs or outputs unless they are configured to; the options then stand in."""
    if "platform" not in metadata and "inputs" not in metadata:
        raise LookupError
    outputs = {output["name"]: is_real(output["datatype"]) for output in metadata.get("outputs") or ()}
    output_name = choose_output(url, outputs, options.model_output) if outputs else options.model_output
    inputs = metadata.get("inputs")
    if not inputs:
        return Signature("input-0", options.input_type or "float32", None, output_name)
    if len(inputs) != 1 or TYPES.get(inputs[0]["datatype"]) not in INPUT_TYPES:
        found = ", ".join(f"{each['name']}: {each['datatype']}" for each in inputs)
        raise ModelError(f"{url} must have one input, of numbers, and has {found}; serve it with the frame alone")
    dims = tuple(size if size > 0 else None for size in inputs[0]["shape"])
    return Signature(inputs[0]["name"], options.input_type or TYPES[inputs[0]["datatype"]], dims or None, output_name)
