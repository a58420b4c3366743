"""What a sensor learns of each frame."""

import json
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgepacb.text import printable

Label: TypeAlias = int | float | str | bool


@dataclass(frozen=True, slots=True)
class Detection:
    """One object that a detector found."""

    label: Label
    class_name: str
    score: float
    box: list[float]  # x1, y1, x2, y2, in the pixels of the frame as the sensor read it


@dataclass(frozen=True, slots=True)
class Result:
    """A frame's answer, and what it cost. The fields that belong to other tasks are None."""

    index: int  # the frame's position in its source
    name: str | None
    captured_at: float  # Unix seconds
    label: Label | None = None  # the model's class value, else its column number; for an alarm, 1 or 0
    class_name: str | None = None
    score: float | None = None  # the label's probability where the model gives one, else its score
    code_length: int = 0  # payload bytes, all rounds together
    sigma2: float = 0.0  # mean squared error of the frame that the model saw
    rounds: int = 0
    certified: bool = True  # whether a proved bound on flips covers this answer
    labels: list[Label] | None = None  # the classes at or over their thresholds
    class_names: list[str] | None = None  # of those
    value: float | list[float] | None = None
    detections: list[Detection] | None = None
    answer: str | NDArray[Any] | None = None  # under a distance; an array of over 256 bytes comes only if asked for
    words: str = field(default="", repr=False, compare=False)  # the answer for people, such as `2 person, 1 car`


def as_json(record: Any) -> dict[str, Any]:
    """Plain values from a result, a detection or a row of results, without the fields of other tasks."""
    names = record._fields if isinstance(record, tuple) else record.__slots__  # type: ignore[attr-defined]
    fields = {name: value for name in names if (value := getattr(record, name)) is not None or name == "name"}
    fields.pop("words", None)
    if "detections" in fields:
        fields["detections"] = list(map(as_json, fields["detections"]))
    if isinstance(fields.get("answer"), np.ndarray):
        fields["answer"] = fields["answer"].tolist()
    return fields


def json_line(result: Result) -> str:
    return json.dumps(as_json(result)) + "\n"


def text_line(result: Result) -> str:
    score = [] if result.score is None else [f"{result.score:.3f}"]
    cost = f"{result.code_length} bytes{'' if result.certified else ' (uncertified)'}"
    return "\t".join([printable(result.name or str(result.index)), printable(result.words), *score, cost]) + "\n"
