"""The preprocessing and class names of the DETR family, from the files that Hugging Face exports beside a model."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models.inputs.signature import TensorInfo
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.traits import Traits

_PROCESSOR = "preprocessor_config.json"
_DEFAULTS: dict[str, Any] = {  # those of DetrImageProcessor
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": (0.485, 0.456, 0.406),
    "image_std": (0.229, 0.224, 0.225),
    "do_resize": True,
    "size": {"shortest_edge": 800, "longest_edge": 1333},
}


def read_config(path: Path) -> dict[str, Any]:
    """Empty where there is no such file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"cannot read {path}, which describes the model ({error}); mend it or remove it") from None


def with_detr_preprocessing(
    options: ModelOptions, traits: Traits, frames: TensorInfo, folder: Path | None = None
) -> tuple[ModelOptions, Traits]:
    """Scaling and size as the model's own processor has them, except where the user gave either."""
    if not (traits.head and traits.head.name.startswith("detr")):
        return options, traits
    config = _DEFAULTS | (read_config(folder / _PROCESSOR) if folder else {})
    try:
        if frames.real and not (options.input_divisor or options.input_mean or options.input_std):
            options = replace(options, input_divisor=1 / config["rescale_factor"] if config["do_rescale"] else 1)
            if config["do_normalize"]:
                options = replace(options, input_mean=config["image_mean"], input_std=config["image_std"])
        free = not options.shape and frames.dims and frames.dims[2:] == (None, None)
        if config["do_resize"] and free and traits.head.box_units == "shares":  # which no resizing moves
            match config["size"]:
                case {"height": int(height), "width": int(width)}:
                    options = replace(options, shape=(height, width, 3))
                case {"shortest_edge": int(shortest), "longest_edge": int(longest)} if 0 < shortest <= longest:
                    traits = replace(traits, edges=(shortest, longest))
                case size:
                    raise ModelError(f"{_PROCESSOR} gives the size {size}, which edgepacb cannot follow; give --shape")
    except (UsageError, TypeError, ZeroDivisionError) as error:
        raise ModelError(f"cannot follow the model's {_PROCESSOR} ({error}); mend it or remove it") from None
    return options, traits
