"""An accepted frame, and the checks on what comes with it."""

import math
import time
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeAlias

import numpy as np

from edgepacb.codecs.video.stillness import Motion
from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.footage import Shot
from edgepacb.frames.placement import Size
from edgepacb.protocol.messages import MAX_TEXT, MAX_TIME_MS

Origin: TypeAlias = tuple[str, int]  # a version of a file, and a position in it

ENTRY_OVERHEAD = 2048  # bytes that a frame is charged beside its samples, so that tiny frames are limited too
UNREAD: Frame = np.empty(0, np.uint8)  # the frame of a picture that has yet to be decoded from its shot

_STAND_IN_OVERHEAD = 512


class Picture(NamedTuple):
    """A frame's samples, which the still frames after it may share."""

    frame: Frame | Decoded
    fitted: tuple[FrameSpec, Size] | None = None  # if it is fitted already: to what, and from what size
    shot: Shot | None = None  # how it is written, unless that is in its own row


@dataclass(slots=True, eq=False)
class Entry:
    """An accepted frame."""

    seq: int
    stream: bytes
    position: int
    name: str | None
    captured_at: float
    picture: Picture
    names: tuple[str, ...] = ()  # of the columns along its last axis, if it comes from a table
    rate: int | None = None  # samples a second, if it is sound
    motion: Motion | None = None  # if it was known to be a video's when it was accepted
    stand_in: Picture | None = None  # which the spool may keep instead: if it is still, the last picture that was not
    original: bool = True  # else its picture is a stand-in
    damaged: bool = False  # on disk; its frame is then the bytes that are left of it
    stored: int = 0  # what its row is charged, once it has one

    @property
    def frame(self) -> Frame:
        return np.asarray(self.picture.frame)

    @property
    def charge(self) -> int:
        """In memory."""
        return self.picture.frame.nbytes + ENTRY_OVERHEAD if self.original else _STAND_IN_OVERHEAD

    @property
    def still(self) -> bool:
        return bool(self.motion and self.motion.still)

    @property
    def changed_tick(self) -> bool:
        return bool(self.motion and self.motion.tick and not self.motion.still)


def checked_name(name: object) -> str | None:
    if name is None:
        return None
    text = str(name).encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode
    if len(text) > MAX_TEXT:
        raise InputError(f"a name may have {MAX_TEXT} characters and this one has {len(text)}; shorten it")
    return text


def checked_time(captured_at: float | datetime | None) -> float:
    if captured_at is None:
        return time.time()
    try:
        seconds = captured_at.timestamp() if isinstance(captured_at, datetime) else float(captured_at)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not abs(seconds) * 1000 < MAX_TIME_MS:
        raise InputError(f"captured_at is {captured_at!r}; give Unix seconds, as time.time() does, or a datetime")
    return seconds
