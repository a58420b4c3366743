"""The inputs and outputs that an ONNX or remote model declares."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edgepacb_server.errors import ModelError
from edgepacb_server.models.inputs.layouts import Dims, Shape
from edgepacb_server.models.inputs.preprocessing import Preprocessor
from edgepacb_server.models.options import INPUT_TYPES, ModelOptions
from edgepacb_server.models.traits import Traits

SCORE_NAMES = ("logits", "probabilities", "predict_proba", "scores")

_MASK = "pixel_mask"


class TensorInfo(NamedTuple):
    """The type and sizes of an input or output. The type has numpy's name, where numpy has it."""

    type: str
    dims: Dims | None  # None where even the number of axes is unknown

    @classmethod
    def declared(cls, type_name: str, sizes: Any) -> Self:
        """From sizes in which a free axis is a name, None or a number below 1."""
        return cls(type_name, tuple(size if isinstance(size, int) and size > 0 else None for size in sizes) or None)

    @property
    def real(self) -> bool:
        return "float" in self.type or "double" in self.type


class Inputs(NamedTuple):
    """A model's input for frames, and the mask with which the DETR family is told that no pixel is padding."""

    name: str
    frames: TensorInfo
    mask: TensorInfo | None = None

    @classmethod
    def of(cls, model: str, inputs: Mapping[str, TensorInfo]) -> Self:
        mask = inputs.get(_MASK) if len(inputs) == 2 else None
        names = [name for name in inputs if mask is None or name != _MASK]
        if len(names) != 1 or inputs[names[0]].type not in INPUT_TYPES:
            raise ModelError(
                f"{model} must have one input, of numbers, and has {listing(inputs) or 'none'}; "
                "export it with the frame as its only input, or wrap it in a function"
            )
        return cls(names[0], inputs[names[0]], mask)

    @property
    def take_images(self) -> bool:
        return self.frames.dims is None or len(self.frames.dims) == 4

    def preprocessor(self, options: ModelOptions, traits: Traits, size: Shape | None = None) -> Preprocessor:
        dims = self.frames.dims
        named = self.name == "pixel_values" and not options.layout
        if dims and dims[1:] == (None, None, None) and (named or (traits.head and traits.head.name.startswith("detr"))):
            dims = (dims[0], 3, None, None)  # optimum declares even the number of channels free
        return Preprocessor(dims, self.frames.type, options, traits, unit_range=True, size=size)

    def filled(self, tensor: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Every input, by its name."""
        if self.mask is None:
            return {self.name: tensor}
        usual = (len(tensor), *tensor.shape[-2:])
        shape = [size or default for size, default in zip(self.mask.dims or usual, usual, strict=True)]
        return {self.name: tensor, _MASK: np.ones(shape, self.mask.type)}


def choose_output(model: str, outputs: Mapping[str, TensorInfo], wanted: str | None) -> str:
    """The output with a classifier's scores."""
    if wanted is not None and wanted not in outputs:
        raise ModelError(f"{model} has no output {wanted!r}; give --model-output one of {', '.join(outputs)}")
    real = [name for name, output in outputs.items() if output.real] or list(outputs)
    likely = [wanted] if wanted else [name for name in real if name.lower() in SCORE_NAMES] or real
    if len(likely) != 1:
        raise ModelError(
            f"{model} has the outputs {', '.join(outputs)}; name the one with the scores in --model-output"
        )
    return likely[0]


def listing(tensors: Mapping[str, TensorInfo]) -> str:
    """Such as `boxes (1×?×4 float32), labels (1×? int64)`."""
    sizes = {name: "×".join(str(size or "?") for size in each.dims or ()) for name, each in tensors.items()}
    return ", ".join(f"{name} ({f'{sizes[name]} {each.type}'.strip()})" for name, each in tensors.items())
