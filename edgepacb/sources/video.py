"""The source for a video file."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.footage import Shot
from edgepacb.sources import dating
from edgepacb.sources.base import Item, Source
from edgepacb.sources.containers import Part, mapped, open_part, parts_of
from edgepacb.sources.decoding import pictures, video_stream
from edgepacb.sources.history import History
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.timeline import Timeline, are_shuffled, length_of
from edgepacb.sources.upright import MAX_PIXELS, Upright

_TIMESTAMP_SLACK = 0.001  # containers round timestamps to the millisecond
_DECODING_TIMES_ONLY = ("avi", "asf")  # for these containers, FFmpeg makes up the presentation times
_DURATION_GUESSED = ("asf", "mpeg", "mpegts", "mpegvideo")
_BARE_JPEGS = ("mjpeg", "jpeg_pipe")
_PROBED_PICTURES = 32
_SLACK = 2.0  # seconds by which a stated time may be out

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


class _Extent(NamedTuple):
    """What the packets of one recording show, since its header may lie about the length."""

    rate: Fraction
    seconds: float
    first: float  # where its clock starts
    stated: list[str]  # what may say when it began


class VideoFile(Source):
    """The frames of a video file, each with its time."""

    takes = ("fps", "frame_rate", "track")
    kind = "image"

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        self._path = path
        self._set_count(None)

    def _items(self) -> Generator[Item, None, None]:
        history, indices, ended = self._history_of(self._path), count(), -math.inf
        with mapped(self._path) as content:
            surveys = [(part, self._survey(part, history)) for part in parts_of(content)]
            left = sum(survey.seconds for _, survey in surveys)
            for part, survey in surveys:
                began = max(self._began(survey, left), ended)
                for index, moment, frame, shot in self._decode(part, survey.rate, indices):
                    yield Item(
                        frame, index, None, began + moment, None, history.origin(index), history=history, shot=shot
                    )
                ended, left = began + survey.seconds, left - survey.seconds

    @contextmanager
    def _open(self, part: Part) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with open_part(self._path, part, max_pixels=str(2 * MAX_PIXELS)) as container:
            yield container, video_stream(container, self.title, self.options.track)

    def _decode(
        self, part: Part, rate: Fraction, indices: Iterator[int]
    ) -> Iterator[tuple[int, float, Frame | Decoded, Shot | None]]:
        with self._open(part) as (container, stream):
            timeline = Timeline(stream.time_base or Fraction(0), rate, self._has_only_decoding_times(part, stream))
            cap, upright, was_whole, timed = RateCap(self.options.fps), None, True, _states_rate(stream)
            for (picture, whole, shot), index in zip(pictures(container, stream), indices, strict=False):
                moment = timeline.place(picture if timed else None)
                if picture is None or not whole:
                    self.skipped += 1
                    if was_whole:
                        logger.warning("skipped damaged frame %d of %s, and any built on it", index, self.title)
                elif cap.admits(moment):
                    upright = upright or Upright.of(picture, stream)
                    yield index, moment, upright(picture), shot
                was_whole = whole

    def _survey(self, part: Part, history: History) -> _Extent:
        """Adds the packets to `history`."""
        with self._open(part) as (container, stream):
            unit, stamps, length, timed = stream.time_base or Fraction(0), list[int | None](), 0, _states_rate(stream)
            with suppress(av.FFmpegError):  # met again in decoding, after the frames before it
                for packet in container.demux(stream):
                    if packet.size and not packet.is_discard:
                        history.add(bytes(packet))
                        stamps.append(packet.dts)
                        length = packet.duration or length
            history.doubt_last()
            if not (timed or self.options.frame_rate or len(stamps) < 2):
                raise InputError(f"{self.title} does not state how fast it was recorded; say so with --frame-rate")
            rate = Fraction((stream.guessed_rate if timed else None) or self.options.frame_rate or 1)
            seconds = length_of(stamps, length * unit or 1 / rate, unit) if timed else float(len(stamps) / rate)
            first = float((stream.start_time or 0) * unit)
            if container.format.name not in _DURATION_GUESSED and seconds < _stated_length(stream) - first - _SLACK:
                logger.warning("%s ends before its header says, and is read as far as it goes", self.title)
            return _Extent(rate, seconds, first, list(dating.in_tags(stream.metadata | container.metadata, seconds)))

    def _began(self, survey: _Extent, left: float) -> float:
        """When a recording began, of which the file holds `left` seconds from there to its end."""
        began, by_file = dating.began(self._path, survey.stated, left), self._path.stat().st_mtime - left
        # Each segment of a recording may carry the start of the whole, with a clock that runs on from there.
        return began + survey.first if survey.first > _SLACK > abs(began + survey.first - by_file) else began

    def _has_only_decoding_times(self, part: Part, stream: av.VideoStream) -> bool:
        """True of some containers, and of a stream that was copied from one of them into another."""
        if not stream.codec_context.has_b_frames:  # then the two orders are the same
            return False
        if stream.container.format.name in _DECODING_TIMES_ONLY:
            return True
        with self._open(part) as again:
            opening = islice(pictures(*again), _PROBED_PICTURES)
            return are_shuffled([(picture.pts, picture.dts) for picture, *_ in opening if picture])


def _states_rate(stream: av.VideoStream) -> bool:
    """FFmpeg makes up 25 frames a second for a bare stream that does not."""
    form = stream.container.format.name
    return form not in _BARE_JPEGS and (form not in ("h264", "hevc") or bool(stream.codec_context.framerate))


def _stated_length(stream: av.VideoStream) -> float:
    """Seconds. The container's own duration is that of its longest track, so it counts only where there is one."""
    container = stream.container
    assert isinstance(container, InputContainer)
    by_count = (
        float(stream.frames / stream.average_rate) if container.format.name == "avi" and stream.average_rate else 0
    )
    alone = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    return max(float((stream.duration or 0) * (stream.time_base or 0)), by_count, alone)
