"""Reading a source on the server: a look at its first frames, the spec that they suggest, and fitting them to one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from edgepacb.errors import InputError, UsageError
from edgepacb.frames import FloatScale, Frame, FrameSpec, Kind, as_frame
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
            first.append(item._replace(frame=as_frame(item.frame).copy()))
        except InputError as error:
            raise InputError(f"{name_of(item)}: {error}") from None
        held += first[-1].frame.nbytes
        if len(first) == _GLANCE_FRAMES or held > _GLANCE_BYTES:
            break
    return first


def usual_spec(frames: list[Frame], kind: Kind | None) -> FrameSpec:
    """The commonest size and type among frames, in colour if any of them is."""
    specs = [FrameSpec.of(frame, kind) for frame in frames]
    usual = Counter(specs).most_common(1)[0][0]
    if usual.kind == "window" or len({spec.shape[2:] for spec in specs}) == 1:
        return usual
    size = Counter(spec.shape[:2] for spec in specs).most_common(1)[0][0]
    colour = any(spec.kind == "image" and spec.channels >= 3 for spec in specs)
    return FrameSpec((*size, 3) if colour else size, usual.dtype, "image")


def with_rate(spec: FrameSpec, items: list[Item]) -> FrameSpec:
    """`spec` at the commonest sample rate among the items, if they are sound and it has no rate of its own."""
    rates = Counter(item.rate for item in items if item.rate)
    return replace(spec, rate=rates.most_common(1)[0][0]) if rates and not spec.rate else spec


def fitted(items: Iterable[Item], spec: FrameSpec) -> Iterator[tuple[Item, Frame]]:
    """Each item, with the frame that an agent would make of it."""
    floats = FloatScale()
    for item in items:
        try:
            frame = fit(floats.pin(as_frame(item.frame)), spec, item.names, item.rate)
        except InputError as error:
            raise InputError(f"{name_of(item)}: {error}") from None
        yield item, frame


def name_of(item: Item) -> str:
    return item.name or f"frame {item.index}"
