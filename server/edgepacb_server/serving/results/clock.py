"""A watch on the wall clock, so that one that is wrong or steps makes no results look old."""

import os
import time
from contextlib import suppress
from pathlib import Path

LONGEST_STOP = 86_400.0  # seconds. A longer one cannot be told from a wrong clock, so it adds nothing to any age
_JITTER = 60.0


class ClockWatch:
    """The last reading of the wall clock, which a file's time of modification keeps across restarts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_at: float | None = None  # on the steady clock
        self.wall = time.time()
        with suppress(OSError):
            self.wall = path.stat().st_mtime

    def step(self, now: float) -> float:
        """How far the wall clock has jumped since the last call, in seconds. `now` is on a clock that never steps."""
        wall = time.time()
        passed = wall - self.wall
        expected = (passed if 0 <= passed <= LONGEST_STOP else 0) if self._read_at is None else now - self._read_at
        self._read_at, self.wall = now, wall
        return passed - expected if abs(passed - expected) > _JITTER else 0.0

    def save(self) -> None:
        """Call it once the last step has been allowed for."""
        self._path.touch(0o600)
        os.utime(self._path, (self.wall, self.wall))
