"""The exact frame: a checksummed, lossless encoding."""

import zlib

import numpy as np

from edgepacb.errors import DecodeError
from edgepacb.frames import Frame, FrameSpec

EXACT_VERSION = 0


def max_payload(spec: FrameSpec) -> int:
    """No piece of any codec is longer: one that would be gives way to the exact encoding."""
    return spec.nbytes + spec.nbytes // 256 + 2048 + 32 * spec.channels


def encode_exact(frame: Frame, spec: FrameSpec) -> bytes:
    return zlib.compress(frame.tobytes())


def decode_exact(payload: bytes, spec: FrameSpec) -> Frame:
    stream = zlib.decompressobj()
    try:
        raw = stream.decompress(payload, spec.nbytes + 1)
    except zlib.error:
        raw = b""
    if len(raw) != spec.nbytes or not stream.eof:
        raise DecodeError("the exact frame is cut short or damaged")
    return np.frombuffer(raw, spec.dtype).reshape(spec.shape).copy()


def shorter_exact(frame: Frame, spec: FrameSpec, length: int) -> bytes | None:
    return None
