"""What is settled about a model when it is first loaded, and then kept in its bundle."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from edgepacb.frames.spec import Fit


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

    Nothing is settled anew when a bundle opens, so its model runs as it did when it was certified. A trait that is not
    set is not stored and does nothing, so a new one needs no migration.
    """

    values: bool = False  # it gives measurements, which may be whole numbers
    exact_int8: bool = False  # onnxruntime must not let 8-bit products saturate
    shifted_margins: bool = False  # an estimator's margins are measured from its own threshold
    head: HeadFormat | None = None
    own_min_score: float = 0.0  # the least score that the detector was exported to give
    class_names: tuple[str, ...] = ()  # from a file beside the model
    fit: Fit | None = None  # how its training images were brought to size
    edges: tuple[int, ...] = ()  # images reach the model with this shorter side, unless the longer would exceed that
    uncropped: tuple[int, ...] = ()  # images are brought to this height and width,
    cropped: tuple[int, ...] = ()  # and this much of their centre reaches the model
    resample: str | None = None  # Pillow's filter for that resizing
    rate: int | None = None  # it takes sound, at this many samples a second
    standardised: bool = False  # each window reaches it with a mean of 0 and a variance of 1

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
