"""The options with which a user describes a model, and their flags."""

import argparse
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Any

from edgepacb.errors import UsageError
from edgepacb.frames import DTYPES
from edgepacb.sources.options import flag
from edgepacb_server.models.detectors.families import FAMILIES

# n: batch, h and w: height and width, t: time, c: channels, f: the whole frame, flattened
LAYOUTS = ("nchw", "nhwc", "nhw", "ntc", "nct", "nf", "chw", "hwc", "hw", "tc", "ct", "f")
INPUT_TYPES = ("float32", "float64", "float16", "uint8", "int8", "uint16", "int16", "int32", "int64")
HEADS = tuple(FAMILIES)
BOX_FORMATS = ("xyxy", "yxyx", "xywh", "cxcywh")
BOX_UNITS = ("pixels", "shares")
HEAD_OPTIONS = ("head", "box_format", "box_units")
FULL_SCALE = 1 << 15  # of sound, which is read as int16


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What a user says of a model where it does not say itself. Each field is a flag in docs/models.md."""

    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    layout: str | None = None
    input_divisor: float | None = None
    input_mean: tuple[float, ...] | None = None
    input_std: tuple[float, ...] | None = None
    input_bgr: bool = False
    input_type: str | None = None
    model_output: str | None = None
    model_batch: int | None = None
    model_timeout: float | None = None
    head: str | None = None
    box_format: str | None = None
    box_units: str | None = None

    def __post_init__(self) -> None:
        for name, convert in _CONVERTERS.items():
            if (value := getattr(self, name)) is not None:
                try:
                    object.__setattr__(self, name, convert(value))
                except (TypeError, ValueError) as error:
                    raise UsageError(f"{flag(name)} cannot be {value!r}: {error}") from None

    @property
    def scales(self) -> bool:
        return bool(self.input_divisor or self.input_mean or self.input_std)

    @property
    def scaling_flags(self) -> str:
        given = {name: value for name, value in self.pack().items() if name in ("input_mean", "input_std")}
        flags = [f"{flag(name)} {','.join(map(str, value))}" for name, value in given.items()]
        return " ".join([f"--input-divisor {self.input_divisor or 1:g}", *flags] + ["--input-bgr"] * self.input_bgr)

    def allow_only(self, names: tuple[str, ...], kind_of_model: str) -> None:
        """An option that a model would ignore is refused, since the user believes that it acts."""
        for field in fields(self):
            if field.name not in names and getattr(self, field.name) != field.default:
                raise UsageError(f"{flag(field.name)} does not apply to {kind_of_model}; leave it out")

    def pack(self) -> dict[str, Any]:
        """Only what is set, so that a later option leaves the identity of older bundles alone."""
        given = {name: value for name, value in asdict(self).items() if value is not None and value is not False}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the model's input", "needed only where the model does not say").add_argument
    add("--shape", metavar="H,W[,C]", help="shape of a frame, channels last; for windows, SAMPLES[,CHANNELS]")
    add("--input-divisor", metavar="D", help="divide samples by this (default: 255 for pixels, 32768 for sound)")
    add("--input-mean", metavar="M,M,M", help="then subtract this: one number, or one for each channel")
    add("--input-std", metavar="S,S,S", help="then divide by this: one number, or one for each channel")
    add("--input-bgr", action="store_true", help="the model expects blue, green, red; mean and std follow that order")
    add = parser.add_argument_group("an unusual model", "a message asks for these where they are needed").add_argument
    add("--layout", metavar="AXES", help=f"axes of the model's input: {', '.join(LAYOUTS)}")
    add("--dtype", metavar="TYPE", help=f"type in which frames travel: {', '.join(DTYPES)}")
    add("--model-output", metavar="NAME", help="the output that holds the scores, where there are several")
    add("--model-batch", metavar="N", help="the most frames to give the model in one call")
    add("--head", metavar="NAME", help=f"a detector's kind of output: {', '.join(HEADS)}")
    add("--box-format", metavar="FORMAT", help=f"the four numbers of a detector's box: {', '.join(BOX_FORMATS)}")
    add("--box-units", metavar="UNITS", help="whether a detector's boxes are in pixels, or in shares of the frame")
    add("--input-type", metavar="TYPE", help="type of a remote model's input, if it publishes none (default: float32)")
    add("--model-timeout", metavar="SECONDS", help="how long to wait for a remote model's answer (default: 30)")


def model_options(args: argparse.Namespace) -> ModelOptions:
    return ModelOptions(**{field.name: getattr(args, field.name) for field in fields(ModelOptions)})


def _numbers(value: Any) -> tuple[float, ...]:
    """From a number, a sequence of them, or text such as `0.5,0.5` or `28x28`."""
    if isinstance(value, str):
        value = value.strip("()[] ,").replace("x", ",").replace("×", ",").split(",")
    try:
        numbers = tuple(map(float, value if hasattr(value, "__len__") else [value]))
    except ValueError:
        raise ValueError("give numbers with commas between them") from None
    if not numbers or not all(map(math.isfinite, numbers)):
        raise ValueError("give finite numbers")
    return numbers


def _positives(value: Any, most: float = math.inf) -> tuple[float, ...]:
    numbers = _numbers(value)
    if len(numbers) > most:
        raise ValueError("give one number" if most == 1 else f"give at most {most} numbers")
    if min(numbers) <= 0:
        raise ValueError("it must be above 0")
    return numbers


def _counts(value: Any, most: int) -> tuple[int, ...]:
    numbers = _positives(value, most)
    if not all(number.is_integer() for number in numbers):
        raise ValueError("it must be whole")
    return tuple(map(int, numbers))


def _choice(value: Any, choices: tuple[str, ...]) -> str:
    name = str(getattr(value, "__name__", value)).lower()  # `numpy.uint8` is as good as "uint8"
    if name not in choices:
        raise ValueError(f"choose from {', '.join(choices)}")
    return name


_CONVERTERS: dict[str, Callable[[Any], object]] = {
    "shape": lambda value: _counts(value, 3),
    "dtype": lambda value: _choice(value, DTYPES),
    "layout": lambda value: _choice(value, LAYOUTS),
    "input_divisor": lambda value: _positives(value, 1)[0],
    "input_mean": _numbers,
    "input_std": _positives,
    "input_type": lambda value: _choice(value, INPUT_TYPES),
    "model_batch": lambda value: _counts(value, 1)[0],
    "model_timeout": lambda value: _positives(value, 1)[0],
    "head": lambda value: _choice(value, HEADS),
    "box_format": lambda value: _choice(value, BOX_FORMATS),
    "box_units": lambda value: _choice(value, BOX_UNITS),
}
