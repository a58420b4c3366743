"""The pace of a feed that looks only now and then, whose pauses are no gaps in what it sees."""

import math
from dataclasses import dataclass

_JITTER = 0.1  # of a pause
_SHORT_SECONDS = 60.0
# Like pauses in a row that show a pace. A camera that motion triggers has none, and its visits must stay apart.
_ALIKE_IF_SHORT, _ALIKE_IF_LONG = 2, 4


@dataclass(slots=True)
class Cadence:
    """The steady pause between a feed's frames, in `seconds` of capture time, or 0. A lost frame leaves it as it is."""

    seconds: float = 0.0
    _until: float = math.nan
    _pause: float = math.nan
    _alike: int = 0

    def see(self, since: float, until: float) -> None:
        pause = since - self._until
        self._alike = self._alike + 1 if abs(pause - self._pause) <= _JITTER * pause else 1
        self._until, self._pause = until, pause
        if self._alike >= (_ALIKE_IF_SHORT if pause <= _SHORT_SECONDS else _ALIKE_IF_LONG):
            self.seconds = pause
        elif pause < self.seconds / 2:
            self.seconds = 0.0
