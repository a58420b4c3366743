"""How a model's makers prepared its input, and following that wherever the user has not spoken."""

from dataclasses import replace
from typing import NamedTuple

from edgepacb.frames.spec import Fit
from edgepacb_server.models.inputs.signature import Inputs
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.traits import Traits

IMAGENET = ModelOptions(input_divisor=255, input_mean=(0.485, 0.456, 0.406), input_std=(0.229, 0.224, 0.225))


class Recipe(NamedTuple):
    """What a model's files, or its family, say of its input. The fields that `Traits` has are explained there."""

    scaling: ModelOptions | None = None  # of 8-bit pixels: only the divisor, mean, std and order of the channels
    size: tuple[int, int] | None = None  # the height and width that reach the model
    fit: Fit | None = None
    edges: tuple[int, ...] = ()
    uncropped: tuple[int, ...] = ()
    resample: str | None = None
    rate: int | None = None
    standardised: bool = False

    def over(self, other: "Recipe") -> "Recipe":
        """This recipe, with what it leaves open taken from `other`."""
        return Recipe(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]


def follow(recipe: Recipe, inputs: Inputs, options: ModelOptions, traits: Traits) -> tuple[ModelOptions, Traits]:
    """The user's scaling replaces the recipe's as a whole, and so does the user's shape its sizes."""
    traits = replace(traits, fit=recipe.fit, rate=recipe.rate, standardised=recipe.standardised and not options.scales)
    if (scaling := recipe.scaling) and inputs.frames.real and not options.scales:
        options = replace(
            options, input_divisor=scaling.input_divisor, input_mean=scaling.input_mean, input_std=scaling.input_std
        )
        options = replace(options, input_bgr=options.input_bgr or scaling.input_bgr, dtype=options.dtype or "uint8")
    if options.shape or not (dims := inputs.frames.dims) or len(dims) != 4:
        return options, traits
    free = dims[2:] == (None, None)
    if recipe.size and recipe.uncropped and (free or recipe.size in (dims[2:], dims[1:3])):
        traits = replace(traits, uncropped=recipe.uncropped, cropped=recipe.size, resample=recipe.resample)
    elif recipe.size and free:
        options = replace(options, shape=(*recipe.size, dims[1] or 3))
    elif free and traits.head and traits.head.box_units == "shares":  # which no resizing moves
        traits = replace(traits, edges=recipe.edges)
    return options, traits
