"""Argument types that several commands share."""

import argparse
import math
import re
from pathlib import Path

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt]?)(i?)b?", re.IGNORECASE)


def size(text: str) -> int:
    """Bytes, as in 4096, 500MB or 2GiB."""
    found = _SIZE.fullmatch(text.strip())
    if found and (
        value := int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".find(found[2].lower() or " "))
    ):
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
