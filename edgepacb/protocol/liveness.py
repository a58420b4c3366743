"""When to ping, and when silence means that the connection is dead. Pure: the caller brings the time."""

from edgepacb.errors import EdgepacbError
from edgepacb.protocol.messages import Ping

KEEPALIVE = 90.0  # seconds of rest before a ping, which keeps a NAT's mapping alive or shows that it is gone
PATIENCE = 8.0  # seconds of silence borne while the server owes an answer; it answers pings while its model works
SLOWEST_LINK = 1000.0  # bytes a second; a large message buys this much more patience
_REPORT_EVERY = 5.0  # seconds between pings that only bring the server's view of the backlog up to date


class SilenceError(EdgepacbError):
    """The server owes an answer and gives none: the link is dead, or the server is very slow."""


class Liveness:
    """The timers of one connection."""

    def __init__(self, now: float, patience: float) -> None:
        self._patience = patience
        self._quiet_since = self._pinged_at = now
        self._waiting = False  # for an answer or a pong
        self._pong_due = self._asked = False
        self._largest = 0  # of the messages that may still be on their way
        self.reported = Ping(0, 0)

    def sent(self, size: int, now: float) -> None:
        self.expect(size)
        self._start_waiting(now)

    def expect(self, size: int) -> None:
        self._largest = max(self._largest, size)

    def heard(self, now: float) -> None:
        self._quiet_since, self._pong_due = now, False

    def ping_soon(self) -> None:
        self._asked = True

    def excuse(self, seconds: float, now: float) -> None:
        """Time that the sensor spent working, and not listening, is no silence of the server's."""
        self._quiet_since = min(now, self._quiet_since + seconds)

    def wants_ping(self, now: float, owed: bool, status: Ping) -> bool:
        """Whether to send `status` now. Raises SilenceError once the server has been silent for too long."""
        if not (owed or self._pong_due):
            self._waiting, self._largest = False, 0
        silence = now - self._quiet_since
        if self._waiting and silence > self._patience + self._largest / SLOWEST_LINK:
            raise SilenceError("no answer; the link is down or the server is stalled")
        news = status != self.reported and now - self._pinged_at > _REPORT_EVERY
        due = not self._pong_due and (news or silence > (PATIENCE / 3 if self._waiting else KEEPALIVE))
        if not (due or self._asked):
            return False
        self._asked = False
        self._pinged_at, self._pong_due, self.reported = now, True, status
        self._start_waiting(now)
        return True

    def _start_waiting(self, now: float) -> None:
        if not self._waiting:
            self._waiting, self._quiet_since = True, now
