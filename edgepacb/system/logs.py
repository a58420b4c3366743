"""A log for warnings that recur, and output that no one reads any more."""

import logging
import math
import os
import sys
import time

from edgepacb.text import printable


class ThrottledLog:
    """A warning that may recur thousands of times a second, and is logged at most once an interval."""

    def __init__(self, logger: logging.Logger, interval: float = 10.0) -> None:
        self._logger = logger
        self._interval = interval
        self._said_at = -math.inf
        self._unsaid = 0

    def warn(self, text: str) -> None:
        now = time.monotonic()
        if now - self._said_at < self._interval:
            self._unsaid += 1
            return
        self._logger.warning("%s%s", printable(text), f" (after {self._unsaid:,} unlogged)" if self._unsaid else "")
        self._said_at, self._unsaid = now, 0


def discard_output() -> None:
    """For when the reader of standard output has gone, so that not even the interpreter's last flush complains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
