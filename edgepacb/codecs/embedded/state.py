"""The arrays that the embedded code's kernels work on. Python makes them, and only kernels change them."""

from typing import NamedTuple

import numpy as np

from edgepacb.codecs import rangecoder
from edgepacb.codecs.jit import Array


def record(**fields: type[np.generic]) -> np.dtype[np.void]:
    """The type of a C struct with these fields."""
    return np.dtype(list(fields.items()), align=True)


WALK = record(
    **dict(rangecoder.CODER),
    plane=np.int64,
    threshold=np.float64,  # 2^plane
    step=np.int64,  # the pass at work
    grid=np.int64,  # the grid at work: that of the pass, or one below it
    rate=np.int64,  # at which the weights adapt
    # The rest is the encoder's alone.
    events=np.int64,
    error=np.float64,  # the sum of squared errors, as the coefficients estimate it
    error_goal=np.float64,  # the walk pauses once both goals are met
    length_goal=np.int64,
    pause_at=np.int64,  # the length goal once the error goal is met, and the stream's end until then
    flushed=np.int64,
    ratio=np.float64,  # of σ_c² to `error`, at the last cut tried
    sent=np.int64,
)

LIST = record(
    kept=np.int32,  # a grid's entries before this one were tested in this plane and stay insignificant
    next=np.int32,  # those from here to `end` are still to be tested
    end=np.int32,
    satisfied=np.int32,  # whether an earlier sibling of the next entry was significant
    found=np.int32,  # significant nodes
    old=np.int32,  # of those, the ones from earlier planes
    refined=np.int32,  # of those, the ones refined in this plane
)

# A significant coefficient, and its value so far times its band's gain.
FOUND = record(name=np.uint32, estimate=np.float32)

# A change to one coefficient, with the coder's state after it: enough to find the bytes that it needs, or to undo it.
EVENT = record(
    index=np.int32,
    before=np.float32,
    error=np.float32,
    at=np.int32,
    low=np.uint32,
    range=np.uint32,  # less one
)


class Trees(NamedTuple):
    """The tables that guide the walk over the quadtrees, which are the same for every frame of a plan."""

    grids: Array
    passes: Array
    points: Array  # by headroom: where, in thresholds, a newly significant coefficient is put
    priors: Array  # the weights that a walk starts with
    first_plane: int
    rate: int


class WalkState(NamedTuple):
    """The progress of one frame's walk over the quadtrees, which is the same at both ends."""

    walk: Array  # one WALK
    lists: Array  # a LIST for each grid
    entries: Array
    found: Array
    marks: Array
    weights: Array


class Encoding(NamedTuple):
    """The arrays that only the encoder has."""

    values: Array  # the coefficients, then the peaks over them
    log: Array  # a ring of the latest EVENTs; its size is a power of two
    stream: Array


class Scratch(NamedTuple):
    """Arrays that hold nothing between calls."""

    planes: Array
    spare: Array
    sums: Array
    decoded: Array
