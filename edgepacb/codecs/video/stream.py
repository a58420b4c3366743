"""A stream of bases. A base is the picture that the video codec gives for a frame."""

import math
from dataclasses import replace

from edgepacb.codecs.exact import CHECKSUM_BYTES, checksum, max_payload
from edgepacb.codecs.video import ffmpeg
from edgepacb.codecs.video.formats import VideoFormat
from edgepacb.codecs.video.gate import Gate
from edgepacb.codecs.video.params import VideoParams
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.errors import DecodeError
from edgepacb.frames import Frame

# Another quality takes a new encoder, and so a keyframe. It is worth one once it is this many octaves away.
_FINER, _COARSER = 0.5, 0.75
_ROUNDING_NOISE = 0.3  # which every 8-bit picture has


class BaseStream:
    """One end of one connection's bases: the sensor's, which writes, or the server's, which reads.

    Later frames may share a base, so callers must not change one.
    """

    def __init__(self, video_format: VideoFormat, layout: PictureLayout, params: VideoParams) -> None:
        ffmpeg.require(video_format)
        self._format, self._layout, self._params = video_format, layout, params
        self._writer: _BaseWriter | None = None
        self._decoder: _BaseDecoder | None = _BaseDecoder(video_format, layout)

    @property
    def broken(self) -> bool:
        return self._decoder is None

    def write(self, frame: Frame) -> tuple[bytes, Frame] | None:
        """The next frame's payload and base.

        None if the payload is longer than a piece may be, as for noise at a fine quality. After that, or an error, the
        other end lacks a picture that the encoder has, so the next frame gets a new encoder and is a keyframe.
        """
        writer, self._writer = self._writer or _BaseWriter(self._format, self._layout, self._params), None
        payload, base = writer.write(frame)
        if len(payload) > max_payload(self._layout.spec):
            return None
        self._writer = writer
        return payload, base

    def read(self, payload: bytes) -> Frame:
        """The next frame's base. The payload is untrusted, and a failure frees the decoder for good."""
        decoder, self._decoder = self._decoder, None
        if decoder is None:
            raise DecodeError("an earlier packet of this video stream was damaged; start a new stream")
        if payload and not CHECKSUM_BYTES < len(payload) <= max_payload(self._layout.spec):
            raise DecodeError(f"no video packet of a {self._layout.spec} is {len(payload):,} bytes long")
        base = decoder.decode(payload[:-CHECKSUM_BYTES]) if payload else decoder.last()
        if payload and checksum(base.data) != payload[-CHECKSUM_BYTES:]:
            raise DecodeError("the video packet is damaged or out of order: its picture fails its checksum")
        self._decoder = decoder
        return base


class _BaseWriter:
    """The gate and an encoder, with a decoder that shows what the server will have."""

    def __init__(self, video_format: VideoFormat, layout: PictureLayout, params: VideoParams) -> None:
        self._format, self._layout = video_format, layout
        self._params, self._gate = params, Gate(layout, params.gate, params.contrast)
        self._packets: ffmpeg.PacketWriter | None = None
        self._decoder = _BaseDecoder(video_format, layout)

    def write(self, frame: Frame) -> tuple[bytes, Frame]:
        padded = self._layout.padded(frame)
        if not self._gate.passes(padded):
            return b"", self._decoder.last()
        quality = self._quality(padded)
        if self._packets is None or not -_FINER < (quality - self._packets.quality) / self._format.octave < _COARSER:
            self._packets = ffmpeg.PacketWriter(self._format, self._layout, replace(self._params, quality=quality))
        trimmed = self._format.trim(self._packets.write(self._layout.planes(padded)))
        base = self._decoder.decode(trimmed)
        return trimmed + checksum(base.data), base

    def _quality(self, padded: Frame) -> int:
        """The one that keeps the error in proportion to the scene's contrast, unless that would code its noise."""
        quality, scene, octave = self._params.quality, self._gate.scene, self._format.octave
        if not scene or (dimness := scene.dimness(self._params.contrast)) == 1:
            return quality
        above_noise = self._format.fine + octave * math.log2(max(scene.noise(padded), _ROUNDING_NOISE))
        return round(min(quality, max(quality - octave * math.log2(dimness), above_noise)))


class _BaseDecoder:
    """A decoder of trimmed packets into bases. Both ends get theirs here."""

    def __init__(self, video_format: VideoFormat, layout: PictureLayout) -> None:
        self._format, self._layout = video_format, layout
        self._packets: ffmpeg.PacketReader | None = None
        self._last: Frame | None = None

    def decode(self, trimmed: bytes) -> Frame:
        packet = self._format.restore(trimmed)
        if self._format.is_keyframe(trimmed):  # a new reader, so that parameter sets cannot pile up
            self._packets = ffmpeg.PacketReader(self._format, self._layout, packet)
        if self._packets is None:
            raise DecodeError("the video stream does not start with a keyframe")
        self._last = self._layout.frame(self._packets.read(packet))
        return self._last

    def last(self) -> Frame:
        if self._last is None:
            raise DecodeError("the video stream does not start with a keyframe")
        return self._last
