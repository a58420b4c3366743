"""An accepted frame, and the checks on what comes with it."""

import math
import time
from datetime import datetime
from typing import NamedTuple, TypeAlias

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.protocol.messages import MAX_TEXT, MAX_TIME_MS

Origin: TypeAlias = tuple[str, int]  # a version of a file, and a position in it

ENTRY_OVERHEAD = 2048  # bytes that a frame is charged beside its samples, so that tiny frames are limited too


class Entry(NamedTuple):
    """An accepted frame, as it was given."""

    seq: int
    stream: bytes
    position: int
    name: str | None
    captured_at: float
    frame: Frame
    names: tuple[str, ...]  # of the columns along its last axis, if it comes from a table
    damaged: bool = False  # on disk; `frame` is then the bytes that are left of it
    rate: int | None = None  # samples a second, if it is sound

    @property
    def charge(self) -> int:
        return self.frame.nbytes + ENTRY_OVERHEAD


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
