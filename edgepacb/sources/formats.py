"""Detection of a path's format: by its first bytes where they tell, else by its extension."""

import gzip
import re
import zlib
from pathlib import Path
from typing import IO, Literal, TypeAlias, cast

from edgepacb.errors import InputError

Format: TypeAlias = Literal["folder", "image", "video", "table", "npy", "npz", "idx"]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".pgm", ".ppm")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".ogv", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 512
_IDX_MAGIC = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]")
_IMAGE_MAGIC = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")
_WIDE_TEXT = (b"\xff\xfe", b"\xfe\xff")
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")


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
    if suffix in IMAGE_SUFFIXES or head.startswith(_IMAGE_MAGIC):
        return "image"
    if _IDX_MAGIC.match(head):
        return "idx"
    if head.startswith(_WIDE_TEXT) or len(_CONTROL_BYTES.findall(head)) <= len(head) // 50:
        return "table"
    raise InputError(f"{path} is in no format that edgepacb reads; give images, video, CSV, .npy, .npz or IDX")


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
