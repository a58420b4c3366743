"""NumPy's .npy and .npz, and IDX as MNIST is published. None is loaded whole, and none may hold a pickle."""

import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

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


class _ArrayHeader(NamedTuple):
    """What a file says of the array that follows."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


_Opener: TypeAlias = Callable[[], AbstractContextManager[tuple[IO[bytes], _ArrayHeader]]]  # leaves the file at its data


def read_npy(path: Path) -> tuple[Stack, None]:
    """Mapping shows at once that the file is whole. Then it is read, so that frames that have passed take no memory."""
    with _open_npy(path) as (file, header):
        mapped = np.memmap(file, header.dtype, "r", file.tell(), header.shape, "F" if header.fortran_order else "C")
    return Stack.of(mapped) if header.fortran_order else _stream(partial(_open_npy, path), path), None


def read_long_npy(path: Path, options: SourceOptions, history: History) -> Recording:
    """An array of (samples[, channels]). Unlike `read_npy`, it finds a file cut short only on getting there."""
    with _open_npy(path) as (_, header):
        stack = read_npy(path)[0] if header.fortran_order else _stream(partial(_open_npy, path), path)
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
    stack = _stream(partial(_open_member, path, frames), path)
    return stack, _load(partial(_open_member, path, labels), path) if labels else None


def read_idx(path: Path) -> tuple[Stack, Frame | None]:
    """The labels of train-images-idx3-ubyte are in train-labels-idx1-ubyte, either one gzipped or not."""
    stem = re.sub(r"idx\d", "idx1", path.name.removesuffix(".gz").replace("images", "labels"))
    beside = [path.with_name(name) for name in (stem, f"{stem}.gz") if "images" in path.name]
    labels = next((each for each in beside if each.is_file() and format_of(each) == "idx"), None)
    return _stream(partial(_open_idx, path), path), _load(partial(_open_idx, labels), labels) if labels else None


READERS = {"npy": read_npy, "npz": read_npz, "idx": read_idx}


@contextmanager
def _open_npy(path: Path) -> Iterator[tuple[IO[bytes], _ArrayHeader]]:
    with _reading(path), path.open("rb") as file:
        yield file, _npy_header(file, path)


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[tuple[IO[bytes], _ArrayHeader]]:
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
        yield file, _npy_header(file, f"{name} in {path}")


@contextmanager
def _open_idx(path: Path) -> Iterator[tuple[IO[bytes], _ArrayHeader]]:
    with _reading(path), open_unzipped(path) as file:
        code, axes = struct.unpack("2xBB", file.read(4))
        yield file, _ArrayHeader(struct.unpack(f">{axes}I", file.read(4 * axes)), False, np.dtype(_IDX_TYPES[code]))


def _npy_header(file: IO[bytes], title: object) -> _ArrayHeader:
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    header = _ArrayHeader(*read(file))
    if header.dtype.hasobject:
        raise InputError(
            f"{title} holds Python objects, which only pickle could load; save it as numbers of one shape, or as "
            "text with .astype(str)"
        )
    return header


def _stream(opener: _Opener, path: Path) -> Stack:
    with opener() as (_, header):
        if header.fortran_order:
            return Stack.of(_load(opener, path))

    def blocks(step: int) -> Iterator[Frame]:
        frames, *shape = header.shape
        with opener() as (file, _):
            for at in range(0, frames, step):
                yield _read(file, (min(step, frames - at), *shape), header.dtype)
            file.read(1)  # gzip verifies its checksum only on reaching the end

    return Stack(header.shape, header.dtype, blocks)


def _load(opener: _Opener, path: Path) -> Frame:
    with opener() as (file, (shape, fortran_order, dtype)):
        if math.prod(shape) * max(dtype.itemsize, 1) > MAX_LOADED_BYTES:
            raise InputError(
                f"{path} has an array of shape {shape} that would have to be loaded whole, and the limit for that is "
                f"{MAX_LOADED_BYTES >> 20} MiB; split the file, or save frames with numpy.ascontiguousarray"
            )
        return _read(file, shape[::-1], dtype).T if fortran_order else _read(file, shape, dtype)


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
