"""How long to wait before connecting again."""

import random

_FIRST_SECONDS = 0.1
_LAST_SECONDS = 4.0  # between the starts of two attempts, so that a link that returns is soon in use
_REJECTED_SECONDS = 60.0  # since a whole handshake is dear, and only a person can mend what failed
_STEADY_SECONDS = 10.0  # a connection that lasts this long starts the backoff afresh


class Backoff:
    """Pauses that grow while connections keep failing. Their jitter keeps a fleet from returning all at once."""

    def __init__(self) -> None:
        self._seconds = _FIRST_SECONDS

    def reset(self) -> None:
        self._seconds = _FIRST_SECONDS

    def pause_after(self, connection_seconds: float, *, rejected: bool = False) -> float:
        if connection_seconds > _STEADY_SECONDS:
            self.reset()
        pause = min(self._seconds, _REJECTED_SECONDS if rejected else _LAST_SECONDS)
        self._seconds = 1.5 * pause
        return max(pause - connection_seconds, _FIRST_SECONDS) * random.uniform(0.5, 1.0)
