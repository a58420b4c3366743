"""The video codecs: an FFmpeg stream gives each frame a base, and the embedded code refines it.

docs/reference/code-format.md defines them. PyAV is imported only once one of them is set up.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from edgepacb.codecs.base import Codec, Decoder, Encoder
from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.noise import is_narrow
from edgepacb.codecs.video import scaling
from edgepacb.codecs.video.coding import VideoDecoder, VideoEncoder
from edgepacb.codecs.video.formats import H264Format, H265Format, VideoFormat, Vp9Format
from edgepacb.codecs.video.gate import Gate
from edgepacb.codecs.video.params import VideoParams
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.codecs.video.refinement import Refinement, residual
from edgepacb.codecs.video.scene import Scene
from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec

if TYPE_CHECKING:
    from edgepacb.codecs.video.stream import BaseStream

__all__ = ["VideoCodec", "VideoParams", "contrast_of", "gate_passes"]

MAX_SIDE = 8192


class VideoCodec(Codec):
    """A codec for one camera's frames, in time order. Use it through `stream`; otherwise every frame is a keyframe."""

    embedded = True
    video = True
    format: ClassVar[VideoFormat]
    qualities: ClassVar[range]
    defaults: ClassVar[VideoParams]  # what empty `params` stand for: a cautious quality, and no gate

    def __init__(self, spec: FrameSpec, params: bytes = b"") -> None:
        super().__init__(spec, params)
        if not self.supports(spec):
            raise InputError(
                f"{self.name} takes 8-bit grey or RGB images of up to {MAX_SIDE:,} pixels a side, without scales, "
                f"and not a {spec}; convert the frames, or use the embedded codec"
            )
        self.settings = VideoParams.unpack(params) if params else self.defaults
        if self.settings.quality not in self.qualities:
            least, most = self.qualities[0], self.qualities[-1]
            raise InputError(f"{self.name} has no quality {self.settings.quality}; give one from {least} to {most}")
        self._layout = PictureLayout.of(spec, self.settings.sampling)
        self._refinement = Refinement(spec, self.settings.refinement)
        self._stream: BaseStream | None = None
        self._new_stream()  # so that a missing library is reported now

    @classmethod
    def supports(cls, spec: FrameSpec) -> bool:
        return is_narrow(spec) and spec.channels in (1, 3) and max(spec.shape) <= MAX_SIDE

    @classmethod
    def version(cls) -> str:
        """The standards fix every decoded pixel, so the two ends need not have the same FFmpeg."""
        return f"{cls.name} 1; {Embedded.version()}"

    def stream(self) -> Self:
        stream = copy.copy(self)
        stream._stream = self._new_stream()
        return stream

    def no_finer_than(self, octaves: float) -> Self:
        """This codec, or one so far above its format's fine quality, whose packets this one's decoder reads too."""
        quality = min(round(self.format.fine + octaves * self.format.octave), self.qualities[-1])
        if quality <= self.settings.quality:
            return self
        return type(self)(self.spec, replace(self.settings, quality=quality).pack())

    def quick(self) -> Self:
        """This codec without a slow encoder. The two have one decoder."""
        return type(self)(self.spec, replace(self.settings, slow=False).pack()) if self.settings.slow else self

    @property
    def broken(self) -> bool:
        return self._stream is not None and self._stream.broken

    @property
    def stream_bytes(self) -> int:
        return self.format.decoder_bytes(self._layout) + self.spec.nbytes

    def learn_refinement(self, frames: Sequence[Frame], max_sigma2: float) -> bytes:
        """The `refinement` that suits this codec's bases of consecutive frames. Some dozens of frames are enough."""
        stream = self._new_stream()
        residuals = [residual(frame, written[1]) for frame in frames if (written := stream.write(frame))]
        return Embedded.learn(self._refinement.residual_spec, residuals, max_sigma2)

    def _encoder(self, frame: Frame) -> Encoder:
        return VideoEncoder((self._stream or self._new_stream()).write, self._refinement, frame)

    def decoder(self) -> Decoder:
        return VideoDecoder((self._stream or self._new_stream()).read, self._refinement)

    def _new_stream(self) -> "BaseStream":
        try:
            from edgepacb.codecs.video.stream import BaseStream
        except ImportError as error:
            raise InputError(
                f"{self.name} needs PyAV, which did not load ({error}). "
                'In edgepacb\'s folder, run: pip install ".[video]"'
            ) from None
        return BaseStream(self.format, self._layout, self.settings)


class H265(VideoCodec):
    """H.265 as the base."""

    name = "h265"
    format = H265Format()
    qualities = range(1, 52)
    defaults = VideoParams("444", 22, 0.0)


class H264(VideoCodec):
    """H.264 as the base."""

    name = "h264"
    format = H264Format()
    qualities = range(1, 52)
    defaults = VideoParams("444", 22, 0.0)


class Vp9(VideoCodec):
    """VP9 as the base."""

    name = "vp9"
    format = Vp9Format()
    qualities = range(1, 64)
    defaults = VideoParams("444", 20, 0.0)


def gate_passes(spec: FrameSpec, params: VideoParams, frames: Iterable[Frame]) -> Iterator[bool]:
    """Which of these consecutive frames the gate lets through to the encoder."""
    layout = PictureLayout.of(spec, "444")
    gate = Gate(layout, params.gate, params.contrast)
    return (gate.passes(layout.padded(frame)) for frame in frames)


def contrast_of(spec: FrameSpec, frame: Frame) -> float:
    layout = PictureLayout.of(spec, "444")
    return Scene(layout, layout.padded(frame)).contrast


def warm_up() -> None:
    """Compile the video kernels, which needs no PyAV."""
    frame = np.zeros((1, 1, 3), np.uint8)
    layout = PictureLayout.of(FrameSpec.of(frame), "420")
    padded, gate = layout.padded(frame), Gate(layout, 1.0, 1.0)
    layout.frame(layout.planes(padded))
    for _ in range(2):  # the second frame is the first to be compared
        gate.passes(padded)
    plane = scaling.shrunk(padded, 1, taps := scaling.taps(0, 1, 1, 1), taps)
    scaling.coloured(plane, plane, plane, scaling.matrix(0.3, 0.1, full_range=True))
