"""Argument types that several commands share."""

import argparse
import math
from pathlib import Path

from edgepacb.text import parse_size


def size(text: str) -> int:
    if value := parse_size(text):
        return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a size; write it like 500MB or 2GiB")


def file(text: str) -> Path:
    if text == "-":
        raise argparse.ArgumentTypeError("- does not stand for a pipe here; name a file")
    return Path(text)


def seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a time; give a number of seconds")
