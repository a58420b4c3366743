"""The model's classes, and finding one by what a user calls it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from edgepacb.errors import UsageError
from edgepacb.protocol.answers import Class
from edgepacb.result import Label
from edgepacb.sources.base import parse_label
from edgepacb_server.models.base import Model
from edgepacb_server.tasks.class_names import ClassNames

_LISTED = 12


@dataclass(frozen=True)
class Classes:
    """Each column's name and value. A detector that lists none has classes that go by their numbers."""

    names: tuple[str, ...]
    labels: tuple[Label, ...]  # the model's own values where it has them, else the columns' numbers

    @classmethod
    def of(cls, model: Model, names: ClassNames | None, count: int | None, *, own_values: bool = True) -> Self:
        """`names` are the user's, and `count` is how many the model's scores show, if they do.

        Without `own_values`, as for an alarm, the classes are not the model's.
        """
        if names is None:
            names = model.class_names or [str(label) for label in model.classes or range(count or 0)]
        elif isinstance(names, Mapping):
            names = _in_columns(names, model, count)
        if count not in (None, len(names)):
            raise UsageError(f"--class-names has {len(names)} names and the model {count} classes; give one a class")
        return cls(tuple(map(str, names)), (own_values and model.classes) or tuple(range(len(names))))

    def __call__(self, column: int) -> Class:
        if column < len(self.names):
            return Class(column, self.labels[column], self.names[column])
        return Class(column, column, str(column))

    def called(self, name: object) -> list[int]:
        """The columns with this name, or failing that with this value."""
        text = str(name).strip()
        if not self.names and text.isdecimal():
            return [int(text)]
        named = [column for column, known in enumerate(self.names) if known == text]
        return named or [at for at, label in enumerate(self.labels) if label == parse_label(text) or str(label) == text]

    def column(self, name: object, flag: str) -> int:
        columns = self.called(name)
        if not columns:
            known = ", ".join(map(repr, self.names[:_LISTED])) + (", …" if len(self.names) > _LISTED else "")
            raise UsageError(
                f"{flag} names {name!r}, which is no class; use {known or 'a number'}, or give --class-names"
            )
        if len(columns) > 1:
            values = " or ".join(str(self.labels[column]) for column in columns)
            raise UsageError(f"{flag} names {name!r}, and several classes are called so; use its value, {values}")
        return columns[0]

    def by_column(self, values: Mapping[Any, float], flag: str) -> dict[int, float]:
        """`values`, whose keys name classes, keyed by column."""
        found: dict[int, float] = {}
        for name, value in values.items():
            column = self.column(name, flag)
            if column in found:
                raise UsageError(f"{flag} names the class {self(column).name!r} twice; give it once")
            found[column] = float(value)
        return found


def _in_columns(names: Mapping[int, str], model: Model, count: int | None) -> list[str]:
    """Numbers are the model's own where they can be. One with a class for each name has them in their order."""
    numbers = sorted(names)
    first = model.head.first_class if model.head else 0
    if count is None and first is None and numbers == list(range(1, len(numbers) + 1)):
        raise UsageError(
            "--class-names numbers its names from 1, and nothing shows whether the model's classes start there. If "
            "they do, as torchvision's, add a class 0 called background; if they start at 0, number the names from 0"
        )
    if count == len(numbers) or (count is None and first == 0 and 0 not in names):
        return [names[number] for number in numbers]
    columns = max(numbers, default=-1) + 1
    if count not in (None, columns):
        raise UsageError(
            f"--class-names has {len(names)} names, numbered up to {columns - 1}, and the model {count} classes; "
            "give one a class"
        )
    return [names.get(column, str(column)) for column in range(columns)]
