"""Files of class names as people keep them: lists, numbered lists, tables, label maps and training configs."""

import csv
import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from edgepacb.errors import InputError
from edgepacb.text import decode

ClassNames: TypeAlias = Sequence[str] | Mapping[int, str]  # in order, or by the numbers that they were given

_MOST_BYTES = 64 << 20  # COCO's annotations hold the names too
_MOST_YAML = 1 << 20
_MOST_TITLES = 4  # lines above a table
# The keys under which configs list them.
_KEYS = [
    "names",
    "id2label",
    "categories",
    "class_names",
    "classes",
    "labels",
    "label_list",
    "label2id",
    "class_to_idx",
]
_CONFIG = re.compile(rf"\A\s*(\{{|\[\s*[\"'{{])|^ *({'|'.join(_KEYS)})\s*:", re.MULTILINE)
_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_ASSIGNMENT = rf"""(?:\b|_)(?i:{"|".join(_KEYS)})["']?\s*[=:]"""
_LIST_IN_CODE = re.compile(rf"(?:\A|{_ASSIGNMENT})\s*[\[(](?P<names>(?:\s*(?:{_QUOTED.pattern})\s*,?)++)\s*[\])]")
_SETTING = re.compile(r"^\s*\w+ = |\A\s*<(?s:.*)(</\w+|/)>\s*\Z", re.MULTILINE)  # or XML, which `<unk>` is not
_DECORATION = re.compile(r"^[-*•] +|:\d+,\d+,\d+:.*$")  # a bullet, or the colour in CVAT's label map
_REMARK = re.compile(r"\s*(#\s|//|```|sep=.$)")
_NUMBER = r"\d{1,5}(?:\.0+)?(?:[eE]\+00)?"
# As in `0 cat`, `0: cat`, `0,cat`, `1. cat` and `[0] cat`; then as in `cat,0`.
_MARK = r"(?P<mark>\s*(?:[:,;=)\]\t]|[.-]\s)\s*|\s+)"
_NUMBERED = re.compile(rf"""["'\[]?(?P<number>{_NUMBER})["']?{_MARK}(?P<name>.+)""")
_NUMBERED_AFTER = re.compile(rf"""(?P<name>.{{1,200}}?){_MARK}["']?(?P<number>{_NUMBER})["']?""")
_FIELD = re.compile(r"""\b(\w+) *: *(?:(["'])(.*?)\2|(\w+))""")
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?:[^"]|"")*+"')
_NUMBER_HEADINGS = ("id", "index", "idx", "number", "class_id", "label_id", "")
_NAME_HEADINGS = ("display_name", "name", "class_name", "label_name", "label", "class")


def read_class_names(names: ClassNames | str | os.PathLike[str] | None) -> ClassNames | None:
    """The names themselves, or those in a file."""
    if not isinstance(names, str | os.PathLike):
        return names
    try:
        with Path(names).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise InputError(f"it is over {_MOST_BYTES >> 20} MB")
        lines = unicodedata.normalize("NFC", decode(content)).replace("\xa0", " ").replace("\0", "").splitlines()
        text = "\n".join(line for line in lines if not _REMARK.match(line))
        if found := _in_text(text, Path(names).suffix.lower()):
            return found
        raise InputError("it lists no names")
    except (OSError, InputError, csv.Error, yaml.YAMLError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else " ".join(str(error).split())
        raise InputError(f"cannot read {names}: {cause}. Give --class-names a file with a name on each line") from None


def _in_text(text: str, suffix: str) -> ClassNames | None:
    if suffix in (".json", ".yaml", ".yml") or text.lstrip().startswith("{"):
        return _in_config(_parsed(text))
    if listed := _LIST_IN_CODE.search(re.sub(r"(?<=[\s,])#.*", "", text)):  # of Python or TOML, which is never run
        return [double or single for double, single in _QUOTED.findall(listed["names"])]
    if _CONFIG.search(text):
        return _in_config(_parsed(text))
    if headed := suffix in (".csv", ".tsv"):  # a spreadsheet's cell may be wrapped
        text = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text)
    return _in_label_map(text) or _in_lines(text, headed=headed)


def _parsed(text: str) -> Any:
    """YAML also reads a printed Python list or dictionary. Its base loader leaves a class called `no` as text."""
    try:
        return json.loads(text)
    except ValueError as error:
        if len(text) > _MOST_YAML:
            raise InputError(f"it is no JSON ({error}), and YAML may be at most {_MOST_YAML >> 20} MB") from None
        return yaml.load(text.expandtabs(2), yaml.BaseLoader)


def _in_config(config: Any) -> ClassNames | None:
    match config:
        case dict() if key := next((key for key in _KEYS if isinstance(config.get(key), list | dict)), None):
            return _in_config(config[key])
        case dict() if numbered := {number: name for number, name in config.items() if _is_number(number)}:
            # ImageNet's index has a synset before each name.
            pairs = [(at, name[-1] if name and isinstance(name, list) else name) for at, name in numbered.items()]
        case dict() if all(map(_is_number, config.values())):
            pairs = [(number, name) for name, number in config.items()]
        case dict():  # a section of it may list them
            sections = (each for each in config.values() if isinstance(each, dict) and each.keys() & _KEYS)
            return _in_config(next(sections, None))
        case list() if all(isinstance(each, dict) for each in config):
            if not any("id" in each for each in config):
                return _in_config([each.get("name") for each in config])
            pairs = [(each.get("id"), each.get("name")) for each in config]
        case list() if all(isinstance(each, str | int) for each in config):
            return [str(each) for each in config]
        case _:
            return None
    return _by_number(pairs)


def _in_label_map(text: str) -> ClassNames:
    """TensorFlow's, whose entries are like `item { id: 1 name: 'cat' }`."""
    pairs = []
    for item in re.split(r"\bitem\s*:?\s*\{", text)[1:]:
        own = re.sub(r"\{[^{}]*\}", "", item)  # keypoints have ids of their own
        fields = {key: quoted or plain for key, _, quoted, plain in _FIELD.findall(own)}
        pairs.append((fields.get("id"), fields.get("display_name", fields.get("name"))))
    return _by_number(pairs)


def _in_lines(text: str, *, headed: bool) -> ClassNames | None:
    """If it may be `headed`, a first line such as `name` is no class."""
    lines = [bare for line in text.splitlines() if (bare := _DECORATION.sub("", line.strip().rstrip(" \t,;")))]
    if lines and (lines[0] == "__ignore__" or (headed and lines[0].lower().replace(" ", "_") in _NAME_HEADINGS)):
        del lines[0]  # labelme counts the first as −1
    if len(lines) == 1:
        row = next(csv.reader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True))
        names = [_unquoted(name.strip()) for name in row if name.strip()]
        return None if {*_NAME_HEADINGS, *_NUMBER_HEADINGS}.issuperset(names) and headed else names
    columns = _count_columns(lines) if headed else 1
    for titles in range(min(_MOST_TITLES + 1, len(lines) - 1)):
        if found := _in_table(lines[titles:]):
            return found
        if columns <= 2 and (found := _in_numbered(lines[titles:], _NUMBERED, spaced=not titles)):
            return found
    if columns <= 2 and (found := _in_numbered(lines, _NUMBERED_AFTER, spaced=True)):
        return found
    if _SETTING.search(text):
        return None
    odd = [line for line in lines if not ((each := _NUMBERED.fullmatch(line)) and each["mark"] != " ")]
    if columns <= 2 and 0 < len(odd) < len(lines) / 2:
        raise InputError(f"most lines start with a class's number, and {odd[0][:80]!r} does not")
    if columns > 1:
        raise InputError(f"it has {columns} columns, and none has the heading 'name'")
    return [_unquoted(line) for line in lines]


