"""What stands around the numbers of a column, as in "ax: 1.5", "$1.50", "21 °C" or "<1.5"."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from edgepacb.sources.tables import cells

_LONGEST = 100  # characters
_SIGN_BEFORE_CURRENCY = re.compile(r"^([-+−])([$¢-¥₠-⃀] ?)")
_DECORATED = re.compile(
    r"""
    (?P<before>
        (?: (?: [^\d:=] | (?<=[^\W\d])\d+ )+ [:=] )?   # a name, whose digits follow a letter
        (?: -+> | [^\w.,;\t−–-] )*?                    # symbols, none of which could be a sign or a decimal mark
    )
    (?! 0x ) (?P<number> (?> [-+−–]? [.,]? \d (?: [\d.,'\u2019\u00a0\u202f]* \d )? (?: e[-+]?\d+ )? ) )
    (?! \s*[/−–-] ) (?P<after>
        \s* (?: [^\d\s,;|] | (?<=[a-z^])-?[23] ){0,12}  # a unit, such as m/s2
        [^\w,|]* ,?
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")
_NAME = re.compile(r"(?!.*\d[.,]\d)[^\W\d][^:=]*", re.DOTALL)


class Decoration(NamedTuple):
    """The text before and after a number, without its spaces."""

    before: str = ""
    after: str = ""

    def remove(self, cell: str) -> str:
        """The bare number if it is decorated like this, or else the cell as it is."""
        found = parse(cell) if self != PLAIN else None
        return found[1] if found and found[0] == self else cell


PLAIN = Decoration()


def parse(cell: str) -> tuple[Decoration, str] | None:
    """A cell that holds one number, taken apart."""
    found = len(cell) < _LONGEST and _DECORATED.fullmatch(_SIGN_BEFORE_CURRENCY.sub(r"\2\1", cells.tidy(cell)))
    if found and cells.is_number(found["number"]):
        return Decoration(*("".join(found[side].split()) for side in ("before", "after"))), found["number"]
    return (PLAIN, cell) if cells.is_number(cell) else None


def shared_by(column: Sequence[str]) -> Decoration:
    """The decoration of most of a column's cells. Brackets are a minus unless some hold a sign, as "(-5)" does."""
    odd = {found[0] for cell in set(column) if not cells.is_number(cell) and (found := parse(cell))}
    if not odd:
        return PLAIN
    filled = [cell for cell in column if not cells.is_missing(cell)]
    ((commonest, count),) = Counter(found[0] for found in map(parse, filled) if found).most_common(1)
    return commonest if commonest in odd and 2 * count > len(filled) else PLAIN


def has_digits(cell: str) -> bool:
    return _DIGIT.search(cell) is not None and not cells.is_missing(cell) and not cells.is_time(cell)


def could_be_name(cell: str) -> bool:
    """Whether its digits could be those of "class_2" or "Room 101", rather than of a reading."""
    return _NAME.fullmatch(cells.tidy(cell)) is not None


def holds_reading(text: str) -> bool:
    return has_digits(text) and not could_be_name(text)
