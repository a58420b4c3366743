"""The base of ONNX and remote models, which declare their inputs and outputs and need their frames prepared."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb.frames.placement import Size
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import Adapter, describe
from edgepacb_server.models.detectors.evidence import Clues
from edgepacb_server.models.detectors.families import FAMILIES
from edgepacb_server.models.inputs.recipe import IMAGENET, Recipe, follow
from edgepacb_server.models.inputs.signature import Inputs
from edgepacb_server.models.options import FULL_SCALE, ModelOptions
from edgepacb_server.models.traits import Traits

SCALINGS = {
    "unit": None,  # the default for 8-bit frames
    "raw": ModelOptions(input_divisor=1),
    "raw BGR": ModelOptions(input_divisor=1, input_bgr=True),
    "ImageNet": IMAGENET,
}
_IMAGENET = "--input-mean 0.485,0.456,0.406 --input-std 0.229,0.224,0.225"
_USUAL_SCALINGS = {
    "detr-sigmoid": (
        f"put its preprocessor_config.json beside it, or give --input-divisor 255 for RT-DETR, and {_IMAGENET} for "
        "Deformable DETR"
    ),
    "mmdet": (
        "put the pipeline.json of MMDeploy's --dump-info beside it, or give the mean and std of its config: for most "
        f"models {_IMAGENET}, and for RTMDet --input-bgr --input-mean 0.406,0.456,0.485 --input-std 0.225,0.224,0.229"
    ),
    "tflite": "for pixels in [−1, 1], as SSD MobileNet takes, give --input-mean 0.5 --input-std 0.5",
}
_DETR_EDGES = (800, 1333)
_TRIAL_SIDE = 320


class Network(Adapter):
    """A model with a declared input. `size` is an image's height and width where that leaves them free."""

    _classical = False  # it is an exported estimator, for whose input there is no custom

    def __init__(
        self, name: str, inputs: Inputs, options: ModelOptions, traits: Traits, size: Size | None = None
    ) -> None:
        super().__init__(name, options, traits)
        self._inputs, self._size = inputs, size
        self._preprocessor = inputs.preprocessor(options, traits, size)

    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        """The frames' type settles the scaling that nothing else has: networks take sound from −1 to 1."""
        spec, options = super().spec_for(sample), self.options
        if self.traits.rate and spec.kind == "window":
            spec = replace(spec, rate=self.traits.rate)
        if sample is None and (spec.kind, spec.dtype) == ("window", "float32") and spec.channels <= 2:
            return replace(spec, full_scale=FULL_SCALE if options.scales else None if self._classical else 1)
        if not self._inputs.frames.real or options.input_divisor:
            return spec
        of_photos = max(options.input_mean) <= 1 if options.input_mean else self.traits.head and not options.scales
        if (spec.kind, spec.dtype) == ("image", "uint16") and of_photos and not options.dtype:
            return replace(spec, dtype="uint8")
        if not options.scales:
            sound = spec.dtype == "int16" and bool(spec.rate or (sample and sample.rate))
            self._require_known_scale(spec, sound=sound)
            if sound:
                self.options = replace(options, input_divisor=FULL_SCALE)
                self._preprocessor = self._inputs.preprocessor(self.options, self.traits, self._size)
        return spec

    def _require_known_scale(self, spec: FrameSpec, *, sound: bool) -> None:
        if self._classical and (spec.dtype == "uint8" or sound):
            raise UsageError(
                f"nothing shows what samples {self.name} was fitted on. Give --input-divisor 1 if they were raw, and "
                f"--input-divisor {FULL_SCALE if sound else 255} if full scale was 1"
            )
        if spec.kind == "image" and spec.dtype in ("uint16", "int16", "int32"):
            raise UsageError(
                f"nothing shows how {self.name} takes {spec.dtype} images. If it was trained on ordinary pictures, "
                "give --dtype uint8; if on [0, 1], the value of white, as in --input-divisor 65535; if on raw counts, "
                "--input-divisor 1"
            )


def prepared(
    model: str, inputs: Inputs, options: ModelOptions, traits: Traits, recipe: Recipe
) -> tuple[ModelOptions, Traits]:
    """The options and traits that follow the model's `recipe`, and for what that leaves open, its family."""
    if traits.head:
        name, pixels = traits.head.name, FAMILIES[traits.head.name].pixels
        if not (pixels or recipe.scaling or options.scales or not inputs.frames.real):
            raise UsageError(f"nothing shows how {model} takes its pixels; {_USUAL_SCALINGS[name]}")
        edges = _DETR_EDGES if name.startswith("detr") and not recipe.fit else ()
        recipe = recipe.over(Recipe(SCALINGS[pixels or "unit"], edges=edges))
    return follow(recipe, inputs, options, traits)


def trial(model: str, inputs: Inputs, options: ModelOptions, run: Callable[[NDArray[Any]], Mapping[str, Any]]) -> Clues:
    """Clues whose answer is to a dark, noisy image. The model is run only if that is asked for."""
    batch, *sizes = inputs.frames.dims if inputs.frames.dims and inputs.take_images else (1, None, None, None)
    last = options.layout == "nhwc" or (not options.layout and sizes[2] in (1, 3) and sizes[0] not in (1, 3))
    channels, height, width = (sizes[2], *sizes[:2]) if last else sizes
    usual = (*(options.shape or ()), _TRIAL_SIDE, _TRIAL_SIDE)
    size = (height or usual[0], width or usual[1])

    @cache
    def answer() -> Mapping[str, Any]:
        shape = (*size, channels or 3) if last else (channels or 3, *size)
        image = np.random.default_rng(0).random((batch or 1, *shape)) * (0.2 if inputs.frames.real else 50)
        try:
            return run(image.astype(inputs.frames.type))
        except Exception as error:
            raise ModelError(f"{model} failed on an image of {shape}: {describe(error)}; give its --shape") from error

    return Clues(answer, size, inputs.take_images)
