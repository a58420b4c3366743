"""ONNX models, run by onnxruntime on the CPU."""

import hashlib
import logging
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import external_data_helper, helper, numpy_helper

from edgepacb.frames import FrameSpec
from edgepacb.result import Label
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import Adapter, choose_output, describe
from edgepacb_server.models.base import ScoreKind
from edgepacb_server.models.options import INPUT_TYPES, ModelOptions
from edgepacb_server.models.preprocessing import PREPROCESSING_OPTIONS, Preprocessor

logger = logging.getLogger(__name__)

_TYPES = {f"tensor({name})": name for name in INPUT_TYPES} | {"tensor(float)": "float32", "tensor(double)": "float64"}
_LAST_STEPS: dict[str, ScoreKind] = {"Softmax": "probabilities", "Sigmoid": "probabilities", "LogSoftmax": "logits"}
_RESHAPES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "ZipMap")
_FATAL_ONLY = 4  # onnxruntime would log each error that it also raises


class OnnxModel(Adapter):
    """An ONNX model in an onnxruntime session. `content` is the whole model, weights included."""

    def __init__(self, content: bytes, name: str, options: ModelOptions) -> None:
        super().__init__(name, options)
        options.allow_only((*PREPROCESSING_OPTIONS, "model_output", "model_batch"), "an ONNX model")
        self._content = content
        try:
            self._session = _session(content)
            model = onnx.load_model_from_string(content)
        except Exception as error:
            raise ModelError(f"onnxruntime cannot load {name} ({describe(error)}); export it again") from error
        if any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node):
            self.options = replace(options, model_batch=1)  # else a frame's scores depend on the others in its batch
        self._input, self._preprocessor = self._read_input()
        outputs = {
            output.name: "float" in output.type or "double" in output.type for output in self._session.get_outputs()
        }
        self._outputs = [choose_output(name, outputs, options.model_output)]
        self.classes = _classes(model.graph)
        maker = _maker(model.graph, self._outputs[0])
        self.output = _LAST_STEPS.get(maker.op_type)
        if maker.op_type == "SVMClassifier" and not any(each.name == "prob_a" for each in maker.attribute):
            self._outputs += [output for output, is_real in outputs.items() if not is_real][:1]
            self.output = "margins"
            if len(self._outputs) != 2 or len(self.classes or ()) != 2:
                raise ModelError(
                    f"{name} scores pairs of classes; export it with its label output and "
                    "decision_function_shape='ovr', or give the estimator itself as module:name"
                )
        self._doubt_scaling = model.producer_name == "skl2onnx" and not options.input_divisor

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Self:
        """Weights that lie in files beside the model are taken in, so that a bundle needs none of them."""
        try:
            content = path.read_bytes()
            model = onnx.load_model_from_string(content)
        except Exception as error:
            raise ModelError(f"cannot read {path} as ONNX ({describe(error)}); copy or export it again") from error
        size = model.ByteSize()
        try:
            external_data_helper.load_external_data_for_model(model, str(path.parent))
            if model.ByteSize() != size:
                content = model.SerializeToString()
        except Exception as error:
            raise ModelError(
                f"cannot take in the weights that {path} keeps in other files ({describe(error)}); "
                "put those files beside it. With them, a model must be under 2 GB"
            ) from error
        return cls(content, path.name, options)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def pack(self) -> dict[str, Any]:
        return {"type": "onnx", "name": self.name, "content": self._content, "options": self.options.pack()}

    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        spec = super().spec_for(sample)
        if self._doubt_scaling and spec.dtype == "uint8":
            self._doubt_scaling = False
            logger.warning("%s gets pixels in [0, 1]. If it was fitted on 0 to 255, give --input-divisor 1", self.name)
        return spec

    def _read_input(self) -> tuple[str, Preprocessor]:
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _TYPES:
            found = ", ".join(f"{each.name}: {each.type}" for each in inputs) or "none"
            raise ModelError(
                f"{self.name} must have one input, of numbers, and has {found}; "
                "export it with the frame as its only input, or wrap it in a function"
            )
        dims = tuple(size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape)
        return inputs[0].name, Preprocessor(dims or None, _TYPES[inputs[0].type], self.options, unit_range=True)

    def _run(self, tensor: NDArray[Any]) -> object:
        scores, *labels = self._session.run(self._outputs, {self._input: tensor})
        if isinstance(scores, list) and self.classes:  # ZipMap gives a dictionary for each frame
            scores = [[row[value] for value in self.classes] for row in scores]
        if labels and self.classes:
            # onnxruntime gives a binary SVM's margin to the class that lost, so only the label is trusted for the sign.
            return np.where(np.ravel(labels[0]) == self.classes[1], 1, -1) * np.abs(scores)[:, 0]
        return scores


def _session(content: bytes) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_session_config_entry("session.inter_op.allow_spinning", "0")
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        settings.intra_op_num_threads = int(threads)
    return onnxruntime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])


def _classes(graph: onnx.GraphProto) -> tuple[Label, ...] | None:
    """The class values of a classical model, from the last node that turns columns into them."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in reversed(graph.node):
        values: list[Any] = []
        lookup = node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants
        if lookup and _maker(graph, node.input[1]).op_type == "ArgMax":
            values = numpy_helper.to_array(constants[node.input[0]]).ravel().tolist()
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                values = values or helper.get_attribute_value(attribute)
        if values:
            return tuple(value.decode() if isinstance(value, bytes) else value for value in values)
    return None


def _maker(graph: onnx.GraphProto, tensor: str) -> onnx.NodeProto:
    """The last node to change a tensor's values, or an empty one. It proves what they are; a name proves nothing."""
    nodes: list[onnx.NodeProto] = list(graph.node)
    for node in reversed(nodes):
        if tensor in node.output:
            if node.op_type not in _RESHAPES:
                return node
            tensor = node.input[0]
    return onnx.NodeProto()
