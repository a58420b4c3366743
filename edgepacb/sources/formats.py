"""Detection of a path's format: by its first bytes where they tell, else by its extension."""

import gzip
import importlib.util
import re
import zlib
from pathlib import Path
from typing import IO, Literal, TypeAlias, cast

from edgepacb.errors import InputError

Format: TypeAlias = Literal["folder", "image", "video", "sound", "table", "npy", "npz", "idx"]

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".pgm", ".ppm"),
    *(".avif", ".jp2", ".j2k", ".j2c", ".jpf", ".jpx"),
)
UNREAD_IMAGE_SUFFIXES = (  # pictures all the same, so a folder counts them as skipped
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".psd", ".tga", ".qoi", ".pbm", ".pnm", ".pfm"),
    *(".dcm", ".fits", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".ogv", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
    *(".265", ".asf", ".dav", ".mxf", ".m2v", ".vob", ".3g2", ".f4v", ".ivf", ".nut", ".dv"),
)
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".aac", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf"),
    *(".bwf", ".rf64", ".w64", ".wma", ".amr", ".wv", ".ape", ".tta", ".mka", ".weba", ".m4b", ".mp2", ".ac3", ".spx"),
    ".oga",
)
UNREAD_SOUND_SUFFIXES = (".pcm", ".raw", ".gsm", ".sph", ".voc", ".dsf", ".dss", ".wac", ".w4v", ".sud", ".zc")

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 16
_IDX_MAGIC = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]")
_IMAGE_MAGIC = re.compile(rb"\x89PNG|\xff\xd8\xff|\xff\x4f\xff\x51|\0\0\0\x0cjP  |\0\0\0.ftypavi[fs]", re.DOTALL)
_SOUND_MAGIC = re.compile(rb"(RIF[FX]|RF64)....WAVE|FORM....AIF[FC]|fLaC[\0\x80]|ID3[\2-\4]|\.snd\0|caff\0", re.DOTALL)


def format_of(path: Path) -> Format:
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if not path.is_file():
        return "folder" if path.is_dir() else "table"  # a pipe or a serial port, from which nothing may be taken yet
    suffix, head = path.suffix.lower(), _head(path)
    if not head:
        raise InputError(f"{path} is empty; copy or export it again")
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet; save its table as CSV")
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if suffix == ".npz" or head.startswith(b"PK\3\4"):
        return "npz"
    if suffix == ".npy":
        return "npy"
    if suffix in VIDEO_SUFFIXES:
        return "video"
    if suffix in IMAGE_SUFFIXES or head.startswith(TIFF_MAGIC) or _IMAGE_MAGIC.match(head):
        return "image"
    if _IDX_MAGIC.match(head):
        return "idx"
    if suffix == ".gz" and _SOUND_MAGIC.match(head):
        raise InputError(f"{path} is sound, gzipped; unzip it, or save it as FLAC")
    if head.startswith(b"RIFX"):  # FFmpeg would take its bytes in the wrong order, and say nothing
        raise InputError(f"{path} is a big-endian WAV, which edgepacb does not read; save it as plain WAV or FLAC")
    if suffix in SOUND_SUFFIXES or _SOUND_MAGIC.match(head):
        return "sound"
    if suffix in UNREAD_IMAGE_SUFFIXES:
        raise InputError(f"{path} is a picture in a format that edgepacb does not read; save it as PNG or JPEG")
    return "table"


def require_pyav(extra: Literal["video", "audio"]) -> None:
    if importlib.util.find_spec("av") is None:
        needs = "video and cameras need" if extra == "video" else "sound files need"
        raise InputError(f'{needs} PyAV, which is not installed. In edgepacb\'s folder, run: pip install ".[{extra}]"')


def open_unzipped(path: Path) -> IO[bytes]:
    """The file's content, gunzipped if it is gzip, whatever its name."""
    with path.open("rb") as file:
        zipped = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return cast("IO[bytes]", gzip.open(path)) if zipped else path.open("rb")


def _head(path: Path) -> bytes:
    try:
        with open_unzipped(path) as file:
            return file.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path} ({error}); check its permissions, or copy it again") from None
