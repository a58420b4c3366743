"""The thread that carries the queue's frames to the server over ZeroMQ, session after session."""

import logging
import random
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress

import zmq

from edgepacb.errors import EdgepacbError, InputError, ProtocolError, RejectedError
from edgepacb.frames.fitting import fit
from edgepacb.frames.placement import size_of
from edgepacb.net.endpoints import Endpoint
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.liveness import PATIENCE, Liveness, SilenceError
from edgepacb.protocol.sensor import EncodingError, Receipt, SensorEnd
from edgepacb.sensor.connection import Connection, Credentials, HandshakeError, LinkError, explain_handshakes, resolve
from edgepacb.sensor.queue import FrameQueue
from edgepacb.text import printable

logger = logging.getLogger(__name__)

_FIRST_BACKOFF, _LAST_BACKOFF = 0.1, 30.0
_STEADY_SECONDS = 10.0  # a session that lasts this long starts the backoff afresh
_MOST_PATIENCE = 240.0
_TICK = 0.5
_LAST_REPORT_SECONDS = 0.25
_HANDSHAKES_BEFORE_BLAME = 3
# While answers are owed, new frames wait this long for company: a message costs more than a digit does.
_GATHER_SECONDS, _GATHER_FRAMES = 0.005, 64
_UNCHANGED_SECONDS = 1.0  # and so long if a video's gate held them back, since their answer is the last one


class _TryAnotherVersion(Exception):
    """A refusal of the hello, which may be for its version of the protocol alone."""


