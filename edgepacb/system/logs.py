"""A log for warnings that recur."""

import logging
import math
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
