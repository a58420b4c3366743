"""Loading a model from what the user gave, or from a bundle. A kind's libraries are imported only when it is used."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import Model
from edgepacb_server.models.inputs.preprocessing import Preprocessor
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.python.estimator import EstimatorModel, cuts_margins, is_estimator
from edgepacb_server.models.python.objects import REFERENCE, CallableModel, import_object
from edgepacb_server.models.remote.model import RemoteModel
from edgepacb_server.models.traits import Traits

_NO_OPTIONS = ModelOptions()
_KINDS = "an .onnx file, a file from `edgepacb train`, package.module:name, or an Open Inference Protocol URL"
_ADVICE = {
    (".pkl", ".pickle", ".joblib", ".sav"): (
        "is a pickle, and edgepacb opens none. Export the model with skl2onnx, or write my_model.py with "
        "`model = joblib.load(...)` and give my_model:model"
    ),
    (".pt", ".pth", ".ckpt", ".safetensors", ".pt2"): (
        "holds PyTorch weights. Export the model with torch.onnx.export, or wrap it in a function and give module:name"
    ),
    (".h5", ".hdf5", ".keras", ".tflite", ".pb"): (
        "is a Keras or TensorFlow model. Export it to ONNX with tf2onnx, or wrap it in a function and give module:name"
    ),
    (".py",): "is a Python file. Give it as module:name, without .py, where name is a function or an estimator in it",
}


def load_model(
    model: object, options: ModelOptions = _NO_OPTIONS, *, sample: FrameSpec | None = None, values: bool = False
) -> Model:
    """From a path, `package.module:name`, a URL, or an estimator or function itself.

    `sample` tells a MinCq or GaussianProcess object what its frames are, since it knows only their size. `values` says
    that the model gives no class scores, so that a whole number is no label and a regressor is welcome.
    """
    traits = Traits(values=values)
    reference = None
    if isinstance(model, str | os.PathLike):
        reference = os.fsdecode(model)
        if "://" in reference:
            return RemoteModel.connect(reference, options, traits)
        if not REFERENCE.fullmatch(reference) or ".py:" in reference or Path(reference).exists():
            return _load_file(Path(reference).expanduser(), options, traits)
        model = import_object(reference)
    return _wrap(model, reference, options, replace(traits, shifted_margins=cuts_margins(model)), sample)


def unpack_model(packed: dict[str, Any]) -> Model:
    """The inverse of `Model.pack`."""
    traits = Traits.unpack(packed.get("traits", {}))
    match packed:
        case {"type": "onnx", "name": str(name), "content": bytes(content), "options": dict(options)}:
            from edgepacb_server.models.onnx.model import OnnxModel
            from edgepacb_server.models.onnx.session import OnnxSession

            session = OnnxSession(content, name, exact_int8=traits.exact_int8)
            return OnnxModel(session, ModelOptions(**options), traits)
        case {"type": "python", "reference": str(reference), "options": dict(options)}:
            return _wrap(import_object(reference), reference, ModelOptions(**options), traits, None)
        case {"type": "remote", "url": str(url), "signature": list(signature), "options": dict(options)}:
            return RemoteModel.unpack(url, signature, ModelOptions(**options), traits)
        case {"type": "trained"}:
            from edgepacb_server.models.trained import TrainedModel

            return TrainedModel.unpack(packed)
    raise ModelError("the bundle holds a kind of model that this version does not know; upgrade edgepacb")


def _load_file(path: Path, options: ModelOptions, traits: Traits) -> Model:
    suffix = path.suffix.lower().partition(":")[0]
    head = b""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(64)
    if head.startswith(b"edgepacb "):
        from edgepacb_server.models.trained import TrainedModel

        options.allow_only((), "a file from `edgepacb train`, which knows its frames")
        return TrainedModel.load(path)
    if head.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the model itself; run `git lfs pull`")
    for suffixes, advice in _ADVICE.items():
        if suffix in suffixes and (head or suffix == ".py"):
            raise ModelError(f"{path} {advice}")
    if not head:
        state = "is a folder" if path.is_dir() else "is empty" if path.exists() else "does not exist"
        raise ModelError(f"the model {path} {state}; give {_KINDS}")
    if suffix != ".onnx" and not head.startswith(b"\x08"):  # an ONNX file opens with the tag of its version
        raise ModelError(f"{path} is no model that edgepacb knows; give {_KINDS}")
    from edgepacb_server.models.onnx.file import load_onnx

    return load_onnx(path, options, traits)


def _wrap(
    target: object, reference: str | None, options: ModelOptions, traits: Traits, sample: FrameSpec | None
) -> Model:
    if isinstance(target, Model):
        options.allow_only((), "a model that is already loaded")
        return target
    name = reference or "the model"
    if isinstance(target, type):
        raise ModelError(f"{name} is the class {target.__name__}; give a fitted instance of it")
    if type(target).__module__.startswith("edgepacb_server.learners"):
        return _trained(target, options, sample)
    if is_estimator(target):
        return EstimatorModel(target, reference, options, traits)
    if callable(target):
        return CallableModel(target, reference, options, traits)
    raise ModelError(f"{name} is of type {type(target).__name__}; give a function or a scikit-learn estimator")


def _trained(estimator: Any, options: ModelOptions, sample: FrameSpec | None) -> Model:
    from edgepacb_server.models.trained import TrainedModel

    name = type(estimator).__name__
    options.allow_only(("shape", "dtype"), f"a {name}")
    if not hasattr(estimator, "n_features_in_"):
        raise ModelError(f"the {name} is not fitted; call its fit method first")
    if not (sample or options.shape):
        raise UsageError(f"a {name} does not know its frames' shape; give --shape, and --dtype unless 8-bit images")
    preprocessor = Preprocessor((None, estimator.n_features_in_), None, options, unit_range=False)
    return TrainedModel(estimator, preprocessor.spec_for(sample))
