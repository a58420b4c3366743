"""What a sensor learns of each frame."""

from dataclasses import dataclass
from typing import TypeAlias

Label: TypeAlias = int | float | str | bool


@dataclass(frozen=True, slots=True)
class Result:
    index: int  # the frame's position in its source
    name: str | None
    captured_at: float  # Unix seconds
    label: Label  # the model's class value, else its column number
    class_name: str
    score: float  # the label's probability where the model gives one, else its score
    code_length: int  # payload bytes, all rounds together
    sigma2: float  # mean squared error of the frame that the server classified
    rounds: int
    certified: bool  # False once the server's audits have shown that the certificate no longer holds
