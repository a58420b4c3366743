"""Models on a server that speaks the Open Inference Protocol (v2) over HTTP: Triton, KServe, MLServer."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from edgepacb.frames import Frame
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import size_of
from edgepacb_server.models.detectors.heads import recognise
from edgepacb_server.models.inputs.recipe import Recipe
from edgepacb_server.models.inputs.signature import Inputs, TensorInfo, choose_output
from edgepacb_server.models.network import Network, prepared, trial
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.remote.http_client import HttpClient
from edgepacb_server.models.remote.tensors import TYPES, read_answer, write_request
from edgepacb_server.models.traits import Traits

_DEFAULT_TIMEOUT = 30.0
_KSERVE_WITH_BINARY = (0, 14)  # it does not list the extension


class ServerFeatures(NamedTuple):
    """What a model's server offers beyond the plain protocol."""

    binary: bool = False
    max_batch: int = 0  # 0 where it states no limit


class RemoteModel(Network):
    """A model behind a URL. A bundle holds that, with the inputs and outputs that it had at calibration.

    `output` is the one with a classifier's scores, and None leaves the choice to the server.
    """

    def __init__(
        self, client: HttpClient, inputs: Inputs, output: str | None, options: ModelOptions, traits: Traits
    ) -> None:
        super().__init__(client.url, inputs, options, traits)
        self._client, self._output = client, output

    @classmethod
    def connect(cls, url: str, options: ModelOptions, traits: Traits) -> Self:
        """Some servers publish no inputs or outputs. The options and the first answer then stand in."""
        client = HttpClient(url, options.model_timeout or _DEFAULT_TIMEOUT)
        published, outputs = _read_metadata(client)
        inputs = Inputs.of(client.url, published or {"input-0": TensorInfo("float32", None)})
        inputs = inputs._replace(frames=TensorInfo(options.input_type or inputs.frames.type, inputs.frames.dims))
        if outputs and not traits.values:
            clues = trial(client.url, inputs, options, cls(client, inputs, None, options, traits)._infer)
            head = recognise(client.url, outputs, options, clues._replace(operators=frozenset()))
            traits = replace(traits, head=head)
        output = options.model_output
        if outputs and not traits.head:
            output = choose_output(client.url, outputs, output)
        model = cls(client, inputs, output, *prepared(client.url, inputs, options, traits, Recipe()))
        model._may_detect = not (outputs or traits.values)
        return model

    def pack(self) -> dict[str, Any]:
        name, frames, mask = self._inputs
        signature = [name, frames.type, list(frames.dims or ()), self._output]
        signature += [mask.type, list(mask.dims or ())] if mask else []
        return {"type": "remote", "url": self.name, "signature": signature} | self._packed_settings()

    @classmethod
    def unpack(cls, url: str, signature: list[Any], options: ModelOptions, traits: Traits) -> Self:
        name, input_type, dims, output, *mask = signature
        inputs = Inputs(name, TensorInfo.declared(input_type, dims), TensorInfo.declared(*mask) if mask else None)
        return cls(HttpClient(url, options.model_timeout or _DEFAULT_TIMEOUT), inputs, output, options, traits)

    @cached_property
    def _features(self) -> ServerFeatures:
        """Asked at the first call and never packed, since another server may come to give the same scores."""
        path = self._client.path
        server = self._client.get(path.rpartition("/models/")[0], optional=True)
        try:
            extensions = server.get("extensions") or ()
            config = self._client.get(f"{path}/config", optional=True) if "model_configuration" in extensions else None
            release = tuple(map(int, re.findall(r"\d+", server["version"]))) if server.get("name") == "kserve" else ()
            binary = "binary_tensor_data" in extensions or release >= _KSERVE_WITH_BINARY
            return ServerFeatures(binary, int((config or {}).get("max_batch_size") or 0))
        except (AttributeError, LookupError, TypeError, ValueError):
            return ServerFeatures()

    def _most_frames(self, frame: Frame) -> int:
        most = super()._most_frames(frame)
        return min(most, self._features.max_batch or most)

    def _run(self, tensor: NDArray[Any]) -> object:
        arrays = self._infer(tensor)
        outputs = {name: TensorInfo(array.dtype.name, array.shape) for name, array in arrays.items()}
        if self._may_detect:
            self._recognise(outputs, arrays, size_of(tensor.shape[1 + (self.options.layout == "nchw") :]))
            wanted, _ = prepared(self.name, self._inputs, self.options, self.traits, Recipe())
            if wanted != self.options:  # it was recognised only by this answer, too late to scale the input
                raise ModelError(f"{self.name} publishes no outputs, so give its scaling: {wanted.scaling_flags}")
        return arrays if self.traits.head else arrays[choose_output(self.name, outputs, self._output)]

    def _infer(self, tensor: NDArray[Any]) -> dict[str, NDArray[Any]]:
        wanted = self.traits.head.outputs if self.traits.head else [self._output] if self._output else []
        request = write_request(self._inputs.filled(tensor), wanted, binary=self._features.binary)
        try:
            reply = self._client.post(f"{self._client.path}/infer", *request)
        except ModelError as error:
            if self._inputs.frames.dims or self.options.layout or self._columns or self.traits.head:
                raise
            raise ModelError(
                f"{error}. It publishes no input shape, and was sent {tensor.shape}; --layout changes that"
            ) from None
        try:
            return read_answer(reply.body, reply.headers)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            raise ModelError(f"{self.name} gave a malformed answer; check that server's log") from None


def _read_metadata(client: HttpClient) -> list[dict[str, TensorInfo]]:
    """The inputs and the outputs."""
    metadata = client.get(client.path)
    try:
        if "platform" not in metadata and "inputs" not in metadata:
            raise LookupError
        return [
            {
                each["name"]: TensorInfo.declared(TYPES.get(each["datatype"], each["datatype"]), each.get("shape", ()))
                for each in metadata.get(side) or ()
            }
            for side in ("inputs", "outputs")
        ]
    except (AttributeError, LookupError, TypeError):
        raise ModelError(f"{client.url} did not describe a model; give a URL that ends in /v2/models/NAME") from None
