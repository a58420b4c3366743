"""Signs that frames are not independent. No such check is complete: finding nothing proves nothing.

A sign costs the frames their certificate, so each must be strong and widespread. Frames are compared only with those
that have the same answer, since classes are alike within themselves and data is often sorted by class.
"""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import binom, rankdata

from edgepacb.frames import Frame, FrameSpec
from edgepacb_server.arrays import Floats, Ints, numbered
from edgepacb_server.inference.subset import Subset

_RUNS, _RUN_FRAMES = 16, 1024  # of a larger sample, only these are looked at
_GRID = 16  # an image is sketched as the means of so many cells a side, and a window as its square in samples
_PROBES = 300  # the frames that are compared with all the others
_LEAST_FRAMES = 20
_LEAST_SAMPLES = 16  # smaller frames are copies of each other by chance
_COMMON = 1 / 25  # a rarer answer may be one burst's, so its frames are also compared with those of other rare ones
_NEAR = 0.25  # a near-duplicate's squared distance, over that to the nearest other frame
_CLEAR_GAP = 10  # times the usual gap between neighbours
_LARGEST_BURST = 1 / 20  # of the sample; a larger cluster is taken for a kind of frame
_STRETCHES = 8
_CORRELATED = 0.5

# The share of frames that must show each sign. Independent frames show one with about `_CHANCE` at most.
_OVERLAPPING, _REPEATED, _IN_BURSTS, _CLOSE, _OUTLASTED = 0.5, 0.25, 0.4, 0.6, 0.4
_CHANCE = 0.05
_SIGNIFICANT, _SIGNIFICANT_FOR_SPANS = 1e-6, 1e-3  # spans are few


def sign_of_dependence(whole: Subset, sensors: Ints | None = None) -> str:
    """What shows that the frames, in the order given, are dependent, or "" if nothing does."""
    rows = _runs(len(whole))
    if (share := _overlapping_share(whole[rows])) >= _OVERLAPPING:
        return f"{share:.0%} of the windows share samples with the next"
    sketches = np.array([_sketch(frame, whole.predictor.spec) for frame in whole[rows].each()])
    if sketches.shape[1] >= _LEAST_SAMPLES:  # flat frames are all alike, wherever they come from
        textured = np.ptp(sketches, axis=1) > 0
        sketches, rows = sketches[textured], rows[textured]
    if len(rows) < _LEAST_FRAMES:
        return ""
    classes = whole.predictor.task.groups
    kinds = numbered([(*classes(whole.answers[row]), None if sensors is None else sensors[row]) for row in rows])
    return _likeness(sketches, kinds) or _drift(sketches, kinds)


