"""A made-up site for `edgepacb demo --live`: two cameras and a pump, with a small model for each kind."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from edgepacb.frames import Frame

HEIGHT, WIDTH = 144, 256
CLASS_NAMES = ("person", "car")
WINDOW = 256  # samples of the pump's vibration
ALARM_LEVEL = 1.5

_SHIRT, _PAINT = (225, 60, 40), (35, 80, 220)
_LEAST_AREA = 40  # pixels


class Passer(NamedTuple):
    """Something that crosses a camera's picture again and again."""

    kind: str
    first: float  # seconds
    every: float
    takes: float


CAMERAS = {
    "gate": [Passer("person", 1, 23, 5), Passer("car", 10, 31, 4)],
    "shed": [Passer("person", 6, 37, 8)],
}


def detector(frames: Frame) -> list[tuple[Frame, Frame, Frame]]:
    """Finds people by their red shirts, and cars by their blue paint."""
    return [_detect(frame.astype(np.int16)) for frame in frames]


def vibration(windows: Frame) -> Frame:
    """The root mean square of each window."""
    level: Frame = windows.reshape(len(windows), -1).std(axis=1) / 1000
    return level


def camera(name: str, rate: float) -> Iterator[Frame]:
    random, scenery = np.random.default_rng(0), _scenery(name)
    for step in count():
        picture = scenery.copy()
        for passer in CAMERAS[name]:
            if (
                step / rate - passer.first >= 0
                and (along := (step / rate - passer.first) % passer.every / passer.takes) < 1
            ):
                (_draw_person if passer.kind == "person" else _draw_car)(ImageDraw.Draw(picture), along)
        yield (np.asarray(picture) + random.integers(-2, 3, (HEIGHT, WIDTH, 3))).clip(0, 255).astype(np.uint8)


def pump(rate: float) -> Iterator[Frame]:
    """A hum, and for three seconds in every twenty-nine a knock."""
    random, times = np.random.default_rng(0), np.arange(WINDOW)
    for step in count():
        hum = 1000 * np.sin(times / 4 + random.uniform(0, 7)) + random.normal(0, 80, WINDOW)
        knock = 7000 * np.exp(-(times % 64) / 14) * np.sin(times * 1.3) * (4 <= step / rate % 29 < 7)
        yield (hum + knock).astype(np.int16)[:, np.newaxis]


def _detect(frame: Frame) -> tuple[Frame, Frame, Frame]:
    rows = []
    for column, channel in enumerate((0, 2)):
        lead = frame[..., channel] - np.delete(frame, channel, axis=2).max(axis=2)
        labels, _ = ndimage.label(lead > 70)
        for down, across in ndimage.find_objects(labels):
            if (area := (height := down.stop - down.start) * (across.stop - across.start)) >= _LEAST_AREA:
                above, below = (0.5 * height, height) if CLASS_NAMES[column] == "person" else (0, 0.25 * height)
                box = across.start - 2, down.start - above, across.stop + 2, down.stop + below
                aside = abs(across.start + across.stop - WIDTH) / WIDTH
                rows.append((*box, area / (area + _LEAST_AREA) * (1 - aside / 10), column))
    table = np.reshape(rows, (-1, 6))
    return table[:, :4], table[:, 4], table[:, 5].astype(int)


def _scenery(name: str) -> Image.Image:
    picture = Image.new("RGB", (WIDTH, HEIGHT), (176, 200, 216))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 62, WIDTH, HEIGHT), (104, 138, 88))
    for x, size in ((24, 20), (58, 14), (228, 24)):
        draw.rectangle((x - 2, 44, x + 2, 70), (96, 76, 56))
        draw.ellipse((x - size, 46 - 1.7 * size, x + size, 52), (58, 104, 62))
    if name == "gate":
        draw.rectangle((0, 104, WIDTH, 134), (118, 118, 122))
        for x in (*range(2, 110, 9), *range(160, WIDTH, 9)):
            draw.rectangle((x, 70, x + 3, 92), (226, 220, 204))
    else:
        draw.rectangle((96, 42, 190, 96), (150, 122, 92))
        draw.polygon((88, 44, 143, 16, 198, 44), (84, 78, 80))
        draw.rectangle((130, 58, 156, 96), (70, 56, 46))
    return picture


def _draw_person(draw: ImageDraw.ImageDraw, along: float) -> None:
    x, stride = -10 + along * (WIDTH + 20), 6 * np.sin(along * 60)
    for foot in (stride, -stride):
        draw.line((x, 100, x + foot, 120), (44, 48, 60), 4)
    draw.rectangle((x - 6, 80, x + 6, 100), _SHIRT)
    draw.ellipse((x - 5, 69, x + 5, 79), (214, 178, 150))


def _draw_car(draw: ImageDraw.ImageDraw, along: float) -> None:
    x = WIDTH - along * (WIDTH + 80)
    draw.rounded_rectangle((x + 16, 94, x + 60, 112), 6, _PAINT)
    draw.rounded_rectangle((x, 106, x + 76, 124), 5, _PAINT)
    draw.rectangle((x + 22, 98, x + 54, 105), (206, 222, 232))
    for wheel in (x + 10, x + 54):
        draw.ellipse((wheel, 117, wheel + 13, 130), (30, 30, 34))
