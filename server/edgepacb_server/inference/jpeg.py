"""JPEG at a fixed quality, which reports and benchmarks compare with."""

from collections.abc import Iterable

import imagecodecs
import numpy as np

from edgepacb.frames import Frame, FrameSpec

_START_OF_SCAN = b"\xff\xda"


def suits_jpeg(spec: FrameSpec) -> bool:
    return (spec.kind, spec.dtype) == ("image", "uint8") and spec.channels in (1, 3) and max(spec.shape) <= 65500


def through_jpeg(frame: Frame, quality: int, sampling: str = "420") -> Frame:
    return np.asarray(imagecodecs.jpeg8_decode(_jpeg(frame, quality, sampling, optimize=False)))


def jpeg_lengths(frames: Iterable[Frame], quality: int, sampling: str = "420") -> tuple[float, float]:
    """The mean bytes of whole files, and of scans alone."""
    lengths = []
    for frame in frames:
        file = _jpeg(frame, quality, sampling, optimize=False)
        marker = file.rindex(_START_OF_SCAN)  # the scan itself cannot hold a marker
        scan = file[marker + 2 + int.from_bytes(file[marker + 2 : marker + 4]) : -2]
        lengths.append((len(_jpeg(frame, quality, sampling, optimize=True)), len(scan)))
    whole, headerless = np.mean(lengths, axis=0).tolist()
    return whole, headerless


def _jpeg(frame: Frame, quality: int, sampling: str, optimize: bool) -> bytes:
    if frame.shape[2:] == (3,):
        return bytes(imagecodecs.jpeg8_encode(frame, quality, subsampling=sampling, optimize=optimize))
    return bytes(imagecodecs.jpeg8_encode(frame.reshape(frame.shape[:2]), quality, optimize=optimize))
