"""The frames of a live calibration attempt, in a file that is mapped when they are all there."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from edgepacb.errors import StorageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.storage.files import private


class LiveSample:
    """A file of gathered frames, each with a checksum of its sensor. The state says how many of them count."""

    def __init__(self, folder: Path, base: str, spec: FrameSpec) -> None:
        self._path = folder / f"{base}.sample"
        self._record = np.dtype([("sensor", "<u8"), ("frame", np.dtype(spec.dtype).newbyteorder("<"), spec.shape)])

    def extend(self, gathered: int, frames: Sequence[tuple[str, Frame]]) -> None:
        """Write after the first `gathered` records, over whatever a crash may have left there."""
        records = np.array([(zlib.crc32(sensor.encode()), frame) for sensor, frame in frames], self._record)
        try:
            with open(self._path, "r+b" if gathered else "wb", opener=private) as file:
                file.seek(gathered * self._record.itemsize)
                file.write(records.tobytes())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise StorageError(f"cannot write {self._path}: {error.strerror}. Check its folder and disk") from None

    def holds(self, gathered: int) -> bool:
        try:
            return gathered == 0 or self._path.stat().st_size >= gathered * self._record.itemsize
        except OSError:
            return False

    def read(self, gathered: int) -> tuple[Frame, Frame]:
        """Each frame's sensor, and the frames."""
        records = np.memmap(self._path, self._record, "c", shape=gathered)
        return records["sensor"], records["frame"]

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()
