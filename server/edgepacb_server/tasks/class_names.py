"""Files of class names: one a line, perhaps each after its number."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.text import decode

# As in `0 cat`, `0: cat`, `0,cat`, `1. cat`, and the lines of a printed dictionary, `{0: 'cat',`.
_NUMBERED = re.compile(r"""\{?\s*["']?(?P<number>\d{1,5})["']?(?P<mark>\s*(?:[:,;=)\t]|\.\s)\s*|\s+)(?P<name>.+)""")
_QUOTED = re.compile(r"""(["'])(.*)\1\s*[,}]?""")


def read_class_names(names: Sequence[str] | str | os.PathLike[str] | None) -> Sequence[str] | None:
    """The names themselves, or those in a text file."""
    if not isinstance(names, str | os.PathLike):
        return names
    try:
        text = decode(Path(names).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {names}: {error.strerror}. Give --class-names a file, a name a line") from None
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t{}")]
    return _by_number(lines) or lines


def _by_number(lines: list[str]) -> list[str] | None:
    """The names in the order of their numbers, if those count from 0, perhaps with gaps, or from 1 with none."""
    found = [each for line in lines if (each := _NUMBERED.fullmatch(line))]
    names = {int(each["number"]): _unquoted(each["name"]) for each in found}
    if not names or len(names) < len(lines):
        return None
    if 0 in names:
        numbers = range(max(names) + 1)
    elif max(names) == len(names):
        numbers = range(1, len(names) + 1)
    else:
        return None
    units = {name.removesuffix("s") for name in names.values()}
    if len(units) == 1 < len(names) and found[0]["mark"] == " ":  # as in `1 star`, `2 stars`
        return None
    return [names.get(number, str(number)) for number in numbers]


def _unquoted(name: str) -> str:
    quoted = _QUOTED.fullmatch(name)
    return quoted[2] if quoted else name
