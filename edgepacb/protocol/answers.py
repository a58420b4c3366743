"""The kinds of answer. Each packs itself for the wire and the state, names its columns, and puts itself in words."""

import math
import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import msgpack
import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import ProtocolError
from edgepacb.protocol import arrays, checks
from edgepacb.result import Detection, Label

MAX_BOXES = 300
MAX_NUMBERS = 1024  # in a value, and labels in a set
BRIEF_BYTES = 256  # a longer array goes back to a sensor only if that asks
BOX_STEPS = 10  # to a pixel
SCORE_STEPS = 1000  # of a box's score

_SCORE = struct.Struct("<f")
_MAX_SCORE = 3e38
_NUMBERS_IN_WORDS = 8


class Class(NamedTuple):
    """One of the model's classes."""

    column: int
    label: Label
    name: str


ClassOf: TypeAlias = Callable[[int], Class]


class Box(NamedTuple):
    """One detected object, by its corners."""

    column: int
    score: float
    x1: float
    y1: float
    x2: float
    y2: float


class Answer(ABC):
    """What a task makes of one frame, with classes as column numbers."""

    __slots__ = ()

    @property
    def classes(self) -> tuple[int, ...]:
        """The columns that it names."""
        return ()

    @property
    def outlines(self) -> tuple[Box, ...]:
        """What to draw on the frame."""
        return ()

    @property
    def nbytes(self) -> int:
        """Its size in memory, for the kinds that may be large."""
        return 0

    @property
    def brief(self) -> bool:
        """Whether it goes back to a sensor unasked."""
        return True

    @abstractmethod
    def named(self, class_of: ClassOf) -> dict[str, Any]:
        """The fields of a `Result` that it fills, which are also its columns in the results."""

    @abstractmethod
    def in_words(self, class_of: ClassOf) -> str:
        """Such as `cat`, `72.5` or `2 person, 1 car`."""

    @abstractmethod
    def pack(self) -> bytes:
        """With all that decides a flip."""

    @classmethod
    @abstractmethod
    def unpack(cls, packed: bytes) -> Self:
        """The inverse of `pack`, for untrusted bytes. It raises ProtocolError."""

    def shown(self, class_of: ClassOf) -> dict[str, Any]:
        """All that a `Result` takes from it."""
        return self.named(class_of) | {"words": self.in_words(class_of)}


