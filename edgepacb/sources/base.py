"""What every source gives, and the choice of frames by label and count that they all share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgepacb.errors import InputError, UsageError
from edgepacb.frames import Frame, Kind
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.footage import Shot
from edgepacb.frames.pixels import to_eight_bits
from edgepacb.result import Label
from edgepacb.sources.history import HasTaken, History, Origin
from edgepacb.sources.options import SourceOptions, flag

_COMMON_OPTIONS = ("kind", "classes", "limit", "levels")


class Item(NamedTuple):
    """A frame, with what its source knows of it."""

    content: Frame | Decoded  # what to `fit`, since a video's picture is shrunk from its planes
    index: int  # type: ignore[assignment]  # position in the source, before --classes drops any
    name: str | None = None
    captured_at: float | None = None  # Unix seconds
    label: Label | None = None
    origin: Origin | None = None  # where a spool bookmarks it
    names: tuple[str, ...] = ()  # the headings of the columns along the frame's last axis
    aliases: tuple[Origin, ...] = ()  # other origins under which an earlier run may have taken this very frame
    rate: int | None = None  # samples a second, if the frame is sound
    history: History | None = None  # of its file, which an earlier run may have read when it was shorter
    shot: Shot | None = None  # the packets that decode to it, if it is a video's

    @property
    def frame(self) -> Frame:
        return np.asarray(self.content) if isinstance(self.content, Decoded) else self.content

    def was_taken(self, has_taken: HasTaken) -> bool:
        """Whether a spool, asked through its `has_taken`, has accepted this frame before."""
        if self.origin is None:
            return False
        earlier = self.history and self.history.covers(self.origin[1], lambda at: has_taken(self.bookmark(at)))
        return earlier or any(map(has_taken, (self.origin, *self.aliases)))

    def bookmark(self, origin: Origin) -> Origin:
        """A bookmark stands for all the frames before it, so each label needs its own: `--classes` passes some over."""
        alone = self.label is None or self.name is not None  # a named file has but one label
        return origin if alone else (f"{origin[0]}|label={self.label!r}", origin[1])


class Source(ABC):
    """A reader that gives frames in order. Files, folders and arrays can be iterated again."""

    takes: tuple[str, ...] = ()  # the options that it reads besides the common ones

    live = False  # frames come whether or not they are taken
    overlapping = False  # neighbouring frames share samples
    kind: Kind | None = None
    count: int | None = None  # the frames to come, where known; unreadable files make them fewer
    class_names: tuple[str, ...] | None = None
    skipped = 0  # the unreadable files and rows of this pass, each logged

    def __init__(self, title: str, options: SourceOptions) -> None:
        for name in options.given():
            if name not in _COMMON_OPTIONS + self.takes:
                raise UsageError(f"{flag(name)} does not apply to {title}; leave it out")
        self.title = title
        self.options = options
        self.kind = options.kind or self.kind
        if options.levels and self.kind == "window":
            raise UsageError(f"--levels is for pictures, and {title} gives windows; leave it out")
        self._closed = False  # no Event: a signal handler that set one could deadlock with a wait on it
        self._wanted = {form for name in options.classes or () for form in (str(name), parse_label(str(name)))}

    @abstractmethod
    def _items(self) -> Generator[Item, None, None]:
        """Every frame, whatever its label. Any wait ends soon after `_closed` is set."""

    def __iter__(self) -> Iterator[Item]:
        self.skipped = taken = 0
        with closing(self._items()) as items:
            for item in items:
                if self._closed:
                    return
                if not self._keeps(item.label):
                    continue
                if self.options.levels and isinstance(item.content, np.ndarray | Decoded):
                    item = item._replace(content=to_eight_bits(item.frame, *self.options.levels), shot=None)
                yield self._bookmarked_by_label(item)
                taken += 1
                if taken == self.options.limit:
                    return
        if not taken and not self._closed:
            if self._wanted:
                raise InputError(f"no frame of {self.title} has one of those labels; check --classes")
            raise InputError(f"{self.title} gave no frames; {self._why_empty()}")

    def close(self) -> None:
        """Ends the iteration, also from another thread or a signal handler while it waits for a frame."""
        self._closed = True

    def _why_empty(self) -> str:
        return "check that it holds some that can be read"

    def _keeps(self, label: Label | None) -> bool:
        return not self._wanted or label in self._wanted or str(label) in self._wanted

    def _bookmarked_by_label(self, item: Item) -> Item:
        """The oldest spools hold one bookmark for a whole file, which a run of all classes honours."""
        if item.origin is None or (origin := item.bookmark(item.origin)) == item.origin:
            return item
        shared = () if self._wanted else (item.origin, *item.aliases)
        return item._replace(origin=origin, aliases=(*map(item.bookmark, item.aliases), *shared))

    def _require_labels(self, present: bool) -> None:
        if self._wanted and not present:
            raise UsageError(f"--classes chooses by label and {self.title} has no labels; leave it out")

    def _set_count(self, frames: int | None, labels: Sequence[Label | None] | None = None) -> None:
        """For a source that knows, before it is read, all its labels or that it has none."""
        self._require_labels(labels is not None)
        if self._wanted and labels is not None:
            present = set(labels) - {None}
            spelt = present | {str(label) for label in present}
            for name in map(str, self.options.classes or ()):
                if name not in spelt and parse_label(name) not in spelt:
                    known = ", ".join(sorted(map(str, present))[:20])
                    raise UsageError(f"no frame of {self.title} has the label {name}; choose --classes from {known}")
            frames = sum(map(self._keeps, labels))
        self.count = None if frames is None else min(frames, self.options.limit or frames)

    def _history_of(self, path: Path) -> History:
        """A history with no content in it yet. Until it has some, the file is known by its size and time."""
        name, status = unicode_name(path.absolute()), path.stat()
        shaping = [f"{option}={value}" for option, value in self.options.of_one_file().given().items()]
        version = "|".join([name, str(status.st_size), str(status.st_mtime_ns), *shaping])
        return History("|".join([name, *shaping]), version)


def parse_label(text: str) -> Label:
    """The label that `text` spells, so that 3 in a table, a folder's name or a flag equals 3 in an array."""
    try:
        number = float(text)
    except ValueError:
        return text
    if "_" in text or not abs(number) < 2**53:
        return text
    return int(number) if number.is_integer() else number


def unicode_name(path: Path | str) -> str:
    """A file's name as valid Unicode, which msgpack, JSON and SQLite need, whatever bytes it is made of."""
    return os.fsencode(path).decode(errors="backslashreplace")
