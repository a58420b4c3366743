"""Finds, from a table's first lines, its delimiter, its header and where its rows begin."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from edgepacb.errors import InputError
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.tables import cells, decorations
from edgepacb.sources.tables.decorations import PLAIN, Decoration
from edgepacb.sources.tables.lines import Line, is_noise

Content: TypeAlias = Literal["number", "time", "text", "empty"]

_DELIMITERS = "\t;,| \n"  # the likeliest first; no cell is split at the last, which leaves one column
_VOTING_LINES = 60
_HEADER_BY_COUNT = 8  # with fewer columns, a row's number and its readings may chance to be 0, 1, 2
_COMMENT = re.compile(r"\s*(```|#(?![A-Z/0]+[!?]|N/A))")

logger = logging.getLogger(__name__)


class Row(NamedTuple):
    """One of the first lines, split into cells."""

    number: int
    cells: list[str]  # tidied and undecorated, without the empty ones at the end


class TableLayout(NamedTuple):
    """How a table is written, as its first lines show."""

    delimiter: str
    names: list[str] | None
    contents: list[Content]  # one for each column
    decorations: list[Decoration]  # likewise
    rows: list[Row]  # the rows of data among the first lines


def is_comment(text: str) -> bool:
    return _COMMENT.match(text) is not None


def ends_in_data(sample: Sequence[Line], options: SourceOptions) -> bool:
    """Whether the last line looks like a row of data, rather than a device's greeting such as "Firmware 2"."""
    for delimiter in options.delimiter or _DELIMITERS:
        *before, row = (_row(line, delimiter).cells for line in sample[-2:])
        if (shown := _decorations_in(row)) != [PLAIN] * len(row):  # one line cannot tell "ax: 2" from "Firmware: 2"
            if [_decorations_in(each) for each in before] == [shown]:
                return not is_comment(sample[-1].text)
            if delimiter != " " and delimiter in sample[-1].text:
                return False
        numbers = sum(map(cells.is_number, row))
        aligned = delimiter != " " and [len(each) for each in before] == [len(row)]
        if 2 * numbers > len(row) or (numbers and aligned):
            return not is_comment(sample[-1].text)
    return False


def find_layout(sample: Sequence[Line], title: str, options: SourceOptions) -> TableLayout:
    below = [line for line in sample if line.number > (options.header_line or 0) and not is_comment(line.text)]
    delimiter = options.delimiter or _delimiter(below[-_VOTING_LINES:])
    rows, decorated = _undecorate([row for line in below if (row := _row(line, delimiter)).cells])
    body = _body(rows)
    if not body:
        last = next((line for line in reversed(sample) if decorations.has_digits(line.text)), None)
        example = f" (line {last.number} is {last.text[:60]!r})" if last else ""
        raise InputError(f"{title} has no rows of numbers{example}; give CSV in a form that docs/tables.md lists")
    contents = [_content([row.cells[column] for row in body]) for column in range(len(body[0].cells))]
    first = next((row for row in rows if _is_data(row, contents)), body[0])

    if options.header_line is None:
        preamble = (line for line in sample if line.number < first.number and not is_noise(line))
        above = [row for line in preamble if (row := _row(line, delimiter)).cells]
        header = _header(above, contents) or _numbered_header(first, body)
        if header is None and above and options.delimiter is None:
            _check_not_a_header(above[-1], first, delimiter, title)
        if header and (numbers := list(filter(decorations.parse, header.cells))) and not _counts_up(numbers):
            logger.warning(
                "line %d of %s is read as the header; if it is not, give --header-line", header.number, title
            )
    else:
        header = next((_row(line, delimiter) for line in sample if line.number == options.header_line), None)
    if header:
        rows = [row for row in rows if row.number > header.number]
        contents += [
            _content([cell for row in rows for cell in row.cells[column : column + 1]])
            for column in range(len(contents), len(header.cells))
        ]
    # Under a header only a row of units is passed over. With none, so are titles, but not a row with a bad cell.
    start = next((at for at, row in enumerate(rows) if _matches(row, contents, whole=not header)), 0)
    names = header.cells + [""] * (len(contents) - len(header.cells)) if header else None
    decorated = (decorated + [PLAIN] * len(contents))[: len(contents)]
    return TableLayout(delimiter, names, contents, decorated, rows[start:])


def _row(line: Line, delimiter: str) -> Row:
    text = line.text.lstrip("# ") if is_comment(line.text) else line.text  # as numpy.savetxt writes a header
    row = [cells.tidy(cell) for cell in cells.split(text, delimiter)]
    while row and not row[-1]:
        row.pop()
    return Row(line.number, row)


def _decorations_in(row: Sequence[str]) -> list[Decoration]:
    return [decorations.shared_by([cell]) for cell in row]


def _undecorate(rows: list[Row]) -> tuple[list[Row], list[Decoration]]:
    """The rows without what most cells of a column have around their number, and what that is."""
    body = _body(rows, decorations.parse)
    shared = [decorations.shared_by(column) for column in zip(*(row.cells for row in body), strict=True)]
    if len(body) < 2 < len(rows):  # a title such as "Rate: 100", among lines that hold no number
        return rows, []
    return [Row(number, [*map(Decoration.remove, shared, row), *row[len(shared) :]]) for number, row in rows], shared


