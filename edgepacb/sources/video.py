"""The source for a video file, and the decoding through PyAV that cameras share with it."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer
from av.stream import Disposition

from edgepacb.errors import InputError
from edgepacb.frames.footage import Shot
from edgepacb.sources import dating
from edgepacb.sources.base import Item, Source
from edgepacb.sources.history import History
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.playback import PacketKeeper
from edgepacb.sources.timeline import ASSUMED_RATE, Timeline, are_shuffled, length_of
from edgepacb.sources.upright import MAX_PIXELS, Upright

_TIMESTAMP_SLACK = 0.001  # containers round timestamps to the millisecond
_DECODING_TIMES_ONLY = ("avi", "asf")  # for these containers, FFmpeg makes up the presentation times
_DURATION_GUESSED = ("asf", "mpeg", "mpegts", "mpegvideo")
_RATE_UNSTATED = ("mjpeg", "jpeg_pipe")
_PROBED_PICTURES = 32
_SLACK = 2.0  # seconds by which a stated time may be out
_WITHOUT_SEI = "filter_units=remove_types=39|40"
_STILL = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image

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


def video_tracks(container: InputContainer) -> list[av.VideoStream]:
    """The tracks that move, the largest first. Only where there is none do covers and thumbnails count."""
    tracks = sorted(container.streams.video, key=lambda t: -t.width * t.height if t.codec_context else 0)
    return [track for track in tracks if not track.disposition & _STILL and track.frames != 1] or tracks[:1]


def video_stream(container: InputContainer, title: str) -> av.VideoStream:
    """The main video track, if it can be decoded within the limit on a frame's size."""
    if not container.streams.video:
        raise InputError(f"{title} holds no video; give one that does, or read its sound with --window")
    stream = video_tracks(container)[0]
    if stream.codec_context is None:
        raise InputError(f"PyAV has no decoder for {title}; convert it to H.264")
    if stream.width * stream.height > MAX_PIXELS:
        raise InputError(f"{title} is over the limit of {MAX_PIXELS:,} pixels a frame; use 4K or less")
    stream.codec_context.options["max_pixels"] = str(2 * MAX_PIXELS)  # also where the size changes; padding counts
    if stream.codec_context.name in ("mjpeg", "hevc"):  # the others mark the pictures that they paint over
        stream.codec_context.options["err_detect"] = "explode"
    return stream


def pictures(
    container: InputContainer, stream: av.VideoStream
) -> Iterator[tuple[av.VideoFrame | None, bool, Shot | None]]:
    """A stream's pictures, whether each is whole, and its packets. None stands for one too damaged to decode.

    A decoder paints over damage, and builds the next pictures on that. So none is whole again before a keyframe.
    """
    # Cameras often write flawed notes (SEI), for which the strict H.265 decoder would refuse a whole picture.
    sieve = BitStreamFilterContext(_WITHOUT_SEI, stream, stream) if stream.codec_context.name == "hevc" else None
    whole, recorder = True, PacketKeeper(stream)
    for packet in container.demux(stream):
        try:
            kept = sieve.filter(packet) if sieve and packet.size else [packet]
            for each in kept:
                recorder.note(each)
            for picture in chain.from_iterable(map(stream.decode, kept)):
                whole = not picture.is_corrupt and (whole or picture.key_frame)
                yield picture, whole, recorder.shot(picture)
        except av.InvalidDataError:
            whole = False
            yield None, False, None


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
        stream, history = video_stream(container, self.title), self._history_of(self._path)
        began = self._survey(history)
        timeline = Timeline(stream.time_base or Fraction(0), stream.guessed_rate, self._has_only_decoding_times(stream))
        if container.format.name in _RATE_UNSTATED:
            logger.warning("%s states no frame rate, so its times assume %d frames a second", self.title, ASSUMED_RATE)
        if (tracks := len(video_tracks(container))) > 1:
            logger.warning("%s has %d video tracks, and only the largest is read", self.title, tracks)
        cap, upright, was_whole = RateCap(self.options.fps), None, True
        for index, (picture, whole, shot) in enumerate(pictures(container, stream)):
            moment = timeline.place(picture)
            if picture is None or not whole:
                self.skipped += 1
                if was_whole:
                    logger.warning("skipped frame %d of %s, which is damaged, and any built on it", index, self.title)
            elif cap.admits(moment):
                upright = upright or Upright.of(picture, stream)
                origin = history.origin(index)
                yield Item(upright(picture), index, None, began + moment, None, origin, history=history, shot=shot)
            was_whole = whole

    def _survey(self, history: History) -> float:
        """When the recording began. A header may lie about its length, so its packets are counted, into `history`."""
        with self._open() as container:
            stream = video_stream(container, self.title)
            unit, stamps, length = stream.time_base or Fraction(0), list[int | None](), 0
            with suppress(av.FFmpegError):  # met again in decoding, after the frames before it
                for packet in container.demux(stream):
                    if packet.size and not packet.is_discard:
                        history.add(bytes(packet))
                        stamps.append(packet.dts)
                        length = packet.duration or length
            history.doubt_last()
            seconds = length_of(stamps, length * unit or 1 / Fraction(stream.guessed_rate or ASSUMED_RATE), unit)
            first = float((stream.start_time or 0) * unit)
            if container.format.name not in _DURATION_GUESSED and seconds < _stated_length(stream) - first - _SLACK:
                logger.warning("%s ends before its header says, and is read as far as it goes", self.title)
            began = dating.began(self._path, dating.in_tags(stream.metadata | container.metadata, seconds), seconds)
            # Each segment of a recording may carry the start of the whole, with a clock that runs on from there.
            by_file = self._path.stat().st_mtime - seconds
            return began + first if first > _SLACK > abs(began + first - by_file) else began

    def _has_only_decoding_times(self, stream: av.VideoStream) -> bool:
        """True of some containers, and of a stream that was copied from one of them into another."""
        if not stream.codec_context.has_b_frames:  # then the two orders are the same
            return False
        if stream.container.format.name in _DECODING_TIMES_ONLY:
            return True
        with self._open() as container:
            opening = islice(pictures(container, video_stream(container, self.title)), _PROBED_PICTURES)
            return are_shuffled([(picture.pts, picture.dts) for picture, *_ in opening if picture])


def _stated_length(stream: av.VideoStream) -> float:
    """Seconds. The container's own duration is that of its longest track, so it counts only where there is one."""
    container = stream.container
    assert isinstance(container, InputContainer)
    by_count = (
        float(stream.frames / stream.average_rate) if container.format.name == "avi" and stream.average_rate else 0
    )
    alone = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    return max(float((stream.duration or 0) * (stream.time_base or 0)), by_count, alone)
