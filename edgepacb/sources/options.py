"""The options for reading a source, and their flags, which `train`, `calibrate`, `evaluate` and `agent` share."""

import argparse
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from edgepacb.errors import UsageError
from edgepacb.frames import Kind
from edgepacb.frames.spec import checked_rate


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """The options for reading a source. Each field is the flag of the same name in docs/sources.md or a linked page."""

    kind: Kind | None = None
    classes: Sequence[int | float | str] | None = None
    limit: int | None = None
    bgr: bool = False
    levels: tuple[float, float] | None = None
    watch: bool = False
    fps: float | None = None
    frame_rate: float | None = None
    track: int | None = None
    camera_password_file: str | os.PathLike[str] | None = None
    camera_ca: str | os.PathLike[str] | None = None
    camera_insecure: bool = False
    window: int | None = None
    stride: int | None = None
    pad: bool = False
    sample_rate: int | None = None
    full_scale: float | None = None
    columns: Sequence[int | str] | None = None
    label_column: int | str | None = None
    time_column: int | str | None = None
    time_format: str | None = None
    header_line: int | None = None
    delimiter: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for name, least in (("limit", 1), ("window", 1), ("stride", 1), ("track", 1), ("header_line", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise UsageError(f"{flag(name)} is {value}; give a whole number from {least} up")
        for name in ("classes", "columns"):
            if (value := getattr(self, name)) is not None and (isinstance(value, str) or len(value) == 0):
                raise UsageError(f"{flag(name)} is {value!r}; give a list of one or more")
        if self.kind not in (None, "image", "window"):
            raise UsageError(f"--kind is {self.kind!r}; use image or window")
        for name in ("fps", "frame_rate", "full_scale"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise UsageError(f"{flag(name)} is {value}; give a number above 0")
        if self.levels is not None and not (len(self.levels) == 2 and 0 < self.levels[1] - self.levels[0] < math.inf):
            raise UsageError(f"--levels is {self.levels}; give the value for black and a higher one for white")
        if self.camera_ca is not None and self.camera_insecure:
            raise UsageError("--camera-insecure turns off the check that --camera-ca is for; give only one of them")
        if self.stride is not None and self.window is None:
            raise UsageError("--stride is the step between windows; give --window too")
        if self.pad and (self.window is None or self.stride is not None):
            raise UsageError("--pad makes each file one window; give its length with --window, and no --stride")
        object.__setattr__(self, "sample_rate", checked_rate(self.sample_rate))
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(f"--delimiter is {self.delimiter!r}; give one character, or tab or space")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal is {self.decimal!r}; give . or ,")

    def of_one_file(self) -> "SourceOptions":
        """Without the options that change neither a frame nor its position in its file."""
        return replace(self, kind=None, classes=None, limit=None, watch=False)

    def given(self) -> dict[str, object]:
        """The options that differ from their defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not each.default}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading frames").add_argument
    add("--fps", type=float, metavar="RATE", help="video, camera: take at most RATE frames a second")
    add("--window", type=int, metavar="N", help="sound, CSV, a long .npy: make each frame of N samples or rows")
    add("--watch", action="store_true", help="folder: go on to take new images and clips as they arrive")
    add("--classes", type=_names, metavar="A,B", help="keep only the frames with these labels")
    add("--limit", type=int, metavar="N", help="stop after N frames")

    add = parser.add_argument_group("cameras").add_argument
    add("--camera-password-file", metavar="FILE", help="the password of the USER in rtsp://USER@HOST/…")
    add("--camera-ca", metavar="FILE", help="https, rtsps: trust the certificates in this PEM file, not the system's")
    add("--camera-insecure", action="store_true", help="https, rtsps: accept any certificate, even an impostor's")

    add = parser.add_argument_group("pictures and arrays").add_argument
    add("--levels", type=_numbers, metavar="LOW,HIGH", help="make pictures 8-bit, with LOW black and HIGH white")
    add("--bgr", action="store_true", help="arrays: colour frames are in OpenCV's channel order")
    add("--kind", choices=("image", "window"), help="what the frames are, where their shape leaves doubt")

    add = parser.add_argument_group("windows").add_argument
    add("--stride", type=int, metavar="N", help="start a window every N samples or rows (default: its length)")
    add("--pad", action="store_true", help="sound, .npy: each file is one window, cut or padded with zeros at its end")
    add("--sample-rate", type=int, metavar="HZ", help="sound: resample to this rate; arrays: they are sound at it")

    add = parser.add_argument_group("unusual recordings", "a message asks for these where they are needed").add_argument
    add("--track", type=int, metavar="N", help="the one to read, of several cameras or microphones in a file")
    add("--frame-rate", type=float, metavar="RATE", help="frames a second of a video that does not state them")
    add("--full-scale", type=float, metavar="LEVEL", help="the loudest sample, for sound saved as floats (default: 1)")

    add = parser.add_argument_group("CSV (columns go by name, or by number from 1)").add_argument
    add("--columns", type=_names, metavar="A,B,4-6", help="the channels (default: numbers, but for time and label)")
    add("--label-column", metavar="COLUMN", help="the labels (default: found by its name)")
    add("--time-column", metavar="COLUMN", help="the times (default: found by its name or its values)")
    add("--time-format", metavar="FORMAT", help="as strptime's '%%d/%%m/%%Y %%H:%%M', or dmy, mdy, s, ms, excel")
    add("--header-line", type=int, metavar="N", help="the line that names the columns, 0 for none (default: found)")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="a character, tab or space (default: found)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or , (default: found)")


def source_options(args: argparse.Namespace) -> SourceOptions:
    given = {each.name: value for each in fields(SourceOptions) if (value := getattr(args, each.name)) is not None}
    return SourceOptions(**given)


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def _numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError("give two numbers, as in 27315,31315") from None


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
