"""Frames as small inline pictures."""

import base64
import io

import numpy as np
from PIL import Image

from edgepacb.frames import Frame, FrameSpec

_MOST_PIXELS = 224  # a side
_MOST_POINTS = 256
_MOST_CHANNELS = 3


def picture(frame: Frame, original: Frame, spec: FrameSpec) -> str:
    """An element that shows `frame` on the same scale as its `original`."""
    return _image(frame, original, spec) if spec.kind == "image" else _traces(frame, original, spec)


def _image(frame: Frame, original: Frame, spec: FrameSpec) -> str:
    pixels = frame if spec.dtype == "uint8" else np.rint(255 * _stretched(frame, original)).astype(np.uint8)
    pixels = pixels.reshape(*spec.shape[:2], -1)
    image = Image.fromarray(pixels[..., :3] if spec.channels >= 3 else pixels[..., 0])
    image.thumbnail((_MOST_PIXELS, _MOST_PIXELS))
    file = io.BytesIO()
    image.save(file, "PNG")
    style = "frame blocky" if max(image.size) < _MOST_PIXELS // 2 else "frame"
    return f'<img class="{style}" alt="" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'


def _traces(frame: Frame, original: Frame, spec: FrameSpec) -> str:
    """The start of a window's first channels, one above another."""
    shown, reference = (each.reshape(-1, spec.channels)[:_MOST_POINTS, :_MOST_CHANNELS].T for each in (frame, original))
    lines = []
    for row, (channel, its_original) in enumerate(zip(shown, reference, strict=True)):
        heights = 100 * (row + 0.95 - 0.9 * _stretched(channel, its_original)) / len(shown)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, len(channel)), heights, strict=True))
        lines.append(f'<polyline points="{points}"/>')
    return f'<svg class="frame traces" viewBox="0 0 100 100">{"".join(lines)}</svg>'


def _stretched(values: Frame, reference: Frame) -> Frame:
    low, high = float(reference.min()), float(reference.max())
    return np.clip((values.astype(np.float64) - low) / (high - low or 1), 0, 1)
