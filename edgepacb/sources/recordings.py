"""The sources that cut recordings into windows: a sound file or a long .npy, and a folder of either."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from edgepacb.errors import InputError, UsageError
from edgepacb.sources.array_files import read_long_npy
from edgepacb.sources.base import Item, Source, unicode_name
from edgepacb.sources.formats import SOUND_SUFFIXES, UNREAD_SOUND_SUFFIXES, VIDEO_SUFFIXES, format_of, require_pyav
from edgepacb.sources.history import History
from edgepacb.sources.listing import Folder, ending_in, label_of, names_under
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.windows import Recording, cut, padded


class RecordingFile(Source):
    """The windows of one recording, each named after it."""

    takes = ("window", "stride", "pad", "sample_rate", "full_scale", "track")
    kind = "window"

    def __init__(self, path: Path, options: SourceOptions) -> None:
        super().__init__(str(path), options)
        if options.window is None:
            raise UsageError(
                f"{self.title} is sound; say how many samples make a frame with --window, and add --pad if the "
                "whole file is one frame"
            )
        self._path = path
        self._length, self._stride = options.window, options.stride or options.window
        self.overlapping = self._stride < self._length
        self._set_count(1 if options.pad else None)

    def _items(self) -> Generator[Item, None, None]:
        """An array with no rate gives every window the file's time."""
        path, pad, history, number = self._path, self.options.pad, self._history_of(self._path), -1
        name = unicode_name(path.name)
        with self._open(history) as (blocks, rate, began):
            windows = padded(blocks, self._length) if pad else cut(blocks, self._length, self._stride)
            for number, window in enumerate(windows):
                moment = began + (number * self._stride / rate if rate else 0)
                yield Item(window, number, name, moment, None, history.origin(number), history=history, rate=rate)
        if number < 0:
            mend = "record it again" if pad else "give a shorter --window, or --pad to fill it with zeros"
            raise InputError(f"{path} has {'no' if pad else f'fewer than {self._length:,}'} samples; {mend}")

    def _open(self, history: History) -> AbstractContextManager[Recording]:
        found = format_of(self._path)
        if found == "npy":
            return nullcontext(read_long_npy(self._path, self.options, history))
        if found not in ("sound", "video"):
            raise InputError(f"{self._path} is neither sound nor an .npy, whatever its name says; save it again")
        require_pyav("audio")
        from edgepacb.sources.sound import open_sound

        return open_sound(self._path, self.options, history)


class RecordingFolder(Folder):
    """The windows of the sound files under a folder, or else of its .npy files."""

    takes = RecordingFile.takes
    kind = "window"

    def __init__(self, root: Path, options: SourceOptions) -> None:
        super().__init__(root, options)
        found = names_under(root)
        if sounds := ending_in(SOUND_SUFFIXES + VIDEO_SUFFIXES, found):
            require_pyav("audio")
        if not (names := sounds or ending_in((".npy",), found)):
            raise InputError(
                f"{self.title} holds no sound ({' '.join(SOUND_SUFFIXES)}) and no .npy to cut into windows; "
                "for images, leave out --window"
            )
        self._choose(names, found, (*UNREAD_SOUND_SUFFIXES, ".npy"), one_each=options.pad)
        self.overlapping = bool(options.stride and options.window and options.stride < options.window)

    def _frames_in(self, path: Path) -> Iterator[Item]:
        return self._items_of(RecordingFile(path, self.options.of_one_file()))

    def _items(self) -> Generator[Item, None, None]:
        if self.options.pad:
            yield from super()._items()
            return
        # The files of other classes are read too, since their windows count towards `index`.
        self._report_unread()
        windows = (item for name in self._names for item in self._read(name, quietly=not self._keeps(label_of(name))))
        yield from (item._replace(index=index) for index, item in enumerate(windows))
