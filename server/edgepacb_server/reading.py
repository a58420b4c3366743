"""Reading a source on the server: a look at its first frames, the spec that they suggest, and fitting them to one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from edgepacb.errors import InputError, UsageError
from edgepacb.frames import FloatScale, Frame, FrameSpec, Kind
from edgepacb.frames.fitting import fit
from edgepacb.sources import Item, Source

_GLANCE_FRAMES = 256
_GLANCE_BYTES = 1 << 27


def require_an_end(source: Source) -> None:
    if (source.live or source.options.watch) and not source.options.limit:
        raise UsageError(f"{source.title} never ends; say how many frames to take with --limit")


def glance(items: Iterator[Item]) -> list[Item]:
    """The first items, as many as are cheap to hold. They are copied, since a camera may reuse its buffer."""
    first: list[Item] = []
    held = 0
    for item in items:
        try:
            first.append(item._replace(content=FloatScale().take(item.content).copy()))
        except InputError as error:
            raise InputError(f"{name_of(item)}: {error}") from None
        held += first[-1].content.nbytes
        if len(first) == _GLANCE_FRAMES or held > _GLANCE_BYTES:
            break
    return first


def usual_spec(frames: Iterable[Frame], kind: Kind | None) -> FrameSpec:
    """The commonest size and type among frames, in colour if any of them is."""
    specs = [FrameSpec.of(frame, kind) for frame in frames]
    usual = Counter(specs).most_common(1)[0][0]
    if usual.kind == "window" or len({spec.shape[2:] for spec in specs}) == 1:
        return usual
    size = Counter(spec.shape[:2] for spec in specs).most_common(1)[0][0]
    colour = any(spec.kind == "image" and spec.channels >= 3 for spec in specs)
    return FrameSpec((*size, 3) if colour else size, usual.dtype, "image")


def with_units(spec: FrameSpec, items: list[Item]) -> FrameSpec:
    """`spec` with what the items show and it leaves open: their commonest sample rate, and the scale of its floats."""
    rates = Counter(item.rate for item in items if item.rate)
    rate = spec.rate or (rates.most_common(1)[0][0] if rates else None)
    return replace(spec, rate=rate, full_scale=spec.full_scale or _full_scale(spec, items))


def _full_scale(spec: FrameSpec, items: list[Item]) -> int | None:
    """The value of white, or of the loudest sound, where frames are floats and the items leave no doubt of it."""
    if not spec.dtype.startswith("float") or (spec.kind == "window" and (spec.channels > 2 or items[0].names)):
        return None
    low, high = min(item.frame.min() for item in items), max(item.frame.max() for item in items)
    stored = {item.frame.dtype.name for item in items}
    if spec.kind == "window":
        if any(item.rate and item.frame.dtype == "int16" for item in items):
            return 32768
        return 1 if -1 <= low < 0 < high <= 1 else None
    if "uint8" in stored or (low >= 0 and 127 < high <= 255 and "uint16" not in stored):
        return 255
    return 1 if low >= 0 and 0 < high <= 1 else None


def fitted(items: Iterable[Item], spec: FrameSpec) -> Iterator[tuple[Item, Frame]]:
    """Each item, with the frame that an agent would make of it."""
    floats = FloatScale()
    for item in items:
        try:
            frame = fit(floats.take(item.content), spec, item.names, item.rate)
        except InputError as error:
            raise InputError(f"{name_of(item)}: {error}") from None
        yield item, frame


def name_of(item: Item) -> str:
    return item.name or f"frame {item.index}"
