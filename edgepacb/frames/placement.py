"""Where an image goes in a frame of the model's size, and the way back for a detector's boxes."""

from functools import lru_cache
from typing import NamedTuple, TypeAlias

from edgepacb.frames.spec import FrameSpec

Size: TypeAlias = tuple[int, int]  # height, width


class Span(NamedTuple):
    """Along one axis, the pixels that are taken from the source, and those of the frame that they fill."""

    source: slice
    target: slice
    source_length: int

    def in_source(self, position: float) -> float:
        scale = (self.source.stop - self.source.start) / (self.target.stop - self.target.start)
        return float(min(max(self.source.start + (position - self.target.start) * scale, 0), self.source_length))


class Placement(NamedTuple):
    """A rectangle of the source, resized to a rectangle of the frame."""

    rows: Span
    columns: Span

    def in_source(self, x: float, y: float) -> tuple[float, float]:
        """A point of the frame, as the nearest point of the source."""
        return self.columns.in_source(x), self.rows.in_source(y)


def size_of(shape: tuple[int, ...], spec: FrameSpec) -> Size | None:
    """The size at which an image was read, where the server needs it and it is not the spec's."""
    return (shape[0], shape[1]) if spec.fit and len(shape) > 1 and shape[:2] != spec.shape[:2] else None


@lru_cache(maxsize=64)
def placement(size: Size | None, spec: FrameSpec) -> Placement:
    """Of an image of this size, or with None, of the frame's own. Only `corner` is not centred."""
    target = (*spec.shape, 1)[:2]
    sides = list(zip(size or target, target, strict=True))
    scales = [room / length for length, room in sides]
    spans = []
    for length, room in sides:
        taken = _centred(room / max(scales), length) if spec.fit == "crop" else slice(0, length)
        filled = _centred(length * min(scales), room) if spec.fit == "letterbox" else slice(0, room)
        if spec.fit == "corner":
            filled = slice(0, max(round(length * min(scales)), 1))
        spans.append(Span(taken, filled, length))
    return Placement(*spans)


def _centred(length: float, room: int) -> slice:
    whole = min(max(round(length), 1), room)
    start = (room - whole) // 2
    return slice(start, start + whole)
