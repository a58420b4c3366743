"""Choosing a container's video track and decoding it through PyAV, for files and cameras alike."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import av
from av.bitstream import BitStreamFilterContext
from av.container import InputContainer
from av.stream import Disposition

from edgepacb.errors import InputError
from edgepacb.frames.footage import Shot
from edgepacb.sources.containers import chosen_track
from edgepacb.sources.playback import PacketKeeper
from edgepacb.sources.upright import MAX_PIXELS

_PREVIEW_LINES = 480  # a track beside a larger one is a preview up to this height, and else another camera
_STILL = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_WITHOUT_SEI = "filter_units=remove_types=39|40"
# Where a keyframe states its size, for the decoders that drop the picture which they hold back if that changes.
_SIZE_HEADERS = {
    "mpeg1video": b"\0\0\1\xb3...",
    "mpeg2video": b"\0\0\1\xb3...",
    "mpeg4": b"\0\0\1[\x20-\x2f].*?\0\0\1",
}


def video_stream(container: InputContainer, title: str, number: int | None = 1) -> av.VideoStream:
    """The video track, or the one of that number among several cameras'. Covers and previews do not count."""
    if not (tracks := [track for track in container.streams.video if track.codec_context]):
        raise InputError(f"{title} holds no video that PyAV decodes; give H.264, or read its sound with --window")
    tracks = [track for track in tracks if not track.disposition & _STILL and track.frames != 1] or tracks
    largest = max(track.width * track.height for track in tracks)
    cameras = [track for track in tracks if track.width * track.height == largest or track.height > _PREVIEW_LINES]
    stream = chosen_track(cameras, number, title)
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
    whole, recorder, decode = True, PacketKeeper(stream), _TrackDecoder(stream)
    for packet in container.demux(stream):
        try:
            kept = sieve.filter(packet) if sieve and packet.size else [packet]
            for each in kept:
                recorder.note(each)
            for picture in chain.from_iterable(map(decode, kept)):
                whole = not picture.is_corrupt and (whole or picture.key_frame)
                yield picture, whole, recorder.shot(picture)
        except av.InvalidDataError:
            whole = False
            yield None, False, None


class _TrackDecoder:
    """A stream's decoder, which is emptied before a change of size could cost a picture."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream, self._header = stream, _SIZE_HEADERS.get(stream.codec_context.name)
        self._size = b""

    def __call__(self, packet: "av.Packet[Any]") -> Iterator[av.VideoFrame]:
        if self._header and packet.is_keyframe and (size := re.search(self._header, bytes(packet), re.DOTALL)):
            before, self._size = self._size, size[0]
            if before and before != self._size:
                yield from self._stream.decode(None)
                self._stream.codec_context.flush_buffers()
        yield from self._stream.decode(packet)
