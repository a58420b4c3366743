"""The model's classes, and finding one by what a user calls it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from edgepacb.errors import UsageError
from edgepacb.protocol.answers import Class
from edgepacb.result import Label
from edgepacb.sources.base import parse_label
from edgepacb_server.models.base import Model

_LISTED = 12


@dataclass(frozen=True)
class Classes:
    """Each column's name and value. A detector that lists none has classes that go by their numbers."""

    names: tuple[str, ...]
    labels: tuple[Label, ...]  # the model's own values where it has them, else the columns' numbers

    @classmethod
    def of(cls, model: Model, names: Sequence[str] | None, count: int | None, *, own_values: bool = True) -> Self:
        """`names` are the user's, and `count` is how many the model's scores show, if they do.

        Without `own_values`, as for an alarm, the classes are not the model's.
        """
        if names is None:
            names = model.class_names or [str(label) for label in model.classes or range(count or 0)]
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