@dataclass(frozen=True, slots=True)
class OneLabel(Answer):
    """A class, and its probability or score."""

    column: int
    score: float

    @property
    def classes(self) -> tuple[int, ...]:
        return (self.column,)

    def named(self, class_of: ClassOf) -> dict[str, Any]:
        _, label, name = class_of(self.column)
        return {"label": label, "class_name": name, "score": self.score}

    def in_words(self, class_of: ClassOf) -> str:
        return class_of(self.column).name

    def pack(self) -> bytes:
        score = _SCORE.pack(max(-_MAX_SCORE, min(self.score, _MAX_SCORE)))
        return score + self.column.to_bytes((self.column.bit_length() + 7) // 8)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        if not (0 <= len(packed) - _SCORE.size < 8 and math.isfinite(score := _SCORE.unpack_from(packed)[0])):
            raise ProtocolError("a malformed label")
        return cls(int.from_bytes(packed[_SCORE.size :]), score)


@dataclass(frozen=True, slots=True)
class LabelSet(Answer):
    """Any number of classes, in the order of their columns."""

    columns: tuple[int, ...]

    @property
    def classes(self) -> tuple[int, ...]:
        return self.columns

    def named(self, class_of: ClassOf) -> dict[str, Any]:
        classes = list(map(class_of, self.columns))
        return {"labels": [each.label for each in classes], "class_names": [each.name for each in classes]}

    def in_words(self, class_of: ClassOf) -> str:
        return ", ".join(class_of(column).name for column in self.columns) or "nothing"

    def pack(self) -> bytes:
        return msgpack.packb(self.columns)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(tuple(map(checks.count, _numbers(checks.unpack(packed, 1, MAX_NUMBERS)))))


@dataclass(frozen=True, slots=True)
class Measurement(Answer):
    """One number or several. Where an alarm watches it, `alarm` is 1 or 0, and is its class."""

    value: float | tuple[float, ...]
    alarm: int | None = None

    @property
    def classes(self) -> tuple[int, ...]:
        return () if self.alarm is None else (self.alarm,)

    def named(self, class_of: ClassOf) -> dict[str, Any]:
        fields: dict[str, Any] = {"value": list(self.value) if isinstance(self.value, tuple) else self.value}
        if self.alarm is not None:
            _, fields["label"], fields["class_name"] = class_of(self.alarm)
        return fields

    def in_words(self, class_of: ClassOf) -> str:
        numbers = ", ".join(f"{each:.6g}" for each in (self.value if isinstance(self.value, tuple) else [self.value]))
        return numbers if self.alarm is None else f"{class_of(self.alarm).name} ({numbers})"

    def pack(self) -> bytes:
        return msgpack.packb([self.alarm, self.value])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        match checks.unpack(packed, 2, MAX_NUMBERS):
            case [None, list(values)]:
                return cls(tuple(_numbers(values)))
            case [alarm, value]:
                return cls(_numbers([value])[0], None if alarm is None else checks.count(alarm))
        raise ProtocolError("a malformed value")


@dataclass(frozen=True, slots=True)
class Boxes(Answer):
    """The objects that a detector found, best first."""

    _STEPS: ClassVar = (1, SCORE_STEPS, *[BOX_STEPS] * 4)

    boxes: tuple[Box, ...]

    @property
    def classes(self) -> tuple[int, ...]:
        return tuple(box.column for box in self.boxes)

    @property
    def outlines(self) -> tuple[Box, ...]:
        return self.boxes

    def named(self, class_of: ClassOf) -> dict[str, Any]:
        return {"detections": [Detection(*class_of(column)[1:], score, box) for column, score, *box in self.boxes]}

    def in_words(self, class_of: ClassOf) -> str:
        counts = Counter(class_of(column).name for column in self.classes)
        return ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"

    def pack(self) -> bytes:
        """A number that is a whole count of steps, as all of a served box's are, goes as that short count."""
        numbers = (pair for box in self.boxes for pair in zip(box, self._STEPS, strict=True))
        return msgpack.packb([count if (count := round(n * steps)) / steps == n else float(n) for n, steps in numbers])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        width = len(cls._STEPS)
        numbers = _numbers(checks.unpack(packed, 1, width * MAX_BOXES))
        if len(numbers) % width:
            raise ProtocolError("a box that is cut short")
        exact = [n / cls._STEPS[at % width] if isinstance(n, int) else n for at, n in enumerate(numbers)]
        starts = range(0, len(numbers), width)
        return cls(tuple(Box(checks.count(numbers[at]), *exact[at + 1 : at + width]) for at in starts))


@dataclass(frozen=True, slots=True)
class Text(Answer):
    """What a model read, heard or wrote."""

    value: str

    @property
    def nbytes(self) -> int:
        return len(self.pack())

    def named(self, class_of: ClassOf) -> dict[str, Any]:
        return {"answer": self.value}

    def in_words(self, class_of: ClassOf) -> str:
        return self.value or "nothing"

    def pack(self) -> bytes:
        return self.value.encode()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(packed.decode(errors="replace"))


@dataclass(frozen=True)
class Array(Answer):
    """Numbers in any shape, such as an embedding or a pose. It holds them packed, since calibration keeps thousands."""

    dtype: str
    shape: tuple[int, ...]
    content: bytes

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        """One that is not brief has numbers of 32 bits, where that changes them by no more than rounding."""
        if array.nbytes > BRIEF_BYTES and array.itemsize > 4:
            narrow = np.dtype(f"{array.dtype.kind}4")
            if float(np.abs(array).max()) <= (_MAX_SCORE if narrow.kind == "f" else np.iinfo(narrow).max):
                array = array.astype(narrow)
        return cls(array.dtype.name, array.shape, arrays.content_of(array))

    @property
    def value(self) -> NDArray[Any]:
        return arrays.array_in(self.content, self.dtype, self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def brief(self) -> bool:
        return self.nbytes <= BRIEF_BYTES

    def named(self, class_of: ClassOf) -> dict[str, Any]:
        return {"answer": self.value}

    def in_words(self, class_of: ClassOf) -> str:
        if math.prod(self.shape) > _NUMBERS_IN_WORDS:
            return f"{'×'.join(map(str, self.shape))} numbers"
        return ", ".join(f"{each:.6g}" for each in self.value.ravel().tolist())

    def pack(self) -> bytes:
        return msgpack.packb([self.dtype, self.content, *self.shape])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        match checks.unpack(packed, 1, 2 + arrays.MAX_AXES):
            case [str(dtype), bytes(content), *sides]:
                answer = cls(dtype, tuple(map(checks.count, sides)), content)
                if answer._allows(answer.value):
                    return answer
        raise ProtocolError("a malformed array")

    @staticmethod
    def _allows(array: NDArray[Any]) -> bool:
        return bool(np.isfinite(array).all())


class Mask(Array):
    """A class for each pixel or sample, where 0 is the background."""

    @cached_property
    def _shares(self) -> dict[int, float]:
        counts = np.bincount(self.value.ravel())
        return {column: count / math.prod(self.shape) for column, count in enumerate(counts.tolist()) if column * count}

    @property
    def classes(self) -> tuple[int, ...]:
        return tuple(self._shares)

    def in_words(self, class_of: ClassOf) -> str:
        return ", ".join(f"{class_of(at).name} on {share:.1%}" for at, share in self._shares.items()) or "nothing"

    @staticmethod
    def _allows(array: NDArray[Any]) -> bool:
        return array.dtype.name in ("uint8", "uint16") and array.max() < MAX_NUMBERS


@dataclass(frozen=True, slots=True)
class Omitted(Answer):
    """What a sensor gets in place of an answer that it did not ask for."""

    def named(self, class_of: ClassOf) -> dict[str, Any]:
        return {}

    def in_words(self, class_of: ClassOf) -> str:
        return "answered"

    def pack(self) -> bytes:
        return b""

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls()


# The wire and the state give the position.
KINDS: tuple[type[Answer], ...] = (OneLabel, LabelSet, Measurement, Boxes, Text, Array, Mask)


def _numbers(values: object) -> list[Any]:
    if isinstance(values, list) and all(type(each) in (int, float) and math.isfinite(each) for each in values):
        return values
    raise ProtocolError("an answer that is not a list of finite numbers")
