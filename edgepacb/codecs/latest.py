"""The decoder for codecs that code a frame afresh in each round."""

from collections.abc import Callable

from edgepacb.codecs.base import Decoder
from edgepacb.codecs.exact import decode_exact
from edgepacb.frames import Frame, FrameSpec


class LatestDecoder(Decoder):
    """A decoder that shows the latest piece, since each replaces the one before. `read` decodes a lossy one."""

    def __init__(self, spec: FrameSpec, read: Callable[[bytes], Frame]) -> None:
        self._spec, self._read = spec, read
        self._frame: Frame | None = None

    def feed(self, payload: bytes, exact: bool) -> Frame:
        if exact:
            self._frame = decode_exact(payload, self._spec)
        elif payload or self._frame is None:
            self._frame = self._read(payload)
        return self._frame.copy()
