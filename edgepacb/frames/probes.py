"""Probes: fixed pictures that show whether a library still gives the results that certificates were made with."""

import hashlib
import math

import numpy as np

from edgepacb.frames.fitting import fit
from edgepacb.frames.spec import Frame, FrameSpec

RESIZED = "48b6ff3ffc65"  # `resize_digest` under version 1 of fitting


def probe_picture(spec: FrameSpec) -> Frame:
    """Ramps with sharp edges, and noise that grows from top to bottom. No library's generator can change it."""
    places = np.arange(spec.size, dtype=np.int64).reshape(*spec.shape[:2], -1)
    y, x, channel = np.indices(places.shape)
    values = (3 * x + (2 + 3 * channel) * y + places**2 * 7919 // 13 % (1 + 3 * y)) % 256
    picture: Frame = (values * (257 if spec.dtype == "uint16" else 1)).astype(spec.dtype).reshape(spec.shape)
    return picture


def resize_digest() -> str:
    """A digest of probes that were shrunk and enlarged by Pillow, as bytes and as floats."""
    digest = hashlib.sha256()
    for channels, dtype in ((3, "uint8"), (1, "uint8"), (1, "float32")):
        picture = probe_picture(FrameSpec((37, 53, channels), dtype, "image"))
        if dtype == "float32":
            picture *= np.float32(math.sqrt(2))  # so that none lies halfway, where a processor's last bit would show
        for size in ((16, 12), (41, 59)):
            digest.update(np.rint(fit(picture, FrameSpec((*size, channels), dtype, "image"))).astype("<i2").tobytes())
    return digest.hexdigest()[:12]
