"""The pages of a TIFF with deep, signed or floating-point samples, which Pillow misreads or does not know."""

from collections.abc import Mapping

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.frames.conversion import as_frame
from edgepacb.frames.pixels import shown, white_of, without_alpha

_BANDS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,  # CMYK
}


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
        tags = self._page(index).tags
        return {"DateTime": tags.valueof("DateTime"), **tags.valueof("ExifTag", {})}

    def read(self, index: int) -> Frame:
        page = self._page(index)
        _check(page)
        # Of the two axes for samples, one is for planar files and the other for interleaved ones.
        stored = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, -1)
        samples = stored.reshape(page.imagelength, page.imagewidth, page.samplesperpixel)
        return shown(_grey_or_rgb(samples, page), page.tags.valueof("Orientation", 1))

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


def _grey_or_rgb(samples: Frame, page: TiffPage) -> Frame:
    """With no alpha. Colour of 9 to 15 bits fills 16."""
    bands = _BANDS[page.photometric]
    if bands > 1 and _is_plain_unsigned(page):
        samples = samples << (8 * samples.itemsize - page.bitspersample)
    if _white_is_zero(page):
        samples[..., 0] = (1 << page.bitspersample) - 1 - samples[..., 0]
    if bands == 4:
        return np.rint(~samples[..., :3] * (~samples[..., 3:4] / white_of(samples))).astype(samples.dtype)
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        return np.minimum(samples[..., :3], samples[..., 3:]) + ~samples[..., 3:]
    return _in_frame_type(without_alpha(samples) if _has_alpha(page) else samples[..., :bands])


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
