"""Preprocessing: from frames to the tensor that a model takes, with its axes, channel order, scaling and type."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgepacb.errors import UsageError
from edgepacb.frames import DTYPES, Frame, FrameSpec, Kind
from edgepacb.frames.pixels import resize
from edgepacb_server.errors import ModelError
from edgepacb_server.models.inputs.layouts import Dims, InputLayout, InputShape, Shape
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.traits import Traits

PREPROCESSING_OPTIONS = ("shape", "dtype", "layout", "input_divisor", "input_mean", "input_std", "input_bgr")

_NO_TRAITS = Traits()
_LEAST_VARIANCE = 1e-7  # as in Hugging Face's processors


class Preprocessor:
    """The conversion of frames for one input of a model. They keep their own type if `input_type` is None.

    With `unit_range`, 8-bit frames become floats in [0, 1], as networks expect. `size` is the height and width that
    an image gets where the input leaves them free. Where `traits` say how the model's makers resized an image,
    that is done here, so that a small one travels as it is.
    """

    def __init__(
        self,
        dims: Dims | None,
        input_type: str | None,
        options: ModelOptions,
        traits: Traits = _NO_TRAITS,
        *,
        unit_range: bool,
        size: Shape | None = None,
    ) -> None:
        self._shape = InputShape(dims, options.layout, size)
        self.layout_for: Callable[[Shape], InputLayout] = cache(
            lambda shape: self._shape.layout_for((*traits.cropped, *shape[len(traits.cropped) :]))
        )
        self._converts = input_type is not None
        self._type = np.dtype(input_type or "float32")
        self._options = options
        self._unit_range = unit_range and self._type.kind == "f"
        self._rescaled = options.scales
        self._working_type = np.dtype("float32" if input_type in ("float16", "float32") else "float64")
        self._traits = traits

    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        cropped = self._traits.cropped
        shape, kind = self._shape.frame_for(sample, (*cropped, 3) if cropped else self._options.shape)
        if sample and len(sample.shape) == 1 and kind == "image":  # a table holds pixels in whatever type it likes
            sample = None
        if self._traits.edges:
            shape = (*min(shape[:2], self._size_for(shape[:2])), *shape[2:])
        elif uncropped := self._traits.uncropped:
            scale = min(1, min(sample.shape[:2]) / max(uncropped)) if sample else 1
            shape = (*(round(side * scale) or 1 for side in uncropped), 3)
        spec = FrameSpec(shape, self._frame_type(sample, kind), kind)
        self._check(spec)
        return replace(spec, scales=sample.scales) if sample and sample.channels == spec.channels else spec

    def _size_for(self, size: Shape) -> Shape:
        """The height and width at which an image reaches the model, rounded as Hugging Face's processors do."""
        (shortest, longest), (short, long) = self._traits.edges, sorted(size)
        wanted = min(shortest, longest * short / long)
        if round(wanted) == short:
            return size
        sides = (max(1, round(wanted)), int(wanted * long / short))
        return sides if size[0] <= size[1] else sides[::-1]

    def tensor(self, frames: Frame) -> NDArray[Any]:
        """A new, C-ordered array. Its first axis is the batch, even where the model's input has none."""
        layout = self.layout_for(frames.shape[1:])
        if self._traits.edges:
            frames = np.array([resize(frame, *self._size_for(frame.shape[:2])) for frame in frames])
        elif self._traits.cropped:
            frames = np.array([self._centre(frame) for frame in frames])
        elif self._traits.standardised:
            sound = frames / (self._options.input_divisor or 1)
            spread = np.sqrt(sound.var(axis=1, keepdims=True) + _LEAST_VARIANCE)
            standard = (sound - sound.mean(axis=1, keepdims=True)) / spread
            return _arranged(standard, layout).astype(self._type, order="C")
        if self._options.input_bgr:
            frames = frames[..., ::-1]
        divisor = self._options.input_divisor or (255 if self._unit_range and frames.dtype == np.uint8 else 1)
        if divisor == 1 and not self._rescaled:
            return _arranged(frames, layout).astype(self._type if self._converts else frames.dtype, order="C")
        # Arranging the small 8-bit samples first, and the constants alike, leaves only contiguous passes over floats.
        flat = "f" in layout.axes
        tensor = np.divide(frames if flat else _arranged(frames, layout), divisor, dtype=self._working_type, order="C")
        for operation, values in ((np.subtract, self._options.input_mean), (np.divide, self._options.input_std)):
            if values:
                constants = np.array(values, self._working_type, ndmin=frames.ndim)
                operation(tensor, constants if flat else _arranged(constants, layout), out=tensor)
        if self._type.kind != "f":
            tensor = np.rint(tensor).clip(np.iinfo(self._type).min, np.iinfo(self._type).max)
        return (_arranged(tensor, layout) if flat else tensor).astype(self._type, copy=False)

    def _centre(self, image: Frame) -> Frame:
        (height, width), (rows, columns) = self._traits.uncropped, self._traits.cropped
        if image.dtype == np.uint8 and self._traits.resample:
            image = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling[self._traits.resample]))
        top, left = (height - rows) // 2, (width - columns) // 2
        return resize(image, height, width)[top : top + rows, left : left + columns]

    def _frame_type(self, sample: FrameSpec | None, kind: Kind) -> str:
        if self._options.dtype:
            return self._options.dtype
        if sample and self._holds(sample.dtype):
            return sample.dtype
        if self._type.name in DTYPES and (kind == "window" or self._type.kind != "f"):
            return self._type.name
        return "uint8" if kind == "image" else "float32" if self._type.kind == "f" else "int32"

    def _holds(self, frame_type: str) -> bool:
        return self._type.kind == "f" or self._rescaled or np.can_cast(frame_type, self._type)

    def _check(self, spec: FrameSpec) -> None:
        options = self._options
        if not self._holds(spec.dtype):
            raise ModelError(
                f"the model's input is {self._type}, which cannot hold {spec.dtype} samples; "
                "bring them into its range with --input-divisor or --input-mean"
            )
        for flag, values in (("--input-mean", options.input_mean), ("--input-std", options.input_std)):
            if values and len(values) not in (1, spec.channels):
                raise UsageError(f"{flag} has {len(values)} numbers and frames are {spec}; give one for each channel")
        if options.input_bgr and (spec.kind, spec.channels) != ("image", 3):
            raise UsageError(f"--input-bgr is for colour images and frames are {spec}; leave it out")


def _arranged(frames: NDArray[Any], layout: InputLayout) -> NDArray[Any]:
    """A batch of frames with its axes in the layout's order."""
    named = "n" + layout.frame_axes
    batch = frames.reshape(len(frames), *layout.sizes_of(frames.shape[1:]))
    if "c" in named and "c" not in layout.axes:
        return batch[..., 0]
    return batch.transpose(0, *(named.index(axis) for axis in layout.axes.removeprefix("n")))
