"""Frames of every type, shape and character, for the codecs' tests."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from edgepacb.frames import DTYPES, FrameSpec

STYLES = ("noise", "drift", "waves", "flat", "spikes", "steps")


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def make(shape, dtype="uint8", style="drift", seed=0, span=None):
    """Integers fill their type's range and floats (-1, 3), unless `span` gives the least and greatest."""
    rng = np.random.default_rng(seed)
    drift = np.cumsum(np.cumsum(rng.normal(size=shape), axis=0), axis=min(len(shape), 2) - 1)
    values = {
        "noise": rng.random(shape),
        "drift": drift,
        "waves": np.sin(sum(rng.uniform(0.1, 1) * axis for axis in np.indices(shape))) + rng.normal(0, 0.02, shape),
        "flat": np.zeros(shape),
        "spikes": 1.0 * (rng.random(shape) > 0.95),
        "steps": np.sign(drift - np.median(drift)),
    }[style]
    shares = (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(shape, 0.7)
    least, most = span or ((-1, 3) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return (least + shares * (most - least)).astype(dtype)


def blobs(count, seed=0, side=16):
    """Small images that share a structure, as digits do."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((side, side)) - side / 2
    down, across, radius = rng.normal([0, 0, side / 4], side / 20, (count, 3)).T[..., np.newaxis, np.newaxis]
    return np.clip(400 * np.exp(-np.square(np.hypot(y - down, x - across) - radius) / 2), 0, 255).astype(np.uint8)


def error(original, decoded, scales=()):
    """σ_c², the obvious way."""
    return float(np.mean(np.square((decoded.astype(float) - original) / np.array(scales or 1.0))))


@st.composite
def specs(draw, sides=(1, 2, 3, 5, 8, 17, 33), lengths=(1, 2, 7, 64, 257, 600), dtypes=DTYPES):
    if draw(st.booleans()):
        kind, shape, channels = "image", (draw(st.sampled_from(sides)), draw(st.sampled_from(sides))), (1, 2, 3, 4)
    else:
        kind, shape, channels = "window", (draw(st.sampled_from(lengths)),), (1, 2, 3, 5, 14)
    shape += draw(st.sampled_from([(), *((count,) for count in channels)]))
    spec = FrameSpec(shape, draw(st.sampled_from(dtypes)), kind)
    scales = draw(st.sampled_from([(), (), tuple(3.0 ** (c % 3 - 1) for c in range(spec.channels))]))
    return FrameSpec(shape, spec.dtype, kind, scales)


@st.composite
def cases(draw, **limits):
    """A spec, and a frame of it."""
    spec = draw(specs(**limits))
    return spec, make(spec.shape, spec.dtype, draw(st.sampled_from(STYLES)), draw(st.integers(0, 99)))
