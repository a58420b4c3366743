"""JPEG, JPEG 2000, WebP and AVIF, through imagecodecs, which is imported only once one of them is used."""

from collections.abc import Hashable, Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from edgepacb.codecs import headers
from edgepacb.codecs.search import ImageCodec
from edgepacb.frames import Frame

_QUALITIES = range(1, 101)


def _imagecodecs() -> Any:
    return import_module("imagecodecs")


class _Wrapped(ImageCodec):
    """A codec that imagecodecs provides."""

    prefix: ClassVar[str]  # of its functions in imagecodecs

    @classmethod
    def library(cls) -> str:
        return str(getattr(_imagecodecs(), f"{cls.prefix}_version")())


class Jpeg(_Wrapped):
    """Baseline JPEG with optimised Huffman tables, and colour at full or half resolution."""

    name = "jpeg"
    max_side = 65500
    prefix = "jpeg8"
    portable = True  # its arithmetic is all in integers
    probe_digests: ClassVar[Mapping[str, str]] = {
        f"libjpeg_turbo {release}/8.0": "fd532a3373d9" for release in ("3.1.3", "3.1.4", "3.2.0", "3.2.1")
    }

    def settings(self) -> Sequence[Sequence[Hashable]]:
        samplings = ("420", "444") if len(self.shape) == 3 else (None,)
        return [[(quality, sampling) for quality in _QUALITIES] for sampling in samplings]

    def write(self, picture: Frame, setting: tuple[int, str | None]) -> bytes:
        return bytes(_imagecodecs().jpeg8_encode(picture, setting[0], subsampling=setting[1], optimize=True))

    def accepts(self, file: bytes) -> bool:
        return headers.is_jpeg(file, self.shape)

    def read(self, file: bytes) -> Frame:
        return np.asarray(_imagecodecs().jpeg8_decode(file))


class Jpeg2000(_Wrapped):
    """JPEG 2000 as a bare codestream, of 8 or 16 bits."""

    name = "jpeg2000"
    max_side = 1 << 15  # one precinct
    deepest = "uint16"
    prefix = "jpeg2k"
    probe_digests: ClassVar[Mapping[str, str]] = {"openjpeg 2.5.4": "f110f39746f8"}

    def settings(self) -> Sequence[Sequence[Hashable]]:
        return [range(10, 130 + 480 * self.dtype.itemsize)]  # PSNR in tenths of a decibel

    def write(self, picture: Frame, setting: int) -> bytes:
        encode = _imagecodecs().jpeg2k_encode
        return bytes(encode(picture, setting / 10, codecformat="j2k", reversible=False, planar=False))

    def accepts(self, file: bytes) -> bool:
        return headers.is_jpeg2000(file, self.shape, 8 * self.dtype.itemsize)

    def read(self, file: bytes) -> Frame:
        return np.asarray(_imagecodecs().jpeg2k_decode(file))


class Webp(_Wrapped):
    """Lossy WebP."""

    name = "webp"
    max_side = 16383
    prefix = "webp"
    probe_digests: ClassVar[Mapping[str, str]] = {"libwebp 1.6.0": "7a52d14fdefb"}

    def settings(self) -> Sequence[Sequence[Hashable]]:
        return [_QUALITIES]

    def write(self, picture: Frame, setting: int) -> bytes:
        return bytes(_imagecodecs().webp_encode(_in_colour(picture), setting, lossless=False))

    def accepts(self, file: bytes) -> bool:
        return headers.is_webp(file, self.shape)

    def read(self, file: bytes) -> Frame:
        return _shaped(_imagecodecs().webp_decode(file), self.shape)


class Avif(_Wrapped):
    """Lossy AVIF, with colour at full resolution."""

    name = "avif"
    max_side = 16384
    prefix = "avif"
    probe_digests: ClassVar[Mapping[str, str]] = {
        "libavif 1.4.0": "c089d856abd4",
        "libavif 1.4.1": "c089d856abd4",
        "libavif 1.4.2": "b2818069b39b",
    }

    def settings(self) -> Sequence[Sequence[Hashable]]:
        return [_QUALITIES[:-1]]  # 100 would switch to another, lossless layout

    def write(self, picture: Frame, setting: int) -> bytes:
        sampling = "yuv444" if picture.ndim == 3 else "yuv420"
        return bytes(_imagecodecs().avif_encode(_in_colour(picture), setting, speed=8, pixelformat=sampling))

    def accepts(self, file: bytes) -> bool:
        return headers.is_avif(file, self.shape)

    def read(self, file: bytes) -> Frame:
        return _shaped(_imagecodecs().avif_decode(file), self.shape)


def _in_colour(picture: Frame) -> Frame:
    """WebP has no grey pictures, and for AVIF's some releases of imagecodecs ignore the quality."""
    return picture if picture.ndim == 3 else np.repeat(picture[..., np.newaxis], 3, axis=2)


def _shaped(picture: Frame, shape: tuple[int, ...]) -> Frame:
    return picture[..., 1] if picture.ndim > len(shape) else picture
