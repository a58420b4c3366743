"""The sources that cut recordings into windows: a sound file or a long .npy, and a folder of either."""

import logging
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from edgepacb.errors import InputError, UsageError
from edgepacb.result import Label
from edgepacb.sources.array_files import read_long_npy
from edgepacb.sources.base import Item, Source, unicode_name
from edgepacb.sources.folders import entries_under, label_of, natural_order, subfolder, warn_unlisted
from edgepacb.sources.formats import SOUND_SUFFIXES, format_of, require_pyav
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.windows import Recording, cut, padded

logger = logging.getLogger(__name__)


class RecordingFile(Source):
    """The windows of one recording, each named after it."""

    takes = ("window", "stride", "pad", "sample_rate")
    kind = "window"

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(f"the folder {path}" if path.is_dir() else str(path), options)
        if options.window is None:
            raise UsageError(
                f"{self.title} is sound; say how many samples make a frame with --window, and add --pad if the "
                "whole file is one frame"
            )
        self._path = path
        self._length, self._stride = options.window, options.stride or options.window
        self.overlapping = self._stride < self._length
        self._survey()

    def _survey(self) -> None:
        self._set_count(1 if self.options.pad else None)

    def _items(self) -> Generator[Item, None, None]:
        yield from self._windows(self._path, self._path.name, None)

    def _windows(self, path: Path, name: str, label: Label | None) -> Iterator[Item]:
        """A file was last modified when its recording ended. Without a rate, that is every window's time."""
        name, pad = unicode_name(name), self.options.pad
        with self._open(path) as (blocks, rate, seconds):
            status, number = path.stat(), -1
            version = self._version_of(path, status)
            windows = padded(blocks, self._length) if pad else cut(blocks, self._length, self._stride)
            for number, window in enumerate(windows):
                moment = status.st_mtime - seconds + (number * self._stride / rate if rate else 0)
                yield Item(window, number, name, moment, label, (version, number), rate=rate)
        if number < 0:
            mend = "record it again" if pad else "give a shorter --window, or --pad to fill it with zeros"
            raise InputError(f"{path} has {'no' if pad else f'fewer than {self._length:,}'} samples; {mend}")

    def _open(self, path: Path) -> AbstractContextManager[Recording]:
        found, rate = format_of(path), self.options.sample_rate
        if found == "npy":
            return nullcontext(read_long_npy(path, rate))
        if found != "sound":
            raise InputError(f"{path} is neither sound nor an .npy, whatever its name says; save it again")
        require_pyav("audio")
        from edgepacb.sources.sound import open_sound

        return open_sound(path, rate)


class RecordingFolder(RecordingFile):
    """The windows of the recordings under a folder, in the order of their names. Subfolders' names are labels."""

    def _survey(self) -> None:
        listed = entries_under(self._path, partial(warn_unlisted, self._path), (*SOUND_SUFFIXES, ".npy"))
        found = sorted((name for name, _ in listed), key=natural_order)
        sounds = [name for name in found if name.lower().endswith(SOUND_SUFFIXES)]
        if not found:
            raise InputError(
                f"{self.title} holds no sound ({' '.join(SOUND_SUFFIXES)}) and no .npy to cut into windows; "
                "for images, leave out --window"
            )
        if sounds:
            require_pyav("audio")
            if len(sounds) < len(found):
                logger.warning("%s holds sound, so its .npy files are passed over", self.title)
        self._names = sounds or found
        labels = [label_of(name) for name in self._names]
        self._set_count(len(labels), labels if any(label is not None for label in labels) else None)
        self.count = self.count if self.options.pad else None
        kept = (name for name in self._names if self._keeps(label_of(name)))
        self.class_names = tuple(dict.fromkeys(filter(None, map(subfolder, kept)))) or None

    def _items(self) -> Generator[Item, None, None]:
        """Without --pad, the files of other classes are read too, since their windows count towards `index`."""
        index = 0
        for position, name in enumerate(self._names):
            label, pad = label_of(name), self.options.pad
            if pad and not self._keeps(label):
                continue
            try:
                for item in self._windows(self._path / name, name, label):
                    yield item._replace(index=position if pad else index)
                    index += 1
            except InputError as error:
                if self._keeps(label):
                    self.skipped += 1
                    logger.warning("skipped a file, or the rest of one: %s", error)