def sign_of_short_spans(whole: Subset) -> str:
    """What shows that scenes outlast the spans of time that are the frames' groups, or "" if nothing does.

    Every frame counts here, since one from each of a few dozen spans is too little to show it.
    """
    assert whole.groups is not None
    rows = np.arange(0, len(whole), len(whole) // (_RUNS * _RUN_FRAMES) + 1)
    sketches = np.array([_sketch(frame, whole.predictor.spec) for frame in whole[rows].each()])
    spans, adjacent, chances = whole.groups[rows], [], []
    for span in np.random.default_rng(0).permutation(np.unique(spans))[:_PROBES]:
        inside, lags = np.flatnonzero(spans == span), np.abs(spans[spans != span] - span)
        if len(lags):
            distances = cdist(sketches[[inside[len(inside) // 2]]], sketches[spans != span], "sqeuclidean")[0]
            adjacent.append(lags[distances == distances.min()].max() == 1)
            chances.append(np.mean(lags == 1))
    found, count = sum(adjacent), len(adjacent)
    if found > _OUTLASTED * count and binom.sf(found - 1, count, np.mean(chances)) < _SIGNIFICANT_FOR_SPANS:
        return f"the middle frame of {found / count:.0%} of the spans is most like one in a neighbouring span"
    return ""


def _runs(count: int) -> Ints:
    starts = np.linspace(0, max(count - _RUN_FRAMES, 0), _RUNS).astype(np.int64)
    return np.unique(starts[:, np.newaxis] + np.arange(min(count, _RUN_FRAMES)))


def _sketch(frame: Frame, spec: FrameSpec) -> Floats:
    if spec.kind == "window":
        return frame.ravel()[:: frame.size // _GRID**2 | 1].astype(float)
    for axis in (0, 1):
        starts = np.unique(np.arange(_GRID) * frame.shape[axis] // _GRID)
        sums = np.add.reduceat(frame, starts, axis, float)
        frame = (sums.swapaxes(axis, -1) / np.diff(starts, append=frame.shape[axis])).swapaxes(axis, -1)
    return np.ravel(np.atleast_3d(frame).mean(axis=2))


def _likeness(sketches: Floats, kinds: Ints) -> str:
    """What the distances from some frames to all the others show."""
    pooled = np.where(np.bincount(kinds)[kinds] >= _COMMON * len(kinds), kinds, -1)
    largest_burst = int(_LARGEST_BURST * len(kinds)) if sketches.shape[1] >= _LEAST_SAMPLES else 0
    repeated, in_burst, close = [], [], []
    for probe in np.random.default_rng(0).permutation(len(sketches))[:_PROBES]:
        distances = cdist(sketches[probe : probe + 1], sketches, "sqeuclidean")[0]
        distances[probe] = np.inf
        alike, same = pooled == pooled[probe], kinds == kinds[probe]
        repeated.append(_is_repeated_nearby(distances[alike], int(alike[:probe].sum())))
        in_burst.append(_is_in_burst(distances[alike], largest_burst))
        if same.sum() > _LEAST_FRAMES:
            close.append(_chance_of_nearness(distances[same], int(same[:probe].sum())) <= _CHANCE)
    signs = (
        (repeated, _REPEATED, "are near-duplicates of one close by"),
        (in_burst, _IN_BURSTS, "have a few near-duplicates, as those of a burst do"),
        (close, _CLOSE, "are most like one close by, as in a recording or a slow drift"),
    )
    for found, enough, words in signs:
        if binom.sf(sum(found) - 1, len(found), _CHANCE) < _SIGNIFICANT and np.mean(found) >= enough:
            return f"{np.mean(found):.0%} of the frames {words}"
    return ""


def _is_repeated_nearby(distances: Floats, position: int) -> bool:
    """Whether a frame close by is far more like this one than any that is an eighth of the sample away."""
    lags = np.abs(np.arange(len(distances)) - position)
    near, far = distances[lags <= max(1, len(lags) // 32)], distances[lags > max(1, len(lags) // 8)]
    return len(far) >= 8 and bool(near.min() < _NEAR * far.min())


def _is_in_burst(distances: Floats, largest: int) -> bool:
    """Whether a few frames, wherever they lie, are far more like this one than all the rest.

    Among independent frames, the log of the (k + 1)th distance over the kth is exponential, with a mean in proportion
    to 1/k. That mean is large where frames vary in few ways, so a gap must also stand out from the others.
    """
    nearest = np.sort(distances)[: min(len(distances) - 1, max(largest + 1, _LEAST_FRAMES))]
    if len(nearest) < 8 or not nearest[-1]:
        return False
    gaps = np.diff(np.log(np.maximum(nearest, 1e-9 * nearest[-1])))
    scaled = gaps * np.arange(1, len(nearest))
    clear = (gaps >= -np.log(_NEAR)) & (scaled >= _CLEAR_GAP * np.median(scaled))
    return bool(clear[: min(largest, len(distances) // 2)].any())


def _chance_of_nearness(distances: Floats, position: int) -> float:
    """The chance that, in a random order, the frame most like this one would lie as close to it as it does."""
    lags = np.abs(np.arange(len(distances)) - position)
    lag = lags[distances == distances.min()].max()
    return float(np.count_nonzero(lags <= lag) - 1) / (len(lags) - 1)


def _drift(sketches: Floats, kinds: Ints) -> str:
    """A drift goes on in most stretches of the sample, which tells it from a step between two sorted parts."""
    if len(kinds) < _STRETCHES * _LEAST_FRAMES:
        return ""
    for name, measure in (("level", np.mean), ("spread", np.std), ("peak", np.max)):
        ranks = rankdata(measure(sketches, axis=1))
        ranks -= (np.bincount(kinds, ranks) / np.bincount(kinds))[kinds]
        stretches = np.array_split(ranks, _STRETCHES)
        wanders = np.median([_correlation(each[1:], each[:-1]) for each in stretches]) >= _CORRELATED
        steady = len(set(np.sign(np.diff([each.mean() for each in stretches])))) == 1
        if wanders or (steady and abs(_correlation(ranks, np.arange(len(ranks), dtype=float))) >= _CORRELATED):
            return f"the frames' {name} drifts slowly"
    return ""


def _correlation(first: Floats, second: Floats) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _overlapping_share(windows: Subset) -> float:
    """The share of windows whose last rows are the first of the next."""
    spec = windows.predictor.spec
    if spec.kind != "window" or len(windows) < 2:
        return 0.0
    firsts = np.random.default_rng(0).permutation(len(windows) - 1)[:40]
    return float(np.mean([_overlap(*windows[first : first + 2].each()) for first in firsts]))


def _overlap(first: Frame, second: Frame) -> bool:
    starts = np.flatnonzero((first == second[0]).reshape(len(first), -1).all(axis=1))
    for start in starts[starts > 0][:256]:
        shared = first[start:]
        if np.array_equal(shared, second[: len(shared)]):
            return int((shared[1:] != shared[:-1]).sum()) >= _LEAST_SAMPLES  # silence is shared by chance
    return False
