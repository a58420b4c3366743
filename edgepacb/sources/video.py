"""The source for a video file, and the decoding through PyAV that cameras share with it."""

import logging
import math
import struct
from collections.abc import Generator, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from edgepacb.errors import InputError
from edgepacb.frames import MAX_SAMPLES, Frame
from edgepacb.sources.base import Item, Source
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.timeline import ASSUMED_RATE, Timeline, are_shuffled

MAX_PIXELS = MAX_SAMPLES // 3

_TIMESTAMP_SLACK = 0.001  # containers round timestamps to the millisecond
_DECODING_TIMES_ONLY = ("avi", "asf")  # for these containers, FFmpeg makes up the presentation times
_DURATION_GUESSED = ("mpeg", "mpegts", "mpegvideo")
_RATE_UNSTATED = ("mjpeg", "jpeg_pipe")
_PROBED_PICTURES = 32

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

    def seconds_to_next(self, moment: float) -> float | None:
        """How long after `moment` another frame would be admitted, or None where there is no limit."""
        if self._fps is None or self._start is None:
            return None
        return max(0.0, self._start + (self._slot + 1) / self._fps - moment)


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


def video_stream(container: InputContainer, title: str) -> av.VideoStream:
    """The first video stream, if it can be decoded within the limit on a frame's size."""
    if not container.streams.video:
        raise InputError(f"{title} holds no video; give one that does")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise InputError(f"PyAV has no decoder for {title}; convert it to H.264")
    if stream.width * stream.height > MAX_PIXELS:
        raise InputError(f"{title} is over the limit of {MAX_PIXELS:,} pixels a frame; use 4K or less")
    stream.codec_context.options["max_pixels"] = str(2 * MAX_PIXELS)  # also where the size changes; padding counts
    return stream


def pictures(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame | None]:
    """A stream's pictures, and None for each packet that is too damaged to decode."""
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
        try:
            with self._open() as container:
                yield from self._decode(container)
        except av.FFmpegError as error:
            raise InputError(f"cannot read {self._path} ({error.strerror}); copy or convert it again") from None

    def _open(self) -> InputContainer:
        # A playlist in a video's clothing must not make FFmpeg reach for the network.
        limits = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}
        return av.open(f"file:{self._path}", container_options=limits, metadata_errors="replace")

    def _decode(self, container: InputContainer) -> Iterator[Item]:
        stream, status = video_stream(container, self.title), self._path.stat()
        version, began = self._version_of(self._path, status), self._recording_began(container, status.st_mtime)
        timeline = Timeline(stream.time_base or Fraction(0), stream.guessed_rate, self._has_only_decoding_times(stream))
        if container.format.name in _RATE_UNSTATED:
            logger.warning("%s states no frame rate, so its times assume %d frames a second", self.title, ASSUMED_RATE)
        cap, upright = RateCap(self.options.fps), None
        for index, picture in enumerate(pictures(container, stream)):
            moment = timeline.place(picture)
            if picture is None:
                self.skipped += 1
                logger.warning("skipped frame %d of %s, which is damaged", index, self.title)
                continue
            upright = upright or Upright(picture)
            if cap.admits(moment):
                yield Item(upright(picture), index, None, began + moment, None, (version, index))

    def _has_only_decoding_times(self, stream: av.VideoStream) -> bool:
        """True of some containers, and of a stream that was copied from one of them into another."""
        if not stream.codec_context.has_b_frames:  # then the two orders are the same
            return False
        if stream.container.format.name in _DECODING_TIMES_ONLY:
            return True
        with self._open() as container:
            opening = islice(pictures(container, video_stream(container, self.title)), _PROBED_PICTURES)
            return are_shuffled([(picture.pts, picture.dts) for picture in opening if picture])

    def _recording_began(self, container: InputContainer, modified: float) -> float:
        with suppress(KeyError, ValueError):
            moment = datetime.fromisoformat(container.metadata["creation_time"])
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if container.duration and container.format.name not in _DURATION_GUESSED:
            return modified - container.duration / av.time_base
        with self._open() as again:  # with no duration stated, the packets have to be counted
            stream = video_stream(again, self.title)
            return modified - float(sum(each.duration or 0 for each in again.demux(stream)) * (stream.time_base or 0))
