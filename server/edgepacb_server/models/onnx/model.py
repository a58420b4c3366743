"""ONNX models, run by onnxruntime."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import ScoreKind
from edgepacb_server.models.inputs.signature import choose_output
from edgepacb_server.models.network import Network
from edgepacb_server.models.onnx.graph import class_values, maker
from edgepacb_server.models.onnx.metadata import image_size, metadata, stated_names
from edgepacb_server.models.onnx.session import OnnxSession
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.traits import Traits

_LAST_STEPS: dict[str, ScoreKind] = {"Softmax": "probabilities", "Sigmoid": "probabilities", "LogSoftmax": "logits"}


class OnnxModel(Network):
    """An ONNX classifier or detector."""

    def __init__(self, session: OnnxSession, options: ModelOptions, traits: Traits) -> None:
        model = onnx.load_model_from_string(session.content)
        if any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node):
            options = replace(options, model_batch=1)  # else a frame's scores depend on the others in its batch
        stated = metadata(model)
        super().__init__(session.name, session.inputs, options, traits, image_size(stated))
        self._session = session
        self._classical = model.producer_name == "skl2onnx"
        names = traits.class_names or stated_names(stated)
        if traits.head:
            self._outputs, columns = list(traits.head.outputs), traits.head.classes
        else:
            self._outputs = [choose_output(self.name, session.outputs, options.model_output)]
            self._read_classifier(model.graph)
            columns = next((size for size in (session.outputs[self._outputs[0]].dims or ())[1:] if size != 1), 2)
        self.class_names = names if columns in (None, len(names or ())) else None

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._session.content).hexdigest()

    @property
    def device(self) -> str:
        return self._session.device

    def accelerate(self, agrees: Callable[[], bool]) -> None:
        self._session.accelerate(agrees)

    def pack(self) -> dict[str, Any]:
        return {"type": "onnx", "name": self.name, "content": self._session.content} | self._packed_settings()

    def _read_classifier(self, graph: onnx.GraphProto) -> None:
        self.classes = class_values(graph)
        last = maker(graph, self._outputs[0])
        self.output = _LAST_STEPS.get(last.op_type)
        if last.op_type == "SVMClassifier" and not any(each.name == "prob_a" for each in last.attribute):
            self._outputs += [name for name, output in self._session.outputs.items() if not output.real][:1]
            self.output = "margins"
            if len(self._outputs) != 2 or len(self.classes or ()) != 2:
                raise ModelError(
                    f"{self.name} scores pairs of classes; export it with its label output and "
                    "decision_function_shape='ovr', or give the estimator itself as module:name"
                )

    def _run(self, tensor: NDArray[Any]) -> object:
        arrays = self._session.run(tensor, self._outputs)
        if self.traits.head:
            return arrays
        scores, *labels = arrays.values()
        if isinstance(scores, list) and self.classes:  # ZipMap gives a dictionary for each frame
            scores = [[row[value] for value in self.classes] for row in scores]
        if labels and self.classes:
            # onnxruntime gives a binary SVM's margin to the class that lost, so only the label is trusted for the sign.
            return np.where(np.ravel(labels[0]) == self.classes[1], 1, -1) * np.abs(scores)[:, 0]
        return scores
