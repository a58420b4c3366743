"""An image file's pages as a person sees them: upright, grey or RGB, at their own depth, with transparency on white."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.frames.pillow import has_colour, orientation_of, pixels
from edgepacb.frames.pixels import shown
from edgepacb.sources.formats import TIFF_MAGIC

MAX_PIXELS = 1 << 26  # holds a 64-megapixel photo

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_JPEG_DAMAGE = re.compile(r"[Pp]remature end|bad \w+ code|instead of RST")  # libjpeg's other warnings are of form alone
_SPARE_BYTES = 8
_UNWRITTEN_BYTES = 1024
_PNG_TIME = "Creation Time"


class Pages(Protocol):
    """The pictures in an open image file. Only `read` decodes one."""

    count: int

    def has_colour(self) -> bool: ...
    def pixel_count(self, index: int) -> int: ...
    def exif(self, index: int) -> Mapping[str, object]: ...
    def read(self, index: int) -> Frame: ...


class PillowPages:
    """The pages of a file that Pillow decodes."""

    def __init__(self, image: Image.Image, file: BinaryIO) -> None:
        self._image, self._file = image, file
        # The further images in a JPEG are previews and depth maps, not frames.
        self.count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)

    def has_colour(self) -> bool:
        return has_colour(self._page(0))

    def pixel_count(self, index: int) -> int:
        return self._page(index).width * self._image.height

    def exif(self, index: int) -> Mapping[str, object]:
        main = self._page(index).getexif()
        tags = {**main, **main.get_ifd(ExifTags.IFD.Exif)}
        return {ExifTags.TAGS.get(tag, ""): value for tag, value in tags.items()} | {
            _PNG_TIME: self._image.info.get(_PNG_TIME)
        }

    def read(self, index: int) -> Frame:
        image = self._page(index)
        deep = _deep_colour(image, self._content) if self.count == 1 else None
        frame = pixels(image) if deep is None else shown(deep, orientation_of(image))
        if index == 0:
            _check_whole(image, self._content)
        return frame

    def _content(self) -> bytes:
        at = self._file.tell()
        self._file.seek(0)
        content = self._file.read()
        self._file.seek(at)
        return content

    def _page(self, index: int) -> Image.Image:
        if index != self._image.tell():
            self._image.seek(index)
        return self._image


def _check_whole(image: Image.Image, content: Callable[[], bytes]) -> None:
    """Raises on damage that Pillow paints over: it skips a PNG's checksums, and does not hear libjpeg's warnings."""
    if image.format == "PNG":
        Image.open(io.BytesIO(content())).verify()
        if not any(image.crop((0, image.height - 1, *image.size)).tobytes()):  # rows that are missing stay zero
            _by_libpng(content())
    elif image.format == "AVIF" and content().endswith(bytes(_UNWRITTEN_BYTES)):  # a whole WebP may end so
        raise ValueError("it ends in zeros, as a file does that was never finished")
    elif image.format in ("JPEG", "MPO"):
        import simplejpeg

        jpeg = content()
        try:
            space = "CMYK" if simplejpeg.decode_jpeg_header(jpeg)[2] in ("CMYK", "YCCK") else "GRAY"
            simplejpeg.decode_jpeg(jpeg, space, min_height=1, min_width=1, min_factor=8)
        except ValueError as error:
            if _JPEG_DAMAGE.search(str(error)) or not _is_padded(jpeg, str(error)):
                raise


def _is_padded(jpeg: bytes, warning: str) -> bool:
    """Whether any bytes that a JPEG had left over are padding, which many cameras write, and no undecoded picture."""
    spare = re.search(r"(\d+) extraneous bytes before marker 0xd", warning)
    if spare is None or int(spare[1]) <= _SPARE_BYTES:
        return True
    return re.search(rb"[\0\xff]{%d}\xff[\xd0-\xd9]" % min(int(spare[1]), 64), jpeg) is not None


def _deep_colour(image: Image.Image, content: Callable[[], bytes]) -> Frame | None:
    """The 16-bit samples of a picture that Pillow would cut to 8 bits."""
    if image.mode not in ("RGB", "RGBA", "LA") or not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return None
    _, _, offset, layout = image.tile[0]
    samples: Frame
    if image.format == "PNG" and str(layout).endswith(";16B"):
        return _by_libpng(content())
    if image.format == "PPM" and image.tile[0][0] == "ppm" and isinstance(layout, tuple) and layout[-1] > 255:
        samples = np.frombuffer(content(), ">u2", image.height * image.width * 3, offset)
        return np.asarray(np.rint(samples * (65535 / layout[-1])), np.uint16).reshape(image.height, image.width, 3)
    if image.format == "JPEG2000" and (bits := _jpeg2000_bits(content())) > 8:
        from imagecodecs import jpeg2k_decode

        samples = jpeg2k_decode(content())
        return samples << (16 - bits) if samples.dtype == np.uint16 else None
    return None


def _by_libpng(content: bytes) -> Frame:
    from imagecodecs import png_decode

    return np.asarray(png_decode(content))


def _jpeg2000_bits(content: bytes) -> int:
    """The depth of the first component, from the codestream's SIZ marker."""
    return (content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1


class _TooLarge(Exception):
    """A page has more than MAX_PIXELS."""


@contextmanager
def open_image(path: Path) -> Iterator[Pages]:
    """The file with only its header read. Whatever goes wrong within becomes an InputError."""
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that has to be turned.
        with path.open("rb") as file, _open_pages(file) as pages:
            _check_size(pages, 0)
            yield pages
    except (_TooLarge, Image.DecompressionBombError):
        raise InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except InputError as error:
        raise InputError(f"cannot read {path} ({error}); save it as plain grey or RGB, or as .npy") from None
    except Exception as error:  # the decoders raise errors of many types on damaged files
        reason = "it is no image" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"cannot read {path} ({reason}); copy it again, or save it as PNG or JPEG") from None


@contextmanager
def _open_pages(file: BinaryIO) -> Iterator[Pages]:
    if file.read(4) in TIFF_MAGIC:
        from tifffile import TiffFile

        from edgepacb.sources.tiff import TiffPages

        with TiffFile(file, offset=0) as tiff:
            if (pages := TiffPages(tiff)).is_deep():
                yield pages
                return
    with Image.open(file, formats=_FORMATS) as image:
        yield PillowPages(image, file)


def read_page(pages: Pages, index: int) -> tuple[Frame, list[object]]:
    """A page, and what may say when it was taken, the likeliest first."""
    _check_size(pages, index)
    frame, exif = pages.read(index), pages.exif(index)

    def stated(which: str) -> str:
        moment, fraction, zone = (
            str(exif.get(tag + which, "")).strip("\0 ") for tag in ("DateTime", "SubsecTime", "OffsetTime")
        )
        return f"{moment}.{fraction or 0}{zone}"

    return frame, [*map(stated, ("Original", "Digitized", "")), exif.get(_PNG_TIME)]


def _check_size(pages: Pages, index: int) -> None:
    if pages.pixel_count(index) > MAX_PIXELS:
        raise _TooLarge
