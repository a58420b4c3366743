"""The sender that talks to the server over ZeroMQ, session after session."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial

import zmq

from edgepacb.errors import InputError, RejectedError
from edgepacb.frames.fitting import fit
from edgepacb.frames.placement import size_of
from edgepacb.net.endpoints import Endpoint
from edgepacb.protocol import messages as m
from edgepacb.protocol.liveness import PATIENCE, Liveness, SilenceError
from edgepacb.protocol.sensor import EncodingError, Receipt, SensorEnd
from edgepacb.protocol.ticks import Ticks
from edgepacb.sensor.connection import Connection, Credentials, HandshakeError, LinkError, explain_handshakes, resolve
from edgepacb.sensor.policy_cache import PolicyCache
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.sender import TICK, Sender

logger = logging.getLogger(__name__)

_MOST_PATIENCE = 240.0
_LAST_REPORT_SECONDS = 0.25
_HANDSHAKES_BEFORE_BLAME = 3
# While answers are owed, new frames wait this long for company: a message costs more than a digit does.
_GATHER_SECONDS, _GATHER_FRAMES = 0.005, 64
_UNCHANGED_SECONDS = 1.0  # and so long if a video's gate held them back, since their answer is the last one


class ZmqSender(Sender):
    """A sender whose frames are refined, audited and answered in sessions with the server."""

    def __init__(
        self, queue: FrameQueue, server: Endpoint, keys: Credentials | None, name: str, cache: PolicyCache
    ) -> None:
        super().__init__(queue, server.url)
        self._server, self._keys, self._sensor_name, self._cache = server, keys, name, cache
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._welcomed = False  # until then the cached policy may be stale, and a whole one may be on its way
        self._opened_at = 0.0
        self._ticks: Ticks | None = None  # of a video
        self._again = False  # the server has dropped the open frames
        self._waiting_since: float | None = None  # of the oldest unsent frame that a video's gate held back
        self._hurrying = 0  # callers that are blocked until answers come
        self._patience = PATIENCE
        self._failed_handshakes = 0
        self._unreached = 0  # connections that no one took; each moves on to the host's next address

    def hurry(self, callers: int) -> None:
        self._hurrying += callers
        if callers > 0 and self._cache.policy and self._cache.policy.video:
            self._doorbell.ring()

    def run(self) -> None:
        with self._context:
            super().run()

    def _connect(self) -> None:
        addresses = resolve(self._server)
        with closing(Connection(self._context, addresses[self._unreached % len(addresses)], self._keys)) as link:
            try:
                self._converse(link)
            finally:
                self._unreached += not link.reached

    def _converse(self, link: Connection) -> None:
        self._queue.rewind()
        liveness = Liveness(time.monotonic(), self._patience)
        end = self._greet(link, liveness)
        wait = TICK
        while not self._stopping.is_set():
            answers: dict[int, Receipt | str] = {}
            try:
                for message in link.receive(wait, self._doorbell.socket):
                    liveness.heard(time.monotonic())
                    answers |= self._receive(link, end, liveness, message)
            finally:  # the last answers may come together with the end of the connection
                listened_at = time.monotonic()
                self._settle(answers)
            self._doorbell.clear()
            if self._again:
                self._queue.rewind()
                end = self._greet(link, liveness)
            wait = self._open_frames(end)
            if end.policy and not end.open_frames and (end.draining or self._queue.next_stream != end.hello.stream):
                end = self._greet(link, liveness)
            if delay := self._delay(end):
                wait = min(wait, delay)
            elif end.has_outgoing:
                end.code_ahead(self.workers)
                liveness.sent(link.send(end.outgoing()), time.monotonic())
                wait = 0.0 if end.has_outgoing else wait
            self._turn()
            now = time.monotonic()
            liveness.excuse(now - listened_at, now)
            status = m.Ping(self._queue.waiting, self._queue.dropped)
            if liveness.wants_ping(now, end.owed, status):
                link.send(status)
        self._report_last(link, liveness)

    def _report_last(self, link: Connection, liveness: Liveness) -> None:
        """Leave the server a true count of what stays in the spool, and give it a moment to say that it has it."""
        status = m.Ping(self._queue.unsettled if self._queue.spool.durable else 0, self._queue.dropped)
        if self.connected and status != liveness.reported:
            link.send(status)
            until = time.monotonic() + _LAST_REPORT_SECONDS
            while (left := until - time.monotonic()) > 0:
                if any(isinstance(message, m.Notice) for message in link.receive(left)):
                    return

    def _greet(self, link: Connection, liveness: Liveness) -> SensorEnd:
        self._again = False
        end = SensorEnd(
            self._queue.next_stream, self._sensor_name, self._cache.policy, self.feed, self.model, self.wants
        )
        liveness.sent(link.send(end.hello), time.monotonic())
        liveness.expect(0 if self._welcomed else m.TYPICAL_WELCOME_BYTES)
        return end

    def _receive(
        self, link: Connection, end: SensorEnd, liveness: Liveness, message: m.ServerMessage
    ) -> dict[int, Receipt | str]:
        match message:
            case m.Refusal(reason, lasting):
                raise (RejectedError if lasting else LinkError)(f"the server says: {reason}")
            case m.Notice(trouble):
                self._set_trouble(f"the server says: {trouble}" if trouble else "")
                return {}
            case m.Fetch(ticket):
                fetched = self._ticks.fetch(message) if self._ticks else m.Fetched(ticket, None)
                liveness.sent(link.send(fetched), time.monotonic())
                return {}
            case m.Again():
                self._again = end.policy is not None  # else it crossed our hello
                return {}
            case m.Probe():
                liveness.ping_soon()
                return {}
            case _:
                answers = end.receive(message)
                if end.policy and isinstance(message, m.Welcome | m.Change):
                    self._welcomed = True
                    self._cache.keep(end.policy)
                if not self.connected and end.policy:
                    logger.info("connected to %s", self._server.url)
                    self.connected, self.rejection, self._failed_handshakes = True, None, 0
                self.trouble = ""
                return answers

    def _open_frames(self, end: SensorEnd) -> float:
        """Open as many frames as the session has room for. Returns how long the loop may then sleep."""
        if end.policy is None or not end.room:
            return TICK
        now = time.monotonic()
        few = self._queue.waiting < _GATHER_FRAMES
        if few and end.owed and not end.has_outgoing and now < self._opened_at + _GATHER_SECONDS:
            return _GATHER_SECONDS
        entries = self._queue.take(end.room, end.hello.stream)
        spec = end.policy.spec
        fits = [partial(fit, entry.frame, spec, entry.names, entry.rate) for entry in entries]
        for entry, fitted in zip(entries, self.workers.start_all(fits, spec.size), strict=True):
            self._opened_at = now
            try:
                frame, still, tick = fitted(), False, False
                if end.policy.video:
                    self._ticks = self._ticks if self._ticks and self._ticks.spec == spec else Ticks(spec)
                    still, tick = self._ticks.see(entry.stream, entry.seq, frame, entry.captured_at)
                size = size_of(entry.frame, spec)
                end.open(entry.seq, frame, entry.captured_at, entry.name, size, still=still, tick=tick)
            except InputError as error:
                self._settle({entry.seq: str(error)})
            except EncodingError:
                raise
            except Exception as error:
                raise EncodingError(entry.seq, error) from error
        return 0.0 if entries and end.room else TICK

    def _delay(self, end: SensorEnd) -> float:
        """How much longer what there is to send should wait for company."""
        now = time.monotonic()
        if end.may_wait and not (self._hurrying or self._queue.waiting):
            self._waiting_since = self._waiting_since or now
            if now < self._waiting_since + _UNCHANGED_SECONDS:
                return self._waiting_since + _UNCHANGED_SECONDS - now
        self._waiting_since = None
        return 0.0

    def _settle(self, answers: Mapping[int, Receipt | str]) -> None:
        if answers:
            self._patience = PATIENCE
        super()._settle(answers)

    def _report(self, error: Exception) -> None:
        if isinstance(error, SilenceError) and self.connected and self._queue.unsettled:
            self._patience = min(2 * self._patience, _MOST_PATIENCE)  # the model may be that slow
        if isinstance(error, HandshakeError):
            self._failed_handshakes += 1
            if self._failed_handshakes >= _HANDSHAKES_BEFORE_BLAME:
                error = explain_handshakes(self._server, self._keys) or error
        else:
            self._failed_handshakes = 0
        super()._report(error)
