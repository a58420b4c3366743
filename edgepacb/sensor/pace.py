"""Whether a sensor has the time for a slow video encoder."""

import logging
import math

logger = logging.getLogger(__name__)

_SHARE = 0.5  # of the time between frames; the rest is for reading them, and for other cameras
_MOST_BEHIND = 2.0  # seconds
_LONGEST = 0.5  # seconds that one frame counts for, since a stall or a first compilation shows no lack of speed
_RETRY_SECONDS = 3600.0


class Pace:
    """How far a slow encoder has fallen behind its share of capture time. Its own time is by the clock on the wall."""

    def __init__(self) -> None:
        self._behind, self._last_at, self._failed_at = 0.0, math.inf, -math.inf

    def keeps_up(self, captured_at: float) -> bool:
        return not abs(captured_at - self._failed_at) < _RETRY_SECONDS

    def coded(self, captured_at: float, seconds: float) -> None:
        """The slow encoder took so long for this frame."""
        allowed, self._last_at = _SHARE * max(captured_at - self._last_at, 0.0), captured_at
        self._behind = max(self._behind + min(seconds - allowed, _LONGEST), 0.0)
        if self._behind > _MOST_BEHIND:
            self._behind, self._failed_at = 0.0, captured_at
            logger.info(
                "the slow encoder cannot keep up, so a quick one, which sends more bytes, takes over for an hour"
            )