def _body(rows: Sequence[Row], is_number: Callable[[str], object] = cells.is_number) -> list[Row]:
    """The rows that hold a number and have the commonest width."""
    numeric = [row for row in rows if any(map(is_number, row.cells))]
    widths = Counter(len(row.cells) for row in numeric)
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    return [row for row in numeric if len(row.cells) == width]


def _delimiter(lines: Sequence[Line]) -> str:
    """Of those that split most lines alike, one that leaves only numbers, else one that leaves none within text."""
    split = {each: [_row(line, each) for line in lines if each in f"{line.text}\n"] for each in _DELIMITERS}
    bodies = {delimiter: _body(_undecorate(rows)[0]) for delimiter, rows in split.items()}
    if all(len(row.cells) == 1 for row in bodies[" "]):
        del bodies[" "]  # padding around one column
    most = max(map(len, bodies.values()))
    likely = [delimiter for delimiter, body in bodies.items() if 2 * len(body) > most] or [","]
    bare = {each: [cell for row in _body(split[each]) for cell in row.cells] for each in likely}
    clean = (each for each in likely if bare[each] and all(map(cells.is_number, bare[each])))
    legible = min(likely, key=lambda each: 2 * sum(map(_hides_numbers, bodies[each])) > len(bodies[each]))
    return next((each for each in clean if each != "\n"), legible)  # 1,5 is two cells before it is one number


def _hides_numbers(row: Row) -> bool:
    return any(not cells.is_number(cell) and decorations.holds_reading(cell) for cell in row.cells)


def _content(column: Sequence[str]) -> Content:
    votes = Counter(_kind(cell) for cell in column if not cells.is_missing(cell))
    if not votes:
        return "number" if any(column) else "empty"  # NaN marks a gap in numbers
    return max(("number", "time", "text"), key=votes.__getitem__)


def _kind(cell: str) -> Content:
    return "number" if cells.is_number(cell) else "time" if cells.is_time(cell) else "text"


def _typed(row: Row, contents: Sequence[Content]) -> list[tuple[str, Content]]:
    """A row's cells in the columns of numbers and times."""
    return [pair for pair in zip(row.cells, contents, strict=False) if pair[1] in ("number", "time")]


def _matches(row: Row, contents: Sequence[Content], *, whole: bool) -> bool:
    if whole and len(row.cells) < len(contents) - 1:
        return False
    all_nan = all(cells.is_missing(cell) and cell.strip("-") for cell in row.cells)  # dashes stand for no unit
    odd = len(row.cells) == len(contents) and any(decorations.parse(cell) for cell, _ in _typed(row, contents))
    return all_nan or odd or any(_kind(cell) == content for cell, content in _typed(row, contents))


def _is_data(row: Row, contents: Sequence[Content]) -> bool:
    fitting = all(
        _kind(cell) == content or (cell.strip("-") and cells.is_missing(cell))
        for cell, content in _typed(row, contents)
    )
    return fitting and len(row.cells) >= len(contents)


def _header(above: Sequence[Row], contents: Sequence[Content]) -> Row | None:
    """Of the rows as wide as the table, the one with the most different names: not a title, groups or units."""

    def names(row: Row) -> int:
        return len({cell for cell in row.cells if cell and _kind(cell) == "text" and not cells.is_missing(cell)})

    wide = [row for row in above if len(row.cells) >= len(contents) and (names(row) or _counts_up(row.cells[1:]))]
    exact = [row for row in wide if len(row.cells) == len(contents)]
    if len(contents) <= 2:  # as narrow as a title or a "key,value" line, which stand before the header
        return max(reversed(exact or wide), key=names, default=None)
    return max(exact or wide, key=names, default=None)


def _numbered_header(first: Row, body: Sequence[Row]) -> Row | None:
    """pandas names columns 0, 1, 2 and so on. Readings begin so only by a rare chance, or if they are made up."""
    numbers = [cell for cell in first.cells if cells.is_number(cell)]
    others = [row.cells[first.cells.index("0") :] for row in body if row.number > first.number and _counts_up(numbers)]
    if not others:
        return None
    if not any(row[0].lstrip("-").isdecimal() for row in others):
        return first
    counts_on = others[0][:2] == [str(len(numbers)), str(len(numbers) + 1)]
    numbers_rows = len(numbers) < _HEADER_BY_COUNT and (len(numbers) == 2 or others[0][0] == "1")
    return None if counts_on or numbers_rows else first


def _counts_up(row: Sequence[str]) -> bool:
    return len(row) > 1 and all(cell == str(at) for at, cell in enumerate(row))


def _check_not_a_header(row: Row, first: Row, delimiter: str, title: str) -> None:
    """Too few names above the rows suggest that decimal commas have split each number in two."""
    halves = delimiter == "," and len(first.cells) == 2 and re.fullmatch(r"-?\d+,\d+", ",".join(first.cells))
    named = not any(map(cells.is_number, row.cells)) and row.number == first.number - 1
    if named and delimiter != " " and (len(row.cells) > 1 or halves):
        raise InputError(
            f"line {row.number} of {title} names {len(row.cells)} column(s) but line {first.number} has "
            f"{len(first.cells)}: {delimiter.join(first.cells)[:60]!r}. If those commas are decimal marks, separate "
            "the columns with semicolons and give --delimiter ';'. If the first is a title, give --header-line 0"
        )