def _count_columns(lines: list[str]) -> int:
    """Those that every row of the lower half has, which is clear of titles."""
    return max(min(map(len, csv.reader(lines[len(lines) // 2 :], delimiter=each)), default=1) for each in ",;\t")


def _in_numbered(lines: list[str], form: re.Pattern[str], *, spaced: bool) -> ClassNames | None:
    """Lines that each have a number. If only a space sets that off, it may be part of the name."""
    found = [each for line in lines if (each := form.fullmatch(line))]
    if not lines or len(found) < len(lines):
        return None
    pairs = [(float(each["number"]), _unquoted(each["name"])) for each in found]
    measures = min(pairs)[0] > 1 or len({name.removesuffix("s") for _, name in pairs}) == 1  # `30 km/h`, `2 stars`
    if form is _NUMBERED_AFTER:  # `Gate 1`, `Gate 2`, `Dock 1`
        measures = measures or min(map(len, map(set, zip(*pairs, strict=True)))) < len(pairs)
    return None if found[0]["mark"] == " " and (measures or not spaced) else _by_number(pairs)


def _in_table(lines: list[str]) -> ClassNames | None:
    """A table with a heading for the names, and perhaps one for their numbers."""
    for delimiter in ",;\t|":
        first, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        headings = [heading.strip().lower().replace(" ", "_") for heading in first]
        name = next((headings.index(each) for each in _NAME_HEADINGS if each in headings), None)
        number = next((headings.index(each) for each in _NUMBER_HEADINGS if each in headings), None)
        if name is None or len(headings) < 2:
            continue
        if any(len(row) <= max(name, number or 0) for row in rows):
            raise InputError("a row has no name or no number")
        if number is None or not any(_is_number(row[number]) for row in rows):
            return [row[name].strip() for row in rows]
        return _by_number([(row[number], row[name]) for row in rows])
    return None


def _by_number(pairs: Sequence[tuple[Any, Any]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for given, name in pairs:
        if not (_is_number(given) and isinstance(name, str | int)):
            raise InputError("a class has no name, or a number that is not a whole one under 100,000")
        number, name = int(float(given)), str(name).strip()
        if name and names.setdefault(number, name) != name:
            raise InputError(f"it gives the number {number} to both {names[number]!r} and {name!r}")
    if pairs and not names:
        raise InputError("its names are all empty")
    return names


def _is_number(value: object) -> bool:
    return isinstance(value, str | int | float) and bool(re.fullmatch(_NUMBER, str(value).strip()))


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1""", name)
    return quoted[2] if quoted else name
