"""ONNX models, run by onnxruntime on the CPU."""

import hashlib
import logging
import os
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import external_data_helper

from edgepacb.frames import FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import Adapter, choose_output, describe
from edgepacb_server.models.base import ScoreKind
from edgepacb_server.models.onnx_graph import class_values, listed_names, maker, metadata, operators, scales_its_input
from edgepacb_server.models.options import INPUT_TYPES, ModelOptions, Traits
from edgepacb_server.models.preprocessing import PREPROCESSING_OPTIONS, Preprocessor

logger = logging.getLogger(__name__)

_TYPES = {f"tensor({name})": name for name in INPUT_TYPES} | {"tensor(float)": "float32", "tensor(double)": "float64"}
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_LAST_STEPS: dict[str, ScoreKind] = {"Softmax": "probabilities", "Sigmoid": "probabilities", "LogSoftmax": "logits"}
_QUANTISED = re.compile("Quantize|QLinear|QGemm|Integer")
_FATAL_ONLY = 4  # onnxruntime would log each error that it also raises


class OnnxModel(Adapter):
    """An ONNX model in an onnxruntime session. `content` is the whole model, weights included."""

    def __init__(self, content: bytes, name: str, options: ModelOptions, traits: Traits) -> None:
        super().__init__(name, options, traits)
        options.allow_only((*PREPROCESSING_OPTIONS, "model_output", "model_batch"), "an ONNX model")
        self._content = content
        try:
            self._session = _session(content, traits)
            model = onnx.load_model_from_string(content)
        except Exception as error:
            raise ModelError(f"onnxruntime cannot load {name} ({describe(error)}); export it again") from error
        if any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node):
            self.options = replace(options, model_batch=1)  # else a frame's scores depend on the others in its batch
        stated = metadata(model)
        self._input, self._preprocessor = self._read_input(_size(stated.get("imgsz")))
        outputs = {
            output.name: "float" in output.type or "double" in output.type for output in self._session.get_outputs()
        }
        self._outputs = [choose_output(name, outputs, options.model_output)]
        self.classes = class_values(model.graph)
        self.class_names = self._fitting(listed_names(stated.get("names")))
        last = maker(model.graph, self._outputs[0])
        self.output = _LAST_STEPS.get(last.op_type)
        if last.op_type == "SVMClassifier" and not any(each.name == "prob_a" for each in last.attribute):
            self._outputs += [output for output, is_real in outputs.items() if not is_real][:1]
            self.output = "margins"
            if len(self._outputs) != 2 or len(self.classes or ()) != 2:
                raise ModelError(
                    f"{name} scores pairs of classes; export it with its label output and "
                    "decision_function_shape='ovr', or give the estimator itself as module:name"
                )
        self._scaling_note: str | None = None  # a warning for whoever is about to give it 8-bit frames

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
        weights = {tensor.name for tensor in model.graph.initializer}  # older exporters list these as inputs too
        note, first = (
            None,
            next((each for each in model.graph.input if each.name not in weights), onnx.ValueInfoProto()),
        )
        if not options.input_divisor and first.type.tensor_type.elem_type in _FLOATS:
            if scales_its_input(model.graph, first.name):
                if options.input_mean or options.input_std:
                    note = "scales its own input, and the options scale it too; give --input-divisor 1 in their place"
                else:
                    note = "scales its own input, so it gets pixels from 0 to 255, as with --input-divisor 1"
                    options = replace(options, input_divisor=1)
            elif model.producer_name == "skl2onnx":
                note = "gets pixels in [0, 1]. If it was fitted on 0 to 255, give --input-divisor 1"
        traits = Traits(exact_int8=any(map(_QUANTISED.search, operators(model.graph))))
        try:
            loaded = cls(content, path.name, options, traits)
        except ModelError:
            if not traits.exact_int8:
                raise
            # onnxruntime fails to convert 8-bit weights that two layers share.
            loaded = cls(content, path.name, options, replace(traits, exact_int8=False))
            logger.warning("%s cannot run with exact int8 products, so another processor may refuse its bundle", path)
        loaded._scaling_note = note
        return loaded

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def pack(self) -> dict[str, Any]:
        return {"type": "onnx", "name": self.name, "content": self._content} | self._packed_settings()

    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        spec = super().spec_for(sample)
        if self._scaling_note and spec.dtype == "uint8":
            logger.warning("%s %s", self.name, self._scaling_note)
            self._scaling_note = None
        return spec

    def _fitting(self, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """`names`, unless the output has another number of columns."""
        dims = next(output.shape for output in self._session.get_outputs() if output.name == self._outputs[0])
        sizes = [size for size in dims[1:] if size != 1] or [2]
        return names if not isinstance(sizes[0], int) or len(names or ()) == sizes[0] else None

    def _read_input(self, size: tuple[int, int] | None) -> tuple[str, Preprocessor]:
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _TYPES:
            found = ", ".join(f"{each.name}: {each.type}" for each in inputs) or "none"
            raise ModelError(
                f"{self.name} must have one input, of numbers, and has {found}; "
                "export it with the frame as its only input, or wrap it in a function"
            )
        dims = tuple(size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape)
        return inputs[0].name, Preprocessor(
            dims or None, _TYPES[inputs[0].type], self.options, unit_range=True, size=size
        )

    def _run(self, tensor: NDArray[Any]) -> object:
        scores, *labels = self._session.run(self._outputs, {self._input: tensor})
        if isinstance(scores, list) and self.classes:  # ZipMap gives a dictionary for each frame
            scores = [[row[value] for value in self.classes] for row in scores]
        if labels and self.classes:
            # onnxruntime gives a binary SVM's margin to the class that lost, so only the label is trusted for the sign.
            return np.where(np.ravel(labels[0]) == self.classes[1], 1, -1) * np.abs(scores)[:, 0]
        return scores


def _size(imgsz: object) -> tuple[int, int] | None:
    """Height and width, from Ultralytics' metadata."""
    match [imgsz, imgsz] if isinstance(imgsz, int) else imgsz:
        case [int(height), int(width)] if min(height, width) > 0:
            return height, width
    return None


def _session(content: bytes, traits: Traits) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read once, as onnxruntime starts
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_session_config_entry("session.inter_op.allow_spinning", "0")
    if traits.exact_int8:  # else x86 processors without VNNI give other scores
        settings.add_session_config_entry("session.x64quantprecision", "1")
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        settings.intra_op_num_threads = int(threads)
    return onnxruntime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])
