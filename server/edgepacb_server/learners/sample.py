"""A random sample of a labelled source, drawn in one pass and bounded memory."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.result import Label
from edgepacb.sources import Item, Source
from edgepacb.text import printable
from edgepacb_server.learners.base import MAX_CLASSES
from edgepacb_server.progress import progress_bar
from edgepacb_server.reading import fitted, glance, require_an_end, usual_spec, with_units

MAX_VALUES = 1 << 26  # in all the frames that are trained on, since the learners hold them as float64
MAX_HELD_OUT = 5000

_FEWEST = 16  # frames that must fit within MAX_VALUES

logger = logging.getLogger(__name__)


class LabelledFrames(NamedTuple):
    """Frames with their true labels."""

    frames: Frame
    labels: NDArray[Any]


class TrainingSample(NamedTuple):
    """The frames drawn from a source to train on, and some that were left over."""

    spec: FrameSpec
    training: LabelledFrames
    held_out: LabelledFrames  # some of the frames that training left over, if any
    available: int  # labelled frames in the source


def draw_sample(source: Source, size: int, seed: int, shape: tuple[int, ...] | None = None) -> TrainingSample:
    """At most `size` frames to train on, and fewer if they are large. Frames are fitted to `shape`, if it is given."""
    require_an_end(source)
    items = _labelled(source)
    first = glance(items)
    spec = with_units(usual_spec((item.frame for item in first), source.kind), first)
    if shape is not None:
        rows_of_pixels = len(spec.shape) == 1 and len(shape) > 1  # as a table holds images
        spec = replace(spec, shape=shape, kind=(source.options.kind or "image") if rows_of_pixels else spec.kind)
    most = MAX_VALUES // spec.size
    if most < _FEWEST:
        raise InputError(f"a {spec} is too large to train on; give a smaller --shape, such as 64,64,3")
    if most < min(size, source.count or size):
        logger.warning("memory allows only %s frames of this size; a smaller --shape allows more", f"{most:,}")
    size = min(size, most)
    room = size + min(MAX_HELD_OUT, most)

    rng = np.random.default_rng(seed)
    kept: list[tuple[Frame, Label | None]] = []
    seen: Counter[Label | None] = Counter()
    for position, (item, frame) in enumerate(fitted(chain(first, items), spec)):
        seen[item.label] += 1
        if len(seen) > MAX_CLASSES:
            raise InputError(f"{source.title} has over {MAX_CLASSES} labels, the limit; choose some with --classes")
        slot = position if position < room else int(rng.integers(position + 1))
        if slot < room:
            kept[slot : slot + 1] = [(frame.copy(), item.label)]  # a view would pin the block that it was read with

    kept = [kept[slot] for slot in rng.permutation(len(kept))]
    if missed := set(seen) - {label for _, label in kept[:size]}:
        name = min(missed, key=str)
        raise InputError(
            f"class {printable(str(name))} has {seen[name]:,} of {seen.total():,} frames, and none is among the "
            f"{size:,} drawn; raise --samples, or leave it out with --classes"
        )
    frames, labels = np.stack([frame for frame, _ in kept]), _one_type([label for _, label in kept])
    return TrainingSample(
        spec, LabelledFrames(frames[:size], labels[:size]), LabelledFrames(frames[size:], labels[size:]), seen.total()
    )


def _labelled(source: Source) -> Iterator[Item]:
    unlabelled = total = 0
    with progress_bar("reading frames", source.count) as advance:
        for item in source:
            advance(1)
            total += 1
            if item.label is None or (isinstance(item.label, float) and math.isnan(item.label)):
                unlabelled += 1
            else:
                yield item
    if unlabelled == total:
        raise InputError(
            f"{source.title} has no labels; give an .npz with x and y, a folder with a subfolder for each class, "
            "or a table with --label-column"
        )
    if unlabelled:
        logger.warning("left out %s frames that have no label", f"{unlabelled:,}")


def _one_type(labels: list[Label | None]) -> NDArray[Any]:
    """Whole numbers and booleans stay so. Anything else becomes text, as a classifier's labels are not quantities."""
    array = np.array(labels)
    if array.dtype.kind in "biu":
        return array
    if array.dtype.kind == "f" and (np.abs(array) < 2**53).all() and (array == np.rint(array)).all():
        return array.astype(np.int64)
    return np.array([str(label) for label in labels])