class Sender(threading.Thread):
    """The sending thread. It holds no frame between connections: the queue gives again whatever got no answer."""

    def __init__(self, queue: FrameQueue, server: Endpoint, keys: Credentials | None, name: str) -> None:
        super().__init__(name="edgepacb-sender", daemon=True)
        self.trouble = ""  # why frames are not moving, in words
        self.rejection: EdgepacbError | None = None  # set while trying again is unlikely to help
        self.connected = False
        self.on_turn: Callable[[], None] = lambda: None  # called each time the loop goes round, connected or not
        self._queue, self._server, self._keys, self._sensor_name = queue, server, keys, name
        self._stopping = threading.Event()
        self._policy: Policy | None = None
        self._versions = deque(m.VERSIONS)  # of the protocol; the one that last worked is first
        self._refused_hellos = 0
        self._opened_at = 0.0
        self._waiting_since: float | None = None  # of the oldest unsent frame that a video's gate held back
        self._hurrying = 0  # callers that are blocked until answers come
        self._backoff, self._patience = _FIRST_BACKOFF, PATIENCE
        self._failed_handshakes = 0
        self._unreached = 0  # connections that no one took; each moves on to the host's next address
        self._suspects: set[int] = set()  # frames whose encoder has raised once, perhaps for want of memory
        self._doorbell, self._bell_push = socket.socketpair()  # readable once the loop should look again
        self._doorbell.setblocking(False)
        self._bell_push.setblocking(False)
        queue.on_frame = self._ring

    def stop(self) -> None:
        self._stopping.set()
        self._ring()

    def hurry(self, callers: int) -> None:
        """So many more, or fewer, are blocked until answers come. The queue's lock is held."""
        self._hurrying += callers
        if callers > 0 and self._policy and self._policy.video:
            self._ring()

    def run(self) -> None:
        with zmq.Context() as context, closing(self._queue), self._doorbell, self._bell_push:
            while not self._stopping.is_set():
                began = time.monotonic()
                try:
                    self._connect(context)
                except _TryAnotherVersion:
                    continue
                except EncodingError as error:
                    self._blame(error)
                except Exception as error:  # whatever it was, the frames are still there, and deserve another try
                    if isinstance(error, SilenceError) and self.connected and self._queue.unsettled:
                        self._patience = min(2 * self._patience, _MOST_PATIENCE)  # the model may be that slow
                    self.connected = False
                    if not self._stopping.is_set():
                        self._report(error)
                        self._back_off(time.monotonic() - began)

    def _ring(self) -> None:
        with suppress(OSError):
            self._bell_push.send(b"!")

    def _connect(self, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        addresses = resolve(self._server)
        with closing(Connection(context, addresses[self._unreached % len(addresses)], self._keys)) as link:
            try:
                self._converse(link)
            finally:
                self._unreached += not link.reached

    def _converse(self, link: Connection) -> None:
        self._queue.rewind()
        liveness = Liveness(time.monotonic(), self._patience)
        end = self._greet(link, liveness)
        wait = _TICK
        while not self._stopping.is_set():
            answers: dict[int, Receipt | str] = {}
            try:
                for message in link.receive(wait, self._doorbell):
                    liveness.heard(time.monotonic())
                    answers |= self._receive(end, message)
            finally:  # the last answers may come together with the end of the connection
                listened_at = time.monotonic()
                self._settle(answers)
            with suppress(BlockingIOError):
                self._doorbell.recv(4096)
            wait = self._open_frames(end)
            if end.policy and not end.open_frames and (end.renewing or self._queue.next_stream != end.hello.stream):
                end = self._greet(link, liveness)
            if delay := self._delay(end):
                wait = min(wait, delay)
            elif end.has_outgoing:
                liveness.sent(link.send(end.outgoing()), time.monotonic())
                wait = 0.0 if end.has_outgoing else wait
            self._turn()
            now = time.monotonic()
            liveness.excuse(now - listened_at, now)
            status = m.Ping(self._queue.waiting, self._queue.dropped)
            if liveness.wants_ping(now, end.owed, status):
                link.send(status)
        self._report_last(link, liveness)

    def _turn(self) -> None:
        self._queue.tick()
        self.on_turn()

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
        end = SensorEnd(self._queue.next_stream, self._sensor_name, self._policy, self._versions[0])
        liveness.sent(link.send(end.hello), time.monotonic())
        liveness.expect(m.TYPICAL_WELCOME_BYTES if self._policy is None else 0)
        return end

    def _receive(self, end: SensorEnd, message: m.ServerMessage) -> dict[int, Receipt | str]:
        match message:
            case m.Refusal(reason, lasting):
                if lasting and end.policy is None:
                    self._versions.rotate(-1)
                    self._refused_hellos += 1
                    if self._refused_hellos % len(self._versions):
                        raise _TryAnotherVersion
                raise (RejectedError if lasting else LinkError)(f"the server says: {reason}")
            case m.Notice(trouble):
                self._set_trouble(f"the server says: {trouble}" if trouble else "")
                return {}
            case _:
                answers = end.receive(message)
                self._policy = end.policy or self._policy
                if not self.connected and end.policy:
                    logger.info("connected to %s", self._server.url)
                    self.connected, self.rejection, self._failed_handshakes = True, None, 0
                self.trouble, self._refused_hellos = "", 0
                return answers

    def _open_frames(self, end: SensorEnd) -> float:
        """Open as many frames as the session has room for. Returns how long the loop may then sleep."""
        if end.policy is None or not end.room:
            return _TICK
        now = time.monotonic()
        few = self._queue.waiting < _GATHER_FRAMES
        if few and end.owed and not end.has_outgoing and now < self._opened_at + _GATHER_SECONDS:
            return _GATHER_SECONDS
        entries = self._queue.take(end.room, end.hello.stream)
        for entry in entries:
            self._opened_at = now
            try:
                frame = fit(entry.frame, end.policy.spec, entry.names, entry.rate)
                size = size_of(entry.frame, end.policy.spec)
                end.open(entry.seq, frame, entry.captured_at, entry.name, size)
            except InputError as error:
                self._settle({entry.seq: str(error)})
            except EncodingError:
                raise
            except Exception as error:
                raise EncodingError(entry.seq, error) from error
        return 0.0 if entries and end.room else _TICK

    def _delay(self, end: SensorEnd) -> float:
        """How much longer what there is to send should wait for company."""
        now = time.monotonic()
        if end.may_wait and not (self._hurrying or self._queue.waiting):
            self._waiting_since = self._waiting_since or now
            if now < self._waiting_since + _UNCHANGED_SECONDS:
                return self._waiting_since + _UNCHANGED_SECONDS - now
        self._waiting_since = None
        return 0.0

    def _settle(self, answers: dict[int, Receipt | str]) -> None:
        if answers:
            self._backoff, self._patience = _FIRST_BACKOFF, PATIENCE
            self._queue.settle(answers)

    def _blame(self, error: EncodingError) -> None:
        self._suspects ^= {error.seq}
        if error.seq not in self._suspects:
            self._settle({error.seq: str(error)})

    def _report(self, error: Exception) -> None:
        if isinstance(error, HandshakeError):
            self._failed_handshakes += 1
            if self._failed_handshakes >= _HANDSHAKES_BEFORE_BLAME:
                error = explain_handshakes(self._server, self._keys) or error
        else:
            self._failed_handshakes = 0
        if not isinstance(error, EdgepacbError):
            logger.error("unexpected error; the frames are kept", exc_info=error)
        cause = f"the server broke the protocol: {error}" if isinstance(error, ProtocolError) else str(error)
        self._set_trouble(f"{self._server.url}: {cause}")
        self.rejection = RejectedError(self.trouble) if isinstance(error, RejectedError) else None

    def _set_trouble(self, trouble: str) -> None:
        trouble = printable(trouble)
        if trouble and trouble != self.trouble:
            logger.warning("%s", trouble)
        self.trouble = trouble

    def _back_off(self, session_seconds: float) -> None:
        """The jitter keeps a fleet from returning all at once."""
        if session_seconds > _STEADY_SECONDS:
            self._backoff = _FIRST_BACKOFF
        until = time.monotonic() + self._backoff * random.uniform(0.5, 1.0)
        self._backoff = min(1.5 * self._backoff, _LAST_BACKOFF)
        while (left := until - time.monotonic()) > 0 and not self._stopping.wait(min(left, _TICK)):
            self._turn()
