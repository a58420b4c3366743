"""The sender of a feed's backlog. It has a connection of its own, so that live frames never wait behind it."""

import logging

from edgepacb.net.endpoints import Endpoint
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.liveness import Liveness
from edgepacb.protocol.sensor import SensorEnd
from edgepacb.sensor.connection import Connection, Credentials
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.policy_cache import PolicyCache
from edgepacb.sensor.sender import TICK
from edgepacb.sensor.zmq_sender import ZmqSender

logger = logging.getLogger(__name__)

_LIVE_LAG = 4  # frames that may wait for the live sender before this one pauses
_AT_ONCE = 8  # frames, so that the live sender gets its turn at the processor


class BacklogSender(ZmqSender):
    """A sender that connects only while there is a backlog, and uses only what live frames leave of link and budget."""

    def __init__(
        self, lane: Lane, server: Endpoint, keys: Credentials | None, name: str, cache: PolicyCache, live: ZmqSender
    ) -> None:
        super().__init__(lane, server, keys, name, cache)
        self._live = live
        self._opener.is_backlog = True
        live.ticks += self.ticks

    def _is_needed(self) -> bool:
        while not self._stopping.is_set() and (
            self._lane.idle or not (self._live.connected and self.purse.can_spare())
        ):
            self.connected = False
            self._stopping.wait(TICK)
        return not self._stopping.is_set()

    def _is_done(self) -> bool:
        return self._stopping.is_set() or self._lane.idle

    def _hello(self) -> m.Hello:
        return super()._hello()._replace(beside=self._queue.spool.stream)

    def _next_stream(self, end: SensorEnd) -> bytes:
        """The lane knows it only once it has read the frame."""
        return self._lane.next_stream if self._lane.has_unsent else end.hello.stream

    def _welcome(self, policy: Policy) -> None:
        self._opener.restart()
        if not self.connected:
            logger.info("sending a backlog of %s frames", f"{self._lane.waiting:,}")
        self.connected, self.rejection = True, None

    def _may_open(self, end: SensorEnd) -> int:
        spare = self._queue.live.untaken <= _LIVE_LAG and self.purse.can_spare(end.unsent_bytes)
        return min(end.room, 1 if self.purse.limit else _AT_ONCE) if spare else 0

    def _delay(self, end: SensorEnd, *, stuck: bool) -> float:
        return super()._delay(end, stuck=stuck or not self._lane.waiting)

    def _ping(self, link: Connection, liveness: Liveness, end: SensorEnd, now: float) -> None:
        if liveness.wants_ping(now, end.owed, m.Ping(0, 0)):
            self._send(link, liveness, m.Ping(0, 0))

    def _report_last(self, link: Connection, liveness: Liveness) -> None:
        """The live sender speaks for the feed."""

    def _set_trouble(self, trouble: str) -> None:
        self.trouble = trouble
