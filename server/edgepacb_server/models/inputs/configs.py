"""The files that exporters leave beside a model: those of Hugging Face, timm and MMDeploy."""

import json
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Resampling

from edgepacb.errors import UsageError
from edgepacb.frames.spec import Fit
from edgepacb_server.errors import ModelError
from edgepacb_server.models.inputs.recipe import IMAGENET, Recipe
from edgepacb_server.models.options import ModelOptions

logger = logging.getLogger(__name__)

_SQUARE_BEFORE_CROP = ("deit", "beit", "efficientnet")  # for other processors, one number is the shorter side
_CONVNEXT_STRETCHES_FROM = 384
_LEVIT_CROP = 224 / 256
_LONGEST_SIDE = 4096
_UNSCALED_DETRS = ("rt_detr", "rt_detr_v2", "d_fine")


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """Empty where there is no such file. The Hugging Face hub keeps a model in `onnx/`, below its other files."""
    path = folder / name
    if not path.exists() and folder.absolute().name == "onnx":
        path = folder.absolute().parent / name
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"cannot read {path}, which describes the model ({error}); mend it or remove it") from None


def recipe_beside(folder: Path, *, images: bool) -> Recipe:
    """What the first file that speaks of the model's input says of it."""
    readers = {"preprocessor_config.json": _image_processor, "config.json": _model_config, "pipeline.json": _mmdeploy}
    for name, read in (readers if images else {"preprocessor_config.json": _sound_processor}).items():
        try:
            if (config := read_config(folder, name)) and (recipe := read(config)):
                logger.info("preparing the model's input as its %s says", name)
                return recipe
        except (UsageError, AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise ModelError(
                f"cannot follow the model's {name} ({error}); remove it, and give --shape and the scaling yourself"
            ) from None
    return Recipe()


def _image_processor(config: dict[str, Any]) -> Recipe | None:
    if "sampling_rate" in config:  # the images are spectrograms, which the user makes
        return None
    divisor = 1 / config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    bgr = config.get("do_flip_channel_order", config.get("do_flip_channels", False))
    scaling = ModelOptions(input_divisor=divisor, input_bgr=bool(bgr))
    if config.get("do_normalize", not bgr):  # only MobileViT's flips channels, and it never normalises
        given: dict[str, Any] = {"image_mean": IMAGENET.input_mean, "image_std": IMAGENET.input_std} | config
        mean = np.add(given["image_mean"], config.get("rescale_offset", 0))  # these two are EfficientNet's
        std = np.power(given["image_std"], 1 + config.get("include_top", 0))
        scaling = replace(scaling, input_mean=tuple(mean.flat), input_std=tuple(std.flat))
    if not config.get("do_resize", True):
        return Recipe(scaling, fit="stretch")
    recipe = _geometry(config) if "size" in config else Recipe()
    return recipe._replace(scaling=scaling, resample=Resampling(config.get("resample", 2)).name)


def _geometry(config: dict[str, Any]) -> Recipe:
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type")).lower()
    crop = _sides(config["crop_size"]) if config.get("do_center_crop") else None
    share = _LEVIT_CROP if kind.startswith("levit") else config.get("crop_pct")
    size = config["size"]
    if isinstance(size, int) and "max_size" in config:
        size = {"shortest_edge": size, "longest_edge": config["max_size"]}
    elif isinstance(size, int) and (share or crop) and not kind.startswith(_SQUARE_BEFORE_CROP):
        size = {"shortest_edge": size}
    match size:
        case {"shortest_edge": int(shortest), "longest_edge": int(longest)} if 0 < shortest <= longest:
            return Recipe(edges=(shortest, longest))
        case {"shortest_edge": int(side)} if kind.startswith("convnext") and side >= _CONVNEXT_STRETCHES_FROM:
            return Recipe(size=(side, side))
        case {"shortest_edge": int(side)} if share or crop:
            return _cropping(crop or (side, side), (int(side / (share or 1)),) * 2, "crop")
        case {"max_height": int(height), "max_width": int(width)}:
            return Recipe(size=(height, width), fit="corner")
    return _cropping(crop or _sides(size), _sides(size), None)


def _cropping(size: tuple[int, int], uncropped: tuple[int, ...], fit: Fit | None) -> Recipe:
    if min(size) < 1 or any(side > whole or whole > _LONGEST_SIDE for side, whole in zip(size, uncropped, strict=True)):
        raise ValueError(f"it cuts {size} out of {uncropped}")
    return Recipe(size=size, fit=fit, uncropped=() if uncropped == size else uncropped)


def _sides(size: Any) -> tuple[int, int]:
    match size:
        case int(side):
            return side, side
        case {"height": int(height), "width": int(width)} | [int(height), int(width)]:
            return height, width
    raise ValueError(f"its size is {size}")


def _model_config(config: dict[str, Any]) -> Recipe | None:
    if config.get("model_type") in _UNSCALED_DETRS:
        return Recipe(ModelOptions(input_divisor=255), size=(640, 640))
    if not (timm := config.get("pretrained_cfg")):
        return None
    size = _sides(timm["input_size"][1:])
    uncropped = tuple(math.floor(side / timm.get("crop_pct", 1)) for side in size)
    return _cropping(size, uncropped, None if timm.get("crop_mode") == "squash" else "crop")._replace(
        scaling=ModelOptions(input_divisor=255, input_mean=timm["mean"], input_std=timm["std"]),
        resample=Resampling[timm.get("interpolation", "bilinear").upper()].name,
    )


def _mmdeploy(config: dict[str, Any]) -> Recipe | None:
    tasks = config.get("pipeline", {}).get("tasks", ())
    steps = {step["type"]: step for task in tasks for step in task.get("transforms", ())}
    if not (normalize := steps.get("Normalize")):
        return None
    bgr = not normalize.get("to_rgb", True)
    scaling = ModelOptions(input_divisor=1, input_mean=normalize["mean"], input_std=normalize["std"], input_bgr=bgr)
    if "CenterCrop" in steps:
        side = steps["ResizeEdge"]["scale"] if "ResizeEdge" in steps else max(steps["Resize"]["size"])
        return _cropping(_sides(steps["CenterCrop"]["crop_size"]), (side, side), "crop")._replace(scaling=scaling)
    if "LetterResize" in steps:
        return Recipe(scaling, fit="letterbox")
    return Recipe(scaling, fit="corner" if steps.get("Resize", {}).get("keep_ratio") else "stretch")


def _sound_processor(config: dict[str, Any]) -> Recipe | None:
    """A processor with more features than one makes spectrograms, and the user's frames are then those."""
    if config.get("feature_size") != 1 or "sampling_rate" not in config:
        return None
    return Recipe(rate=int(config["sampling_rate"]), standardised=bool(config.get("do_normalize")))
