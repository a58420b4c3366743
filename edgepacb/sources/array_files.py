"""NumPy's .npy and .npz, and IDX as MNIST is published. None is loaded whole, and none may hold a pickle."""

import io
import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.frames.spec import MAX_WINDOW_CHANNELS
from edgepacb.sources import dating
from edgepacb.sources.arrays import Stack
from edgepacb.sources.formats import format_of, open_unzipped
from edgepacb.sources.history import History
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.windows import Recording, history_step

MAX_LOADED_BYTES = 1 << 28  # for what cannot be read in blocks: labels, and Fortran order inside an .npz

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, SyntaxError, TypeError, OverflowError)
_LIBRARY_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError)


class _ArrayFile:
    """The array in an .npy, in an IDX file, or in one `member` of an .npz."""

    def __init__(self, path: Path, member: str | None = None) -> None:
        self._path, self._member = path, member
        with self._open() as file:
            self.shape, self._fortran_order, self._dtype = _header(file)
            self._start = file.tell()
        if self._dtype.hasobject:
            raise InputError(
                f"{f'{member} in ' if member else ''}{path} holds Python objects, which only pickle could load; save "
                "it as numbers of one shape, or as text with .astype(str)"
            )

    def stack(self) -> Stack:
        if self._fortran_order:
            return Stack.of(self.loaded() if self._member else self.mapped())
        return Stack(self.shape, self._dtype, self._blocks)

    def mapped(self) -> Frame:
        with _reading(self._path):
            return np.memmap(self._path, self._dtype, "r", self._start, self.shape, "F" if self._fortran_order else "C")

    def loaded(self) -> Frame:
        if math.prod(self.shape) * max(self._dtype.itemsize, 1) > MAX_LOADED_BYTES:
            raise InputError(
                f"{self._path} has an array of shape {self.shape} that would have to be loaded whole, and the limit "
                f"for that is {MAX_LOADED_BYTES >> 20} MiB; split the file, or save frames with numpy.ascontiguousarray"
            )
        with self._open(self._start) as file:
            values = _read(file, (math.prod(self.shape),), self._dtype)
            return values.reshape(self.shape, order="F" if self._fortran_order else "C")

    def _blocks(self, step: int) -> Iterator[Frame]:
        frames, *shape = self.shape
        with self._open(self._start) as file:
            for at in range(0, frames, step):
                yield _read(file, (min(step, frames - at), *shape), self._dtype)
            file.read(1)  # gzip verifies its checksum only on reaching the end

    @contextmanager
    def _open(self, start: int = 0) -> Iterator[IO[bytes]]:
        with _reading(self._path), ExitStack() as stack:
            file = stack.enter_context(open_unzipped(self._path))
            if self._member:
                file = stack.enter_context(zipfile.ZipFile(file).open(f"{self._member}.npy"))
            file.read(start)  # seeking would turn off a zip's checksum
            yield file


def read_npy(path: Path) -> tuple[Stack, None]:
    """Mapping shows at once that the file is whole. Then it is read, so that frames that have passed take no memory."""
    (file := _ArrayFile(path)).mapped()
    return file.stack(), None


def read_long_npy(path: Path, options: SourceOptions, history: History) -> Recording:
    """An array of (samples[, channels]). Unlike `read_npy`, it finds a file cut short only on getting there."""
    stack = _ArrayFile(path).stack()
    if len(stack.shape) not in (1, 2) or min(stack.shape) < 1 or math.prod(stack.shape[1:]) > MAX_WINDOW_CHANNELS:
        raise InputError(
            f"{path} has shape {stack.shape}, and --window cuts (samples[, channels]) with at most "
            f"{MAX_WINDOW_CHANNELS:,} channels; transpose it, or leave out --window if it holds frames already"
        )
    dtype = stack.frame_type(path, lambda: False)
    blocks = (np.array(block, dtype, order="C") for block in stack.blocks(stack.step))
    rate, step = options.sample_rate, history_step(options)
    with suppress(InputError):
        for samples in stack.blocks(step):
            if len(samples) == step:
                history.add(samples.tobytes())
    return Recording(blocks, rate, dating.began(path, (), stack.shape[0] / rate if rate else 0.0))


def read_npz(path: Path) -> tuple[Stack, Frame | None]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    frames = next((name for name in ("x", "X") if name in names), names[0] if len(names) == 1 else None)
    labels = next((name for name in ("y", "Y") if name in names and name != frames), None)
    if frames is None:
        raise InputError(
            f"{path} has no array named x, only {', '.join(names[:20]) or 'other files'}; save it with "
            "numpy.savez(path, x=frames, y=labels), where y may be left out"
        )
    return _ArrayFile(path, frames).stack(), _ArrayFile(path, labels).loaded() if labels else None


def read_idx(path: Path) -> tuple[Stack, Frame | None]:
    """The labels of train-images-idx3-ubyte are in train-labels-idx1-ubyte, either one gzipped or not."""
    stem = re.sub(r"idx\d", "idx1", path.name.removesuffix(".gz").replace("images", "labels"))
    beside = [path.with_name(name) for name in (stem, f"{stem}.gz") if "images" in path.name]
    labels = next((each for each in beside if each.is_file() and format_of(each) == "idx"), None)
    return _ArrayFile(path).stack(), _ArrayFile(labels).loaded() if labels else None


READERS = {"npy": read_npy, "npz": read_npz, "idx": read_idx}


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """An array's shape, whether it is in Fortran's order, and its type."""
    zeros, code, axes = struct.unpack("HBB", magic := file.read(4))
    if not zeros and code in _IDX_TYPES:
        return struct.unpack(f">{axes}I", file.read(4 * axes)), False, np.dtype(_IDX_TYPES[code])
    major, _ = np.lib.format.read_magic(io.BytesIO(magic + file.read(4)))
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)


def _read(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Frame:
    size = math.prod(shape) * dtype.itemsize
    content = file.read(max(size, 0))
    if len(content) != size:
        raise EOFError("it ends early")
    return np.frombuffer(content, dtype).reshape(shape)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE + _LIBRARY_DAMAGE as error:
        raise InputError(f"{path} is cut short or damaged ({error}); copy or save it again") from None
