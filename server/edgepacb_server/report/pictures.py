"""Frames as the values that the page draws, each on the same scale as its original."""

import base64
import io

import numpy as np
from PIL import Image

from edgepacb.frames import Frame, FrameSpec

_MOST_PIXELS = 224  # a side
_MOST_POINTS = 256
_MOST_CHANNELS = 3


def image_url(frame: Frame, original: Frame, spec: FrameSpec) -> str:
    pixels = frame if spec.dtype == "uint8" else np.rint(255 * _stretched(frame, original)).astype(np.uint8)
    pixels = pixels.reshape(*spec.shape[:2], -1)
    image = Image.fromarray(pixels[..., :3] if spec.channels >= 3 else pixels[..., 0])
    image.thumbnail((_MOST_PIXELS, _MOST_PIXELS))
    file = io.BytesIO()
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def traces(frame: Frame, original: Frame, spec: FrameSpec) -> list[str]:
    """The start of a window's first channels, one above another, as polylines in a square of 100."""
    shown, reference = (each.reshape(-1, spec.channels)[:_MOST_POINTS, :_MOST_CHANNELS].T for each in (frame, original))
    lines = []
    for row, (channel, its_original) in enumerate(zip(shown, reference, strict=True)):
        heights = 100 * (row + 0.95 - 0.9 * _stretched(channel, its_original)) / len(shown)
        points = zip(np.linspace(0, 100, len(channel)), heights, strict=True)
        lines.append(" ".join(f"{x:.1f},{y:.1f}" for x, y in points))
    return lines


def _stretched(values: Frame, reference: Frame) -> Frame:
    low, high = float(reference.min()), float(reference.max())
    return np.clip((values.astype(np.float64) - low) / (high - low or 1), 0, 1)
