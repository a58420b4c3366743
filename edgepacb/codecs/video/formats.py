"""The three video formats: their encoders' settings, and which bytes of their packets are sent.

All are set for low delay: each picture gives one packet at once, and only the first is a keyframe. What serves the
human eye at the cost of σ² (adaptive quantisation, psycho-visual tuning) is off. So is a CRF's habit of coding
motion more coarsely than rest: the eye forgives that, but a model's answers flip just where things move.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

from edgepacb.codecs.video.params import VideoParams
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.errors import DecodeError

_DECODER_BYTES = 1 << 21  # whatever the pictures' size
_PIXEL_BYTES = {"420": 3, "444": 5}  # samples, motion vectors and margins
_START_CODE = b"\0\0\1"


class VideoFormat(ABC):
    """A standard for video, and the FFmpeg encoder and decoder that edgepacb uses for it."""

    encoder: ClassVar[str]
    decoder: ClassVar[str]
    most_pictures: ClassVar[int]  # that a stream can make its decoder hold
    has_parameter_sets: ClassVar[bool] = False  # which state the picture's size ahead of the picture
    octave: ClassVar[int] = 6  # the steps of quality that double the quantiser's step
    fine: ClassVar[int] = 22  # the quality below which the encoder starts to code noise of one grey level
    has_slow: ClassVar[bool] = False  # a setting that saves enough bytes to be worth several times the CPU

    @abstractmethod
    def options(self, params: VideoParams) -> dict[str, str]:
        """The encoder's."""

    @abstractmethod
    def is_keyframe(self, trimmed: bytes) -> bool: ...

    def decoder_bytes(self, layout: PictureLayout) -> int:
        """An allowance for the decoder's memory, when a stream makes it hold as many pictures as it can."""
        return _DECODER_BYTES + self.most_pictures * layout.area * _PIXEL_BYTES[layout.sampling]

    def trim(self, packet: bytes) -> bytes:
        """An encoder's packet, without what the decoder knows or does not need."""
        return packet

    def restore(self, trimmed: bytes) -> bytes:
        """The decoder's packet for untrusted bytes, or a DecodeError."""
        return trimmed


class _NalFormat(VideoFormat):
    """A format whose packets are NAL units, each after a start code.

    A keyframe is its parameter sets and one slice. Any other picture is one slice, sent without its start code and
    header. A picture's first slice begins with a 1 bit, and a start code with a 0, which tells the two apart.
    """

    has_parameter_sets = True
    keyframe_types: ClassVar[tuple[int, ...]]
    slice_header: ClassVar[bytes]

    @abstractmethod
    def unit_type(self, unit: bytes) -> int: ...

    def _rate(self, params: VideoParams) -> dict[str, str]:
        return {"qp" if params.steady else "crf": str(params.quality)}

    def is_keyframe(self, trimmed: bytes) -> bool:
        return trimmed.startswith(_START_CODE)

    def trim(self, packet: bytes) -> bytes:
        units = [unit.removesuffix(b"\0") for unit in packet.split(_START_CODE)[1:]]
        if units[-1].startswith(self.slice_header):
            return units[-1].removeprefix(self.slice_header)
        return b"".join(_START_CODE + unit for unit in units if self.unit_type(unit) in self.keyframe_types)

    def restore(self, trimmed: bytes) -> bytes:
        types = tuple(map(self.unit_type, trimmed.split(_START_CODE, len(self.keyframe_types) + 1)[1:]))
        if types != (self.keyframe_types if self.is_keyframe(trimmed) else ()):
            raise DecodeError("the video packet is neither one keyframe nor one slice")
        return trimmed if types else _START_CODE + self.slice_header + trimmed


class H265Format(_NalFormat):
    """H.265, through x265."""

    encoder, decoder = "libx265", "hevc"
    most_pictures = 32
    keyframe_types = (32, 33, 34, 20)  # VPS, SPS, PPS and IDR_N_LP
    slice_header = b"\x02\x01"  # TRAIL_R

    def options(self, params: VideoParams) -> dict[str, str]:
        settings = (
            "keyint=-1:scenecut=0:open-gop=0:pools=none:frame-threads=1:wpp=0:info=0:log-level=none:"
            "aq-mode=0:psy-rd=0:psy-rdoq=0:sao=0:weightp=0"
        )
        return {**self._rate(params), "preset": "veryfast", "tune": "zerolatency", "x265-params": settings}

    def unit_type(self, unit: bytes) -> int:
        return int.from_bytes(unit[:1]) >> 1


class H264Format(_NalFormat):
    """H.264, through x264."""

    encoder, decoder = "libx264", "h264"
    most_pictures = 18
    keyframe_types = (7, 8, 5)  # SPS, PPS and IDR
    slice_header = b"\x41"  # not IDR, and kept for reference

    def options(self, params: VideoParams) -> dict[str, str]:
        settings = "keyint=infinite:scenecut=0:cpu-independent=1"
        return {**self._rate(params), "preset": "medium", "tune": "zerolatency,psnr", "x264-params": settings}

    def unit_type(self, unit: bytes) -> int:
        return int.from_bytes(unit[:1]) & 0x1F


class Vp9Format(VideoFormat):
    """VP9, through libvpx."""

    encoder, decoder = "libvpx-vp9", "vp9"
    most_pictures = 12
    octave, fine = 10, 26
    has_slow = True

    def options(self, params: VideoParams) -> dict[str, str]:
        never, deadline = str(1 << 30), "good" if params.slow else "realtime"
        settings = {"b": "0", "g": never, "lag-in-frames": "0", "deadline": deadline, "cpu-used": "5", "aq-mode": "0"}
        return {"crf": str(params.quality), **settings}  # which libvpx holds steady

    def is_keyframe(self, trimmed: bytes) -> bool:
        return bool(trimmed) and not trimmed[0] & 0x0C  # neither `show_existing_frame` nor `frame_type` is set
