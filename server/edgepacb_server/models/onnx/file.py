"""Loading an ONNX file for the first time, which settles how it is run from then on."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import external_data_helper

from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import describe
from edgepacb_server.models.detectors.heads import recognise
from edgepacb_server.models.inputs.configs import read_config, recipe_beside
from edgepacb_server.models.inputs.preprocessing import PREPROCESSING_OPTIONS
from edgepacb_server.models.network import prepared, trial
from edgepacb_server.models.onnx.graph import lower_thresholds, nodes, scales_its_input
from edgepacb_server.models.onnx.metadata import listed_names, metadata, stated_names, stated_recipe
from edgepacb_server.models.onnx.model import OnnxModel
from edgepacb_server.models.onnx.session import OnnxSession
from edgepacb_server.models.options import HEAD_OPTIONS, ModelOptions
from edgepacb_server.models.traits import Traits

logger = logging.getLogger(__name__)

_WITH_CONFIGS = ("detr", "detr-sigmoid", "mmdet", "boxes")  # files beside any other detector are not its own
_QUANTISED = re.compile("Quantize|QLinear|QGemm|Integer")


def load_onnx(path: Path, options: ModelOptions, traits: Traits) -> OnnxModel:
    options.allow_only((*PREPROCESSING_OPTIONS, *HEAD_OPTIONS, "model_output", "model_batch"), "an ONNX model")
    content, model = _read(path)
    used = frozenset(node.op_type for node in nodes(model.graph))
    if "NonMaxSuppression" in used and not traits.values and (threshold := lower_thresholds(model.graph)):
        content, traits = model.SerializeToString(), replace(traits, own_min_score=threshold)
    session, exact_int8 = _start(content, path, quantised=any(map(_QUANTISED.search, used)))
    inputs, stated = session.inputs, metadata(model)
    traits = replace(traits, exact_int8=exact_int8)
    if not traits.values:
        names = stated_names(stated) or listed_names(read_config(path.parent, "config.json").get("id2label"))
        clues = trial(path.name, inputs, options, session.run)
        clues = clues._replace(classes=len(names or ()) or None, metadata=stated, operators=used)
        head = recognise(path.name, session.outputs, options, clues)
        traits = replace(traits, head=head, class_names=names or ())
    recipe = stated_recipe(stated)
    if "task" not in stated and (not traits.head or traits.head.name in _WITH_CONFIGS):
        recipe = recipe.over(recipe_beside(path.parent, images=inputs.take_images))
    if inputs.frames.real and scales_its_input(model.graph, inputs.name):
        if not options.scales:
            logger.info("%s scales its own input, so it gets raw samples, as with --input-divisor 1", path.name)
            options = replace(options, input_divisor=1)
        elif not options.input_divisor:
            logger.warning("%s scales its own input, and the options scale it too", path.name)
    return OnnxModel(session, *prepared(path.name, inputs, options, traits, recipe))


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
