"""A video's picture that is not yet an array, so that it can be shrunk without ever being whole in RGB."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from edgepacb.frames.spec import Frame


class Decoded(ABC):
    """An upright, 8-bit colour picture, as its decoder gave it. `fit` takes one, and `np.asarray` gives it in RGB."""

    dtype, ndim = np.dtype(np.uint8), 3
    shape: tuple[int, ...]  # in RGB

    @abstractmethod
    def __array__(self, dtype: object = None, copy: object = None) -> Frame: ...

    @abstractmethod
    def planes(self) -> list[Frame]:
        """Upright views of its samples. A decoder builds later pictures on them, so change only a copy's."""

    @abstractmethod
    def copy(self) -> Self: ...

    @abstractmethod
    def greyed(self, paint: Callable[[Frame, float], None]) -> Self:
        """A copy, for each of whose planes `paint` was called with the value that means mid-grey in it."""

    @abstractmethod
    def shrunk(self, rows: slice, columns: slice, height: int, width: int) -> Frame:
        """That part of it, at this size, in RGB."""

    @abstractmethod
    def pack(self) -> bytes: ...

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in self.planes())
