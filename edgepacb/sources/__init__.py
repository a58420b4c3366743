"""The readers of frames, and `open_source`, which picks one. Each is imported when needed, for a quick start."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from edgepacb.errors import InputError, UsageError
from edgepacb.sources.arrays import ArraySource, IterableSource, Stack, as_one_array
from edgepacb.sources.base import Item, Source
from edgepacb.sources.formats import format_of, require_pyav
from edgepacb.sources.options import SourceOptions

__all__ = ["Item", "Source", "SourceOptions", "open_source"]

_DEFAULTS = SourceOptions()
_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
_CAMERA_SCHEMES = ("rtsp", "rtsps", "http", "https")
_CAMERA_DEVICES = ("/dev/video", "/dev/v4l/")


def open_source(source: str | os.PathLike[str] | Iterable[object], options: SourceOptions = _DEFAULTS) -> Source:
    """The frames of a file, a folder, `-` (CSV on standard input), a camera, a URL, an array or any iterable."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str | os.PathLike):
        return _open_named(os.fspath(source), options)
    if (array := as_one_array(source)) is not None:
        return ArraySource(Stack.of(array), None, None, options)
    if not isinstance(source, Iterable) or isinstance(source, Mapping | bytes):
        raise InputError(f"{type(source).__name__} is no source of frames; give a path, an array or an iterable")
    return IterableSource(source, options)


def _open_named(name: str, options: SourceOptions) -> Source:
    if url := _URL.fullmatch(name):
        scheme = url[1].lower()
        if scheme not in _CAMERA_SCHEMES:
            raise UsageError(f"{scheme}:// is not read; give a path, or a camera's {', '.join(_CAMERA_SCHEMES)} URL")
        return _open_camera(f"{scheme}://{url[2]}", options)
    if name.startswith(_CAMERA_DEVICES):
        return _open_camera(name, options)
    if name == "-":
        from edgepacb.sources.tables import Table

        return Table(None, options)
    if not name:
        raise UsageError("the source's name is empty; give a file, a folder or a camera")
    return _open_path(Path(name).expanduser(), options)


def _open_path(path: Path, options: SourceOptions) -> Source:
    match format_of(path):
        case found if found == "sound" or (found in ("folder", "npy", "video") and options.window):
            from edgepacb.sources.recordings import RecordingFile, RecordingFolder

            return (RecordingFolder if found == "folder" else RecordingFile)(path, options)
        case "folder":
            return _open_folder(path, options)
        case "image":
            from edgepacb.sources.pictures import ImageFile

            return ImageFile(path, options)
        case "table":
            from edgepacb.sources.tables import Table

            return Table(path, options)
        case "video":
            require_pyav("video")
            from edgepacb.sources.video import VideoFile

            return VideoFile(path, options)
        case array_format:
            from edgepacb.sources.array_files import READERS

            return ArraySource(*READERS[array_format](path), path, options)


def _open_folder(root: Path, options: SourceOptions) -> Source:
    from edgepacb.sources.pictures import PictureFolder
    from edgepacb.sources.watching import WatchedFolder

    return WatchedFolder(root, options) if options.watch else PictureFolder.open(root, options)


def _open_camera(address: str, options: SourceOptions) -> Source:
    require_pyav("video")
    from edgepacb.sources.cameras import Camera

    return Camera(address, options)
