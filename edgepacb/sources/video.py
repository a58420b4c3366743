"""The source for a video file, and the decoding through PyAV that cameras share with it."""

import logging
import math
import struct
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from edgepacb.errors import InputError
from edgepacb.frames import MAX_SAMPLES, Frame
from edgepacb.sources.base import Item, Source
from edgepacb.sources.options import SourceOptions

MAX_PIXELS = MAX_SAMPLES // 3

_TIMESTAMP_SLACK = 0.001  # containers round timestamps to the millisecond

logger = logging.getLogger(__name__)


class RateCap:
    """A limit on the frame rate, which admits the first frame in each 1/fps of a second."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._start: float | None = None
        self._slot = -1

    def admits(self, moment: float) -> bool:
        if self._fps is None:
            return True
        if self._start is None:
            self._start = moment
        previous, self._slot = self._slot, math.floor((moment - self._start + _TIMESTAMP_SLACK) * self._fps)
        return self._slot != previous


class Upright:
    """A converter of a stream's pictures to arrays, turned and mirrored as the first picture's metadata asks."""

    def __init__(self, first: av.VideoFrame) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        self._transposed = abs(b) > abs(a)
        self._down, self._across = (-1 if each < 0 else 1 for each in ((b, c) if self._transposed else (d, a)))

    def __call__(self, picture: av.VideoFrame) -> Frame:
        grey, deep = picture.format.name.startswith("gray"), picture.format.components[0].bits > 8
        array = picture.to_ndarray(format="rgb24" if not grey else "gray16le" if deep else "gray")
        return np.array(
            (array.swapaxes(0, 1) if self._transposed else array)[:: self._down, :: self._across], order="C"
        )


def pictures(container: InputContainer, title: str) -> Iterator[av.VideoFrame | None]:
    """The first video stream's pictures, and None for each packet that is too damaged to decode."""
    if not container.streams.video:
        raise InputError(f"{title} holds no video; give one that does")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise InputError(f"PyAV has no decoder for {title}; convert it to H.264")
    if stream.width * stream.height > MAX_PIXELS:
        raise InputError(f"{title} is over the limit of {MAX_PIXELS:,} pixels a frame; use 4K or less")
    stream.codec_context.options["max_pixels"] = str(2 * MAX_PIXELS)  # also where the size changes; padding counts
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            yield None


class VideoFile(Source):
    """The frames of a video file, each with its time."""

    takes = ("fps",)
    kind = "image"

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        self._path = path
        self._set_count(None)

    def _items(self) -> Generator[Item, None, None]:
        # A playlist in a video's clothing must not make FFmpeg reach for the network.
        limits = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}
        try:
            with av.open(f"file:{self._path}", container_options=limits, metadata_errors="replace") as container:
                yield from self._decode(container)
        except av.FFmpegError as error:
            raise InputError(f"cannot read {self._path} ({error.strerror}); copy or convert it again") from None

    def _decode(self, container: InputContainer) -> Iterator[Item]:
        status = self._path.stat()
        version, began = self._version_of(self._path, status), _recording_began(container, status.st_mtime)
        cap, upright, first = RateCap(self.options.fps), None, None
        for index, picture in enumerate(pictures(container, self.title)):
            if picture is None:
                self.skipped += 1
                logger.warning("skipped frame %d of %s, which is damaged", index, self.title)
                continue
            rate = container.streams.video[0].guessed_rate or 25
            moment = float(index / rate) if picture.pts is None else picture.time
            first = moment if first is None else first
            upright = upright or Upright(picture)
            if cap.admits(moment):
                yield Item(upright(picture), index, None, began + moment - first, None, (version, index))


def _recording_began(container: InputContainer, modified: float) -> float:
    with suppress(KeyError, ValueError):
        moment = datetime.fromisoformat(container.metadata["creation_time"])
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return modified - (container.duration or 0) / av.time_base
