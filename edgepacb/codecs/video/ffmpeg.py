"""FFmpeg's encoders and decoders, one picture for one packet. No other module of the codecs imports PyAV."""

from fractions import Fraction
from typing import Literal, cast

import av
import numpy as np
from av.codec.codec import UnknownCodecError

from edgepacb.codecs.video.formats import VideoFormat
from edgepacb.codecs.video.params import VideoParams
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import Frame

_RATE = Fraction(10)  # what a CRF means depends on the frame rate, so every stream claims this one
_ALIGNMENT = 64  # FFmpeg may round a width up to this before it counts pixels


def require(video_format: VideoFormat) -> None:
    try:
        av.Codec(video_format.encoder, "w")
        av.Codec(video_format.decoder, "r")
    except UnknownCodecError as error:
        raise InputError(
            f"this PyAV's FFmpeg was built without {error}. Install PyAV's own build: "
            "pip install --force-reinstall --only-binary av av"
        ) from None


class PacketWriter:
    """An FFmpeg encoder."""

    def __init__(self, video_format: VideoFormat, layout: PictureLayout, params: VideoParams) -> None:
        self._layout, self.quality, self._count = layout, params.quality, 0
        self._context = context = _context(video_format.encoder, "w")
        context.width, context.height, context.pix_fmt = layout.width, layout.height, layout.pixel_format
        context.framerate, context.time_base = _RATE, 1 / _RATE
        context.options = video_format.options(params)
        try:
            context.open()
        except av.FFmpegError as error:
            raise InputError(
                f"{video_format.encoder} cannot code a {layout.spec} as {layout.pixel_format} ({error.strerror}); "
                "calibrate with another codec"
            ) from None

    def write(self, planes: Frame) -> bytes:
        picture = av.VideoFrame.from_ndarray(planes, self._layout.pixel_format)
        picture.pts, self._count = self._count, self._count + 1
        [packet] = self._context.encode(picture)
        return bytes(packet)


class PacketReader:
    """An FFmpeg decoder for untrusted packets, from one keyframe on."""

    def __init__(self, video_format: VideoFormat, layout: PictureLayout, keyframe: bytes) -> None:
        self._layout = layout
        # These decoders allocate tables for the stated size before they test `max_pixels`.
        if video_format.has_parameter_sets and _stated_size(video_format, keyframe) != (layout.height, layout.width):
            raise DecodeError(f"the keyframe is damaged, or is not of a {layout.spec}")
        self._context = _context(video_format.decoder, "r")
        self._context.options = {"max_pixels": str(layout.height * (layout.width + -layout.width % _ALIGNMENT))}

    def read(self, packet: bytes) -> Frame:
        """The planes of the packet's one picture."""
        padded = av.Packet(len(packet))  # decoders read past the end, and only such a packet has room for that
        padded.update(packet)
        try:
            pictures = self._context.decode(padded)
        except av.FFmpegError as error:
            raise DecodeError(f"the video packet is damaged ({error.strerror})") from None
        layout = self._layout
        found = [(picture.height, picture.width, picture.format.name) for picture in pictures]
        if found != [(layout.height, layout.width, layout.pixel_format)]:
            raise DecodeError(f"the video packet does not hold exactly one picture of a {layout.spec}")
        return _samples(pictures[0])


def _samples(picture: av.VideoFrame) -> Frame:
    """One plane after another, in one copy. PyAV's `to_ndarray` takes several, which cost as much as decoding."""
    planes, at = picture.planes, 0
    samples = np.empty(sum(plane.height * plane.width for plane in planes), np.uint8)
    for plane in planes:
        rows = np.asarray(plane, np.uint8).reshape(plane.height, plane.line_size)[:, : plane.width]
        samples[at : at + rows.size].reshape(rows.shape)[:] = rows
        at += rows.size
    return samples


def _context(name: str, mode: Literal["r", "w"]) -> av.VideoCodecContext:
    context = cast(av.VideoCodecContext, av.CodecContext.create(name, mode))
    context.thread_count = 1
    return context


def _stated_size(video_format: VideoFormat, keyframe: bytes) -> tuple[int, int]:
    """The height and width, before any cropping, that FFmpeg's parser finds; zeros if it finds none."""
    parser = _context(video_format.decoder, "r")
    parser.parse(keyframe)
    parser.parse(None)
    return parser.coded_height, parser.coded_width
