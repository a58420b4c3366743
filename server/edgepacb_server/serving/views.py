"""A frame as people see it: a picture with its boxes, or a trace, as JPEG."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.placement import Size, placement
from edgepacb.protocol.answers import Box

_LONGEST_SIDE = 480
_TRACE_SIZE = (480, 270)
_TRACE_CHANNELS = 4
_BOX, _PAPER, _INK = "#ffd21f", "#10151c", "#6ec1ff"


class View(NamedTuple):
    """A frame as the model takes it, with what is needed to show it."""

    frame: Frame
    spec: FrameSpec
    size: Size | None = None  # at which its sensor read it
    boxes: tuple[Box, ...] = ()  # in the pixels of that size

    def jpeg(self) -> bytes:
        file = io.BytesIO()
        (self._picture() if self.spec.kind == "image" else self._trace()).save(file, "JPEG", quality=80)
        return file.getvalue()

    def _picture(self) -> Image.Image:
        """In the camera's own proportions, and without the bars of a letterbox."""
        rows, columns = placement(self.size, self.spec)
        pixels = self.frame.reshape(*self.spec.shape[:2], -1)[rows.target, columns.target]
        pixels = pixels if pixels.dtype == np.uint8 else np.rint(255 * _stretched(pixels)).astype(np.uint8)
        image = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
        width, height = (span.source.stop - span.source.start for span in (columns, rows))
        scale = min(_LONGEST_SIDE, max(*image.size, _LONGEST_SIDE // 2)) / max(width, height)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        image = image.resize(size, Image.Resampling.BILINEAR).convert("RGB")
        corner = [columns.source.start, rows.source.start] * 2
        for box in self.boxes:  # Pillow walks a whole outline, however far outside the picture it lies
            x1, y1, x2, y2 = np.clip(np.subtract(box[2:], corner) * scale, 0, size * 2).tolist()
            ImageDraw.Draw(image).rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=_BOX, width=2)
        return image

    def _trace(self) -> Image.Image:
        """The first channels, one above another. A long one keeps the least and the greatest sample of each column."""
        image, (width, height) = Image.new("RGB", _TRACE_SIZE, _PAPER), _TRACE_SIZE
        channels = self.frame.reshape(-1, self.spec.channels).T[:_TRACE_CHANNELS]
        for row, levels in enumerate(map(_stretched, channels)):
            if len(levels) > 2 * width:
                starts = np.arange(width) * len(levels) // width
                levels = np.column_stack([each.reduceat(levels, starts) for each in (np.minimum, np.maximum)]).ravel()
            heights = height * (row + 0.9 - 0.8 * levels) / len(channels)
            points = np.column_stack([np.linspace(0, width, len(levels)), heights])
            ImageDraw.Draw(image).line(points.ravel().tolist(), _INK)
        return image


def _stretched(values: Frame) -> Frame:
    low, high = float(values.min()), float(values.max())
    return (values.astype(np.float64) - low) / (high - low or 1)
