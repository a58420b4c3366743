"""The codecs, by name. Adding one means a small class and a line here."""

import numpy as np

from edgepacb.codecs import video
from edgepacb.codecs.base import Codec
from edgepacb.codecs.compiling import report_compilations
from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.noise import sigma2
from edgepacb.codecs.opus import Opus
from edgepacb.codecs.standard import Avif, Jpeg, Jpeg2000, Webp
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec

# Those that take any frame, and that every sensor has. Calibration picks no other unasked.
CODECS: dict[str, type[Codec]] = {codec.name: codec for codec in (Embedded, Jpeg, Jpeg2000, Webp, Avif)}
_ALL = CODECS | {codec.name: codec for codec in (Opus, video.H265, video.H264, video.Vp9)}
CODEC_NAMES = tuple(_ALL)
VIDEO_CODECS = tuple(name for name, codec in _ALL.items() if codec.video)

report_compilations()


def codec_class(name: str) -> type[Codec]:
    if name not in _ALL:
        raise InputError(
            f"{name!r} is not a codec; use one of {', '.join(CODECS)}, for sound opus, "
            f"or for video {', '.join(VIDEO_CODECS)}"
        )
    return _ALL[name]


def warm_up() -> None:
    """Compile and cache every kernel, so that no later call has to. Each serves every type of frame."""
    frame = np.random.default_rng(0).integers(64, size=(64, 64, 3), dtype=np.uint8)
    codec = Embedded(FrameSpec.of(frame))
    encoder, decoder = codec.encoder(frame), codec.decoder()
    for target in (100.0, 0.0):
        piece = encoder.advance(target)
        sigma2(frame, decoder.feed(piece.payload, piece.exact), codec.spec)
    video.warm_up()
