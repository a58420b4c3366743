"""The originals that a sensor keeps of its events: a video's clips, and any other feed's frames."""

import logging
import re
import threading
import time
from dataclasses import dataclass, field

from edgepacb.errors import DecodeError, StorageError
from edgepacb.frames.footage import Shot
from edgepacb.protocol import messages as m
from edgepacb.sensor.entry import Entry
from edgepacb.storage.archive import Archive
from edgepacb.system.logs import ThrottledLog

logger = logging.getLogger(__name__)

LONGEST_CLIP, LARGEST_CLIP = 300.0, 64 << 20  # seconds and bytes, after which the next begins
LONGEST_REST = 30.0  # seconds of a still scene that a clip takes, since a parked car is no reason to record

_GAP = 2.0  # seconds of capture time, as for an event
_IDLE_SECONDS = 4.0  # after which a clip that gets no frame is written
_SPAN = re.compile(r".*-(\d+)-(\d+)\.mkv")


@dataclass(eq=False)
class _OpenClip:
    """A clip that may yet grow. Its shots go on for up to a gap after the last watched frame."""

    first: Entry
    watched_at: float
    moved_at: float
    shots: list[tuple[Shot, float]] = field(default_factory=list)
    heard_at: float = 0.0
    ended: bool = False

    def takes(self, entry: Entry) -> bool:
        since, (first, _), (last, _) = self.first.captured_at, self.shots[0], self.shots[-1]
        joins = entry.stream == self.first.stream and entry.captured_at - self.shots[-1][1] >= 0
        room = entry.captured_at < since + LONGEST_CLIP and last.read - first.read < LARGEST_CLIP
        return not self.ended and joins and room and entry.captured_at <= self.watched_at + _GAP

    @property
    def span(self) -> tuple[int, int]:
        return max(0, round(self.first.captured_at * 1000)), max(0, round(self.shots[-1][1] * 1000))


class Originals:
    """One feed's folder of originals. Senders give it frames and requests, and its owner calls `poll`."""

    def __init__(self, archive: Archive) -> None:
        self.failures = 0
        self._archive, self._lock, self._warnings = archive, threading.Lock(), ThrottledLog(logger)
        self._writing = threading.Lock()  # which a sender never waits for
        self._open: list[_OpenClip] = []

    def hear(self, entry: Entry, *, watched: bool) -> None:
        """Take each answered frame, in order."""
        at, shot = entry.captured_at, entry.picture.shot
        shot = shot if shot and shot.recording.parts and entry.motion and entry.original else None
        with self._lock:
            clip = next((each for each in self._open if each.takes(entry)), None)
            moves = not (entry.motion and entry.motion.still)
            if clip is None and watched and shot and moves:
                self._open.append(clip := _OpenClip(entry, at, at))
            if clip:
                clip.shots += [(shot, at)] if shot else []
                clip.moved_at, clip.heard_at = at if moves else clip.moved_at, time.monotonic()
                clip.watched_at = at if watched and at <= clip.moved_at + LONGEST_REST else clip.watched_at
            elif watched and entry.original and not shot:
                try:
                    self._archive.add(entry.stream, entry.seq, entry.frame)
                except StorageError as error:
                    self._fail(error)

    def poll(self, *, closing: bool = False) -> None:
        """Write the clips that have ended."""
        with self._writing:
            for clip in self._open.copy():
                with self._lock:
                    clip.ended = closing or time.monotonic() > clip.heard_at + _IDLE_SECONDS
                if clip.ended:
                    self._write(clip)

    def part(self, ask: m.AskClip) -> m.ClipPart:
        """Of the clip that covers most of the event, or else of its best frame."""

        def overlap(span: tuple[int, ...]) -> int:
            return min(span[1], ask.until_ms) - max(span[0], ask.since_ms)

        with self._lock:
            if any(overlap(clip.span) >= 0 for clip in self._open) and not ask.offset:
                return m.ClipPart(ask.ticket, later=True, reason="its clip is still being recorded")
            names = self._archive.names()
        clips = {name: overlap(tuple(map(int, found.groups()))) for name in names if (found := _SPAN.fullmatch(name))}
        best = [name for name in sorted(clips, key=clips.__getitem__, reverse=True) if clips[name] >= 0]
        best += [name for name in names if name.startswith(f"{ask.stream.hex()}-{ask.seq}.")]
        try:
            with (path := self._archive.folder / best[0]).open("rb") as file:
                size = file.seek(0, 2)
                file.seek(ask.offset)
                return m.ClipPart(ask.ticket, size, path.suffix, file.read(ask.length))
        except (IndexError, OSError):
            return m.ClipPart(ask.ticket, reason="the sensor did not --keep it, or --keep-limit has pushed it out")

    def _write(self, clip: _OpenClip) -> None:
        from edgepacb.sources.remuxing import matroska  # a feed without clips needs no PyAV

        try:
            content, (since, until) = matroska(clip.shots), clip.span
            with self._lock:
                self._archive.put(clip.first.stream, clip.first.seq, f"-{since}-{until}.mkv", content)
        except (DecodeError, StorageError) as error:
            self._fail(error)
        with self._lock:
            self._open.remove(clip)

    def _fail(self, error: Exception) -> None:
        self.failures += 1
        self._warnings.warn(f"an original was not kept: {error}")
