"""Where frames come from. Each reader is imported only when it is needed, so that a sensor starts quickly."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edgepacb.errors import InputError
from edgepacb.sources.arrays import ArraySource, IterableSource, Stack
from edgepacb.sources.base import Item, Source
from edgepacb.sources.options import SourceOptions

__all__ = ["Item", "Source", "SourceOptions", "open_source"]

_DEFAULTS = SourceOptions()


def open_source(source: str | os.PathLike[str] | Iterable[object], options: SourceOptions = _DEFAULTS) -> Source:
    """The frames of a file, a folder, `-` (CSV on standard input), a camera, a URL, an array or any iterable."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_path(Path(source).expanduser(), options)
    if isinstance(source, np.ndarray) and source.dtype != object:
        return ArraySource(Stack.of(source), None, None, options)
    if not isinstance(source, Iterable):
        raise InputError(f"{type(source).__name__} is no source of frames; give a path, an array or an iterable")
    return IterableSource(source, options)


def _open_path(path: Path, options: SourceOptions) -> Source:
    from edgepacb.sources import array_files, folders, images

    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if path.is_dir():
        return folders.Folder(path, options)
    suffix = path.suffix.lower()
    if suffix in images.SUFFIXES:
        return folders.ImageFile(path, options)
    read = {".npy": array_files.read_npy, ".npz": array_files.read_npz}.get(suffix, array_files.read_idx)
    return ArraySource(*read(path), path, options)
