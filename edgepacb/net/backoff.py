"""How long to wait before connecting again."""

import random

_FIRST_SECONDS, _LAST_SECONDS = 0.1, 30.0
_STEADY_SECONDS = 10.0  # a connection that lasts this long starts the backoff afresh


class Backoff:
    """Pauses that grow while connections keep failing. Their jitter keeps a fleet from returning all at once."""

    def __init__(self) -> None:
        self._seconds = _FIRST_SECONDS

    def reset(self) -> None:
        self._seconds = _FIRST_SECONDS

    def pause_after(self, connection_seconds: float) -> float:
        if connection_seconds > _STEADY_SECONDS:
            self.reset()
        pause, self._seconds = self._seconds, min(1.5 * self._seconds, _LAST_SECONDS)
        return pause * random.uniform(0.5, 1.0)
