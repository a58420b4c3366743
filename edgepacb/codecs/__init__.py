"""The codecs, by name. Adding one means a small class and a line here."""

import numpy as np

from edgepacb.codecs.base import Codec
from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.standard import Avif, Jpeg, Jpeg2000, Webp
from edgepacb.errors import InputError
from edgepacb.frames import DTYPES, FrameSpec

CODECS: dict[str, type[Codec]] = {codec.name: codec for codec in (Embedded, Jpeg, Jpeg2000, Webp, Avif)}


def codec_class(name: str) -> type[Codec]:
    if name not in CODECS:
        raise InputError(f"{name!r} is not a codec; use one of {', '.join(CODECS)}")
    return CODECS[name]


def warm_up() -> None:
    """Compile and cache every kernel that any type of frame needs, so that no later call has to."""
    for dtype in DTYPES:
        frame = (np.arange(16 * 16 * 3) ** 2 % 251).astype(dtype).reshape(16, 16, 3)
        codec = Embedded(FrameSpec.of(frame))
        encoder, decoder = codec.encoder(frame), codec.decoder()
        for target in (1000.0, 0.0):
            piece = encoder.advance(target)
            decoder.feed(piece.payload, piece.exact)
