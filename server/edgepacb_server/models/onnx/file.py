"""Loading an ONNX file for the first time, which settles how it is run from then on."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import external_data_helper

from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import describe
from edgepacb_server.models.detectors.heads import Hints, recognise
from edgepacb_server.models.inputs.preprocessing import PREPROCESSING_OPTIONS
from edgepacb_server.models.inputs.processor import read_config, with_detr_preprocessing
from edgepacb_server.models.onnx.graph import listed_names, metadata, operators, scales_its_input
from edgepacb_server.models.onnx.model import OnnxModel, OnnxSession
from edgepacb_server.models.options import HEAD_OPTIONS, ModelOptions
from edgepacb_server.models.traits import Traits

logger = logging.getLogger(__name__)

_QUANTISED = re.compile("Quantize|QLinear|QGemm|Integer")


def load_onnx(path: Path, options: ModelOptions, traits: Traits) -> OnnxModel:
    options.allow_only((*PREPROCESSING_OPTIONS, *HEAD_OPTIONS, "model_output", "model_batch"), "an ONNX model")
    content, model = _read(path)
    session, exact_int8 = _start(content, path, quantised=any(map(_QUANTISED.search, operators(model.graph))))
    traits = replace(traits, exact_int8=exact_int8)
    if not traits.values:
        traits = _with_head(traits, session, model, path.parent, options)
    options, note = _with_scaling(options, session, model)
    options, traits = with_detr_preprocessing(options, traits, session.inputs.frames, path.parent)
    return OnnxModel(session, options, traits, note)


def _read(path: Path) -> tuple[bytes, onnx.ModelProto]:
    """Weights that lie in files beside the model are taken in, so that a bundle needs none of them."""
    try:
        content = path.read_bytes()
        model = onnx.load_model_from_string(content)
    except Exception as error:
        raise ModelError(f"cannot read {path} as ONNX ({describe(error)}); copy or export it again") from error
    size = model.ByteSize()
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
        return content if model.ByteSize() == size else model.SerializeToString(), model
    except Exception as error:
        raise ModelError(
            f"cannot take in the weights that {path} keeps in other files ({describe(error)}); "
            "put those files beside it. With them, a model must be under 2 GB"
        ) from error


def _start(content: bytes, path: Path, *, quantised: bool) -> tuple[OnnxSession, bool]:
    """A session, and whether its int8 products are exact."""
    try:
        return OnnxSession(content, path.name, exact_int8=quantised), quantised
    except ModelError:
        if not quantised:
            raise
    session = OnnxSession(content, path.name, exact_int8=False)  # onnxruntime cannot convert weights that layers share
    logger.warning("%s cannot run with exact int8 products, so another processor may refuse its bundle", path)
    return session, False


def _with_head(
    traits: Traits, session: OnnxSession, model: onnx.ModelProto, folder: Path, options: ModelOptions
) -> Traits:
    stated = metadata(model)
    beside = (
        listed_names(read_config(folder / "config.json").get("id2label")) if "pred_boxes" in session.outputs else None
    )
    hints = Hints(
        takes_images=session.inputs.take_images,
        classes=len(beside or listed_names(stated.get("names")) or ()) or None,
        metadata=stated,
        never_suppresses="NonMaxSuppression" not in operators(model.graph),
    )
    head = recognise(session.name, session.outputs, options, hints)
    return replace(traits, head=head, class_names=beside or ()) if head else traits


def _with_scaling(options: ModelOptions, session: OnnxSession, model: onnx.ModelProto) -> tuple[ModelOptions, str]:
    """The options, and a warning for 8-bit frames."""
    if options.input_divisor or not session.inputs.frames.real:
        return options, ""
    if not scales_its_input(model.graph, session.inputs.name):
        doubt = "gets pixels in [0, 1]. If it was fitted on 0 to 255, give --input-divisor 1"
        return options, doubt if model.producer_name == "skl2onnx" else ""
    if options.input_mean or options.input_std:
        return options, "scales its own input, and the options scale it too; give --input-divisor 1 in their place"
    note = "scales its own input, so it gets pixels from 0 to 255, as with --input-divisor 1"
    return replace(options, input_divisor=1), note
