"""A folder of frames within a size limit, in formats that other programs and edgepacb's own sources read."""

import io
import re
import shutil
from collections import OrderedDict
from pathlib import Path

import numpy as np

from edgepacb.errors import InputError, StorageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.storage.files import private_folder, write_atomically

_BLOCK = 4096  # the least that a file takes on disk
_OURS = re.compile(r"[0-9a-f]{16}-\d+(\.png|\.npy|-\d+-\d+\.mkv)")  # nothing else in the folder is ever deleted


class Archive:
    """A folder of frames: 8-bit images as STREAM-SEQ.png, and all else as STREAM-SEQ.npy, a stack of one frame."""

    def __init__(self, folder: Path, limit: int, *, rotate: bool) -> None:
        """At the limit, a rotating archive deletes its oldest files, and any other refuses."""
        self.folder = folder
        self._limit = limit
        self._rotate = rotate
        private_folder(folder)
        try:
            found = [(path.stat(), path.name) for path in folder.iterdir() if _OURS.fullmatch(path.name)]
        except OSError as error:
            raise StorageError(f"cannot keep frames in {folder}: {error.strerror}. Choose another folder") from None
        found.sort(key=lambda each: each[0].st_mtime_ns)
        self._sizes = OrderedDict((name, _on_disk(stat.st_size)) for stat, name in found)
        self._size = sum(self._sizes.values())

    def names(self) -> list[str]:
        return list(self._sizes)

    def add(self, stream: bytes, seq: int, frame: Frame) -> None:
        self.put(stream, seq, *_serialise(frame))

    def put(self, stream: bytes, seq: int, suffix: str, content: bytes) -> None:
        """A file that begins at this frame, such as a clip."""
        name, size = f"{stream.hex()}-{seq}{suffix}", _on_disk(len(content))
        if name in self._sizes:
            return
        try:
            while self._rotate and self._sizes and size <= self._limit and not self._has_room(size):
                oldest = next(iter(self._sizes))
                (self.folder / oldest).unlink(missing_ok=True)
                self._size -= self._sizes.pop(oldest)
            if self._size + size > self._limit:
                raise StorageError(f"{self.folder} is at its limit of {self._limit:,} bytes; empty it and restart")
            write_atomically(self.folder / name, content)
        except (OSError, InputError) as error:
            raise StorageError(str(error)) from None
        self._sizes[name] = size
        self._size += size

    def _has_room(self, size: int) -> bool:
        """Within the limit, and on the disk."""
        return self._size + size <= self._limit and size + _BLOCK <= shutil.disk_usage(self.folder).free


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _serialise(frame: Frame) -> tuple[str, bytes]:
    buffer = io.BytesIO()
    if frame.dtype == np.uint8 and frame.shape[2:] in ((), (3,), (4,)) and FrameSpec.of(frame).kind == "image":
        from PIL import Image  # only agents that keep images pay for the import

        Image.fromarray(frame).save(buffer, "PNG", compress_level=1)
        return ".png", buffer.getvalue()
    np.save(buffer, frame[np.newaxis])
    return ".npy", buffer.getvalue()
