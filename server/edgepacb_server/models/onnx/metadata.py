"""What exporters write into an ONNX file's metadata: Ultralytics, YOLOv5 and RF-DETR."""

import ast
import json
from contextlib import suppress
from typing import Any

import onnx

from edgepacb_server.models.inputs.recipe import Recipe
from edgepacb_server.models.options import ModelOptions

_MOST_CLASSES = 100_000


def metadata(model: onnx.ModelProto) -> dict[str, Any]:
    """Its entries, and its `producer`. JSON and Python literals are parsed, and other text stays text."""
    return {"producer": model.producer_name} | {entry.key: _literal(entry.value) for entry in model.metadata_props}


def stated_names(stated: dict[str, Any]) -> tuple[str, ...] | None:
    match stated:
        case {"rfdetr_inference": {"class_id_to_name": names}} | {"names": names}:
            return listed_names(names)
    return None


def listed_names(names: object) -> tuple[str, ...] | None:
    """Class names from a list, or from a mapping of columns, where one that is left out goes by its number."""
    if isinstance(names, dict) and all(str(column).isdecimal() and int(column) < _MOST_CLASSES for column in names):
        numbered = {int(column): name for column, name in names.items()}
        names = [numbered.get(column, column) for column in range(max(numbered, default=-1) + 1)]
    return tuple(map(str, names)) if isinstance(names, list | tuple) and names else None


def stated_recipe(stated: dict[str, Any]) -> Recipe:
    match stated, image_size(stated):
        case {"rfdetr_inference": {"means": means, "stds": stds}}, _:
            return Recipe(ModelOptions(input_divisor=255, input_mean=means, input_std=stds))
        case {"task": "classify"}, (height, width) if height == width:  # Ultralytics stretches to any other size
            return Recipe(fit="crop")
    return Recipe()


def image_size(stated: dict[str, Any]) -> tuple[int, int] | None:
    """Height and width."""
    match [size, size] if isinstance(size := stated.get("imgsz"), int) else size:
        case [int(height), int(width)] if min(height, width) > 0:
            return height, width
    return None


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(text)
    return text
