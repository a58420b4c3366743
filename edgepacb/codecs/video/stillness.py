"""Stillness and ticks, which say where a camera's promises apply. No policy can move them."""

from typing import NamedTuple

from edgepacb.codecs.video.gate import Gate
from edgepacb.codecs.video.params import DAYLIGHT
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.frames import Frame, FrameSpec

_LEVEL = 15.0
_LIGHT = 1.15  # clouds and the sun would otherwise make an empty scene change all day


class Motion(NamedTuple):
    """What the sensor says of each video frame."""

    still: bool  # it shows nothing new since the last tick that did
    tick: bool  # it is the first frame of its second


class Stillness:
    """A fixed gate on one camera's originals. Give it each frame once, in order."""

    def __init__(self, spec: FrameSpec) -> None:
        self._layout = PictureLayout.of(spec, "444")
        self._gate = Gate(self._layout, _LEVEL, DAYLIGHT, _LIGHT)
        self._second: int | None = None

    def see(self, frame: Frame, captured_ms: int) -> Motion:
        tick, self._second = captured_ms // 1000 != self._second, captured_ms // 1000
        return Motion(not self._gate.passes(self._layout.padded(frame), remember=tick), tick)
