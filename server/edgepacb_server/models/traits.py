"""What is settled about a model when it is first loaded, and then kept in its bundle."""

from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class HeadFormat:
    """The way in which one detector's outputs hold its boxes."""

    name: str
    outputs: tuple[str, ...]  # in the order in which the head's decoder takes them
    classes: int | None
    nms_iou: float | None
    box_format: str
    box_units: str | None  # None until the first boxes are seen


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The facts about a model that are not the user's options.

    Nothing is settled anew when a bundle opens, so its model runs as it did when it was certified.
    """

    values: bool = False  # it gives measurements, which may be whole numbers
    exact_int8: bool = False  # onnxruntime must not let 8-bit products saturate
    shifted_margins: bool = False  # an estimator's margins are measured from its own threshold
    head: HeadFormat | None = None
    class_names: tuple[str, ...] = ()  # from a file beside the model
    edges: tuple[int, ...] = ()  # images reach the model with this shorter side, unless the longer would exceed that

    def pack(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        traits = _with_tuples(packed)
        if "head" in traits:
            traits["head"] = HeadFormat(**_with_tuples(traits["head"]))
        return cls(**traits)


def _with_tuples(packed: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in packed.items()}
