"""The pages of a TIFF with deep, signed or floating-point samples, which Pillow misreads or does not know."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

from edgepacb.errors import InputError
from edgepacb.frames import MAX_SAMPLES, Frame
from edgepacb.frames.conversion import as_frame
from edgepacb.frames.pillow import pixels
from edgepacb.frames.pixels import resize, without_alpha

_BANDS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,  # CMYK
}
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}  # down and across, by orientation
_TRANSPOSED = (5, 6, 7, 8)


class TiffPages:
    """The pages of an open TIFF, decoded by tifffile. What cannot be read right raises an InputError with the cause."""

    def __init__(self, tiff: TiffFile) -> None:
        self._tiff = tiff
        self.count = len(tiff.pages)

    def is_deep(self) -> bool:
        pages = map(self._page, range(self.count))
        return any(page.bitspersample > 8 or page.sampleformat != SAMPLEFORMAT.UINT for page in pages)

    def has_colour(self) -> bool:
        return _BANDS.get(self._page(0).photometric) != 1

    def pixel_count(self, index: int) -> int:
        page = self._page(index)
        return max(page.imagewidth * page.imagelength, page.tilewidth * page.tilelength)

    def exif(self, index: int) -> Mapping[str, object]:
        return dict(self._page(index).tags.valueof("ExifTag", {}))

    def read(self, index: int) -> Frame:
        page = self._page(index)
        _check(page)
        # Of the two axes for samples, one is for planar files and the other for interleaved ones.
        stored = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, -1)
        samples = stored.reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
        orientation = page.tags.valueof("Orientation", 1)
        down, across = _STEPS.get(orientation, (1, 1))
        upright = (samples.swapaxes(0, 1) if orientation in _TRANSPOSED else samples)[::down, ::across]
        if _BANDS[page.photometric] > 1 and _is_plain_unsigned(page):
            return _eight_bit_colour(upright, page)
        return _at_full_depth(upright, page)

    def _page(self, index: int) -> TiffPage:
        return self._tiff.pages[index].aspage()


def _check(page: TiffPage) -> None:
    bands = _BANDS.get(page.photometric)
    if bands is None or (bands == 4 and not _is_plain_unsigned(page)):
        raise InputError(f"its colours are {getattr(page.photometric, 'name', 'unknown')}, at more than 8 bits")
    if page.dtype is None or page.dtype.kind not in "uif":
        raise InputError(f"its {page.bitspersample}-bit samples are not plain integers or floats")
    if page.imagedepth > 1:
        raise InputError("it is a volume")
    if page.samplesperpixel not in (bands, bands + 1) or (bands == 1 and page.extrasamples == (0,)):
        raise InputError(f"it has {page.samplesperpixel} bands, which are not grey or colour with alpha")
    if _white_is_zero(page) and page.dtype.kind != "u":
        raise InputError("it says that zero is white, and signed or floating-point samples have no value for black")
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples and not (bands == 3 and _is_plain_unsigned(page)):
        raise InputError("its alpha is premultiplied")


def _eight_bit_colour(samples: Frame, page: TiffPage) -> Frame:
    """The top 8 bits, as Pillow gives of a 16-bit PNG."""
    mode = "CMYK" if page.photometric == PHOTOMETRIC.SEPARATED else "RGB"
    if mode == "RGB" and _has_alpha(page):
        mode += "a" if EXTRASAMPLE.ASSOCALPHA in page.extrasamples else "A"
    top = (samples[..., : len(mode)] >> (page.bitspersample - 8)).astype(np.uint8)
    return pixels(Image.frombytes(mode, (top.shape[1], top.shape[0]), top.tobytes()))


def _at_full_depth(samples: Frame, page: TiffPage) -> Frame:
    bands = _BANDS[page.photometric]
    if _white_is_zero(page):
        samples[..., 0] = (1 << page.bitspersample) - 1 - samples[..., 0]
    shown = without_alpha(samples) if _has_alpha(page) else samples[..., :bands]
    frame = _in_frame_type(shown)
    if (factor := math.ceil(math.sqrt(frame.size / MAX_SAMPLES))) > 1:
        frame = resize(frame, max(1, frame.shape[0] // factor), max(1, frame.shape[1] // factor))
    return np.ascontiguousarray(frame[..., 0] if bands == 1 else frame)


def _in_frame_type(samples: Frame) -> Frame:
    if samples.dtype.kind == "f":
        return samples.astype(np.promote_types(samples.dtype, np.float32), copy=False)
    if samples.dtype.kind == "i" and samples.itemsize < 4:
        return samples.astype(np.int32)  # as Pillow gives them, and so as bundles were calibrated
    return as_frame(samples)


def _is_plain_unsigned(page: TiffPage) -> bool:
    return page.sampleformat == SAMPLEFORMAT.UINT and 8 <= page.bitspersample <= 16


def _has_alpha(page: TiffPage) -> bool:
    return page.samplesperpixel > _BANDS[page.photometric] and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples


def _white_is_zero(page: TiffPage) -> bool:
    """Instruments often leave the tag out, and tifffile then reports its zero."""
    return page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags
