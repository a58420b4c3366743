"""Frames as the values that the page draws, each on the same scale as its original."""

import base64
import io

import numpy as np
from PIL import Image

from edgepacb.frames import Frame, FrameSpec

_MOST_PIXELS = 320  # a side
_MOST_COLUMNS = 240  # of a line; a longer one keeps the least and the greatest sample of each
_DECIBELS = 60  # the height of a spectrum

MOST_CHANNELS = 3


def image_url(frame: Frame, original: Frame, spec: FrameSpec) -> str:
    pixels = frame if spec.dtype == "uint8" else np.rint(255 * _stretched(frame, original)).astype(np.uint8)
    pixels = pixels.reshape(*spec.shape[:2], -1)
    image = Image.fromarray(pixels[..., :3] if spec.channels >= 3 else pixels[..., 0])
    image.thumbnail((_MOST_PIXELS, _MOST_PIXELS))
    file = io.BytesIO()
    image.save(file, "WEBP", lossless=max(image.size) < 100, quality=90)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def traces(frame: Frame, original: Frame, spec: FrameSpec) -> list[str]:
    """A whole window's first channels, one above another, as polylines in a square of 100."""
    shown, reference = (_channels(each, spec) for each in (frame, original))
    return _lines([_stretched(*pair) for pair in zip(shown, reference, strict=True)])


def spectra(frame: Frame, original: Frame, spec: FrameSpec) -> list[str]:
    """Like `traces`, of each channel's spectrum up to half the sample rate, in decibels below the original's peak."""

    def decibels(window: Frame) -> Frame:
        channels = _channels(window, spec)
        tapered = (channels - channels.mean(axis=1, keepdims=True)) * np.hanning(channels.shape[1])
        levels: Frame = 20 * np.log10(np.abs(np.fft.rfft(tapered)) + 1e-300)
        return levels

    return _lines(np.clip(1 + (decibels(frame) - decibels(original).max(axis=1, keepdims=True)) / _DECIBELS, 0, 1))


def _channels(window: Frame, spec: FrameSpec) -> Frame:
    return window.reshape(-1, spec.channels)[:, :MOST_CHANNELS].T.astype(np.float64)


def _lines(channels: Frame | list[Frame]) -> list[str]:
    lines = []
    for row, levels in enumerate(channels):
        if len(levels) > 2 * _MOST_COLUMNS:
            levels = np.ravel([(part.min(), part.max()) for part in np.array_split(levels, _MOST_COLUMNS)])
        points = zip(np.linspace(0, 100, len(levels)), 100 * (row + 0.95 - 0.9 * levels) / len(channels), strict=True)
        lines.append(" ".join(f"{x:.1f},{y:.1f}" for x, y in points))
    return lines


def _stretched(values: Frame, reference: Frame) -> Frame:
    low, high = float(reference.min()), float(reference.max())
    return np.clip((values.astype(np.float64) - low) / (high - low or 1), 0, 1)
