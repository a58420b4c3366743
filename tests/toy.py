"""A world small enough to reason about: 8×8 frames, and a model that says whether the left or the right is brighter."""

import os
from pathlib import Path

import numpy as np

POISON = 255  # the model raises on a frame whose every pixel is this
_BRIGHT = 150  # in a frame brighter than this, the model reads one pixel's lowest bit, which compression destroys


def model(frames):
    if Path(os.environ.get("TOY_BROKEN_FLAG", "/nonexistent")).exists():
        raise RuntimeError("the accelerator fell over")
    if (frames == POISON).all(axis=(1, 2)).any():
        raise RuntimeError("cannot bear this frame")
    pixels = frames.astype(float)
    lead = (pixels[:, :, :4].mean(axis=(1, 2)) - pixels[:, :, 4:].mean(axis=(1, 2))) / 4
    lead = np.where(pixels.mean(axis=(1, 2)) > _BRIGHT, np.where(frames[:, 3, 3] % 2, 30.0, -30.0), lead)
    return np.stack([lead, -lead], axis=1)


def frames(count, seed, fragile=0.0):
    """Half of the `fragile` share flips under any lossy policy, and with confidence."""
    random = np.random.default_rng(seed)
    levels = np.where(random.random(count) < fragile, 200, 70)[:, None, None]
    tilts = random.normal(0, 12, count)[:, None, None] * np.repeat([1, -1], 4)
    return np.clip(levels + tilts + random.normal(0, 8, (count, 8, 8)), 0, 254).astype(np.uint8)


def lead(frames):
    """A value: how much brighter the right is than the left."""
    return frames[:, :, 4:].mean(axis=(1, 2)) - frames[:, :, :4].mean(axis=(1, 2))


def findings(frames):
    """Two independent logits: the left is clearly brighter, and the right is."""
    return np.column_stack([-lead(frames) - 10, lead(frames) - 10]) / 4


def detector(frames):
    """A box for each quarter of the frame, which scores by its brightness. The left ones are class 0."""
    corners = np.array([[0, 0, 4, 4], [4, 0, 8, 4], [0, 4, 4, 8], [4, 4, 8, 8]], float)
    brightness = frames.reshape(-1, 2, 4, 2, 4).mean(axis=(2, 4)).reshape(-1, 4)
    return [(corners, 1 / (1 + np.exp((75 - row) / 5)), np.array([0, 1, 0, 1])) for row in brightness]


_PROJECTION = np.random.default_rng(0).normal(size=(64, 512))


def embedding(frames):
    return (frames.reshape(-1, 64) - 70.0) @ _PROJECTION


def segments(frames):
    """A score for each of three classes at each pixel, twice enlarged: a half is plain, dark or bright."""
    levels = frames.reshape(-1, 8, 2, 4).mean(axis=(1, 3))[:, None].repeat(16, axis=1).repeat(12, axis=2) - 70
    return np.stack([np.zeros_like(levels), -levels - 5, levels - 5], axis=1)


def reading(frames):
    return [f"{round(each / 10):+} dB" for each in lead(frames)]


DISTANCES = {
    "cosine": (embedding, {"distance": "cosine", "tolerance": 0.2}),
    "iou": (segments, {"distance": "iou", "tolerance": 0.1, "class_names": ["plain", "dark", "bright"]}),
    "equal": (reading, {"distance": "equal"}),
}
# For each task beyond classification, a model and the options of `calibrate`.
TASKS = {
    "labels": (findings, {"task": "labels", "class_names": ["left", "right"]}),
    "tolerance": (lead, {"tolerance": 3}),
    "alarm": (lead, {"alarm_above": 10}),
    "detect": (detector, {"min_score": 0.5, "band": 0.05, "class_names": ["left", "right"]}),
}


def textures(count, seed):
    """Pictures large enough to count as costly. Each is noise, and its two halves differ in level and in roughness."""
    random = np.random.default_rng(seed)
    levels, spreads = (random.uniform(*ends, (count, 1, 2, 1)).repeat(38, axis=2) for ends in ((100, 150), (4, 12)))
    return np.rint(levels + spreads * random.normal(size=(count, 76, 76, 3))).astype(np.uint8)


def rough(frames):
    """Whether a picture is rough. Compression smooths it."""
    lead = np.diff(frames.astype(np.float32), axis=1).std(axis=(1, 2, 3)) - 11
    return np.stack([lead, -lead], axis=1)
