"""The thread that carries the backlog to the server, session after session, and hands back outcomes in order."""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import TypeAlias

import zmq

from edgepacb.errors import EdgepacbError, InputError, ProtocolError, RejectedError
from edgepacb.frames.fitting import fit
from edgepacb.net.endpoints import Endpoint
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.liveness import PATIENCE, Liveness, SilenceError
from edgepacb.protocol.sensor import Receipt, SensorEnd
from edgepacb.sensor.connection import Connection, Credentials, HandshakeError, LinkError, explain_handshakes
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.spool import Entry, charge
from edgepacb.text import printable

logger = logging.getLogger(__name__)

Outcome: TypeAlias = Receipt | str  # or why there is none

_FIRST_BACKOFF, _LAST_BACKOFF = 0.1, 30.0
_STEADY_SECONDS = 10.0  # a session that lasts this long starts the backoff afresh
_MOST_PATIENCE = 240.0
_HELD_BYTES = 16 << 20  # of originals in flight, which may be far larger than the frames that the window is sized for
_TICK = 0.5
_HANDSHAKES_BEFORE_BLAME = 3
# While answers are owed, new frames wait this long for company: a message costs more than a digit does.
_GATHER_SECONDS, _GATHER_FRAMES = 0.005, 64


class Sender(threading.Thread):
    def __init__(
        self,
        backlog: FrameQueue,
        deliver: Callable[[list[tuple[Entry, Outcome]]], None],
        server: Endpoint,
        keys: Credentials | None,
        name: str,
    ) -> None:
        super().__init__(name="edgepacb-courier", daemon=True)
        self.trouble = ""  # why frames are not moving, in words
        self.rejection: EdgepacbError | None = None  # set while trying again is unlikely to help
        self.connected = False
        self.on_turn: Callable[[], None] = lambda: None  # called each time the loop goes round, connected or not
        self._backlog, self._deliver = backlog, deliver
        self._server, self._keys, self._sensor_name = server, keys, name
        self._stopping = threading.Event()
        self._policy: Policy | None = None
        self._taken: deque[Entry] = deque()  # out of the backlog and not yet delivered, oldest first
        self._held = 0  # their charge
        self._unopened: deque[Entry] = deque()  # those of them that this session has yet to open
        self._outcomes: dict[int, Outcome] = {}  # of those that wait for an older one
        self._opened_at = 0.0
        self._backoff, self._patience = _FIRST_BACKOFF, PATIENCE
        self._failed_handshakes = 0

    def stop(self) -> None:
        self._stopping.set()
        self._backlog.ring()

    def run(self) -> None:
        with zmq.Context() as context:
            while not self._stopping.is_set():
                began = time.monotonic()
                try:
                    with closing(Connection(context, self._server, self._keys)) as link:
                        self._converse(link)
                except Exception as error:  # whatever it was, the frames are still there, and deserve another try
                    if isinstance(error, SilenceError) and self.connected and self._taken:
                        self._patience = min(2 * self._patience, _MOST_PATIENCE)  # the model may be that slow
                    self.connected = False
                    if not self._stopping.is_set():
                        self._report(error)
                        self._back_off(time.monotonic() - began)

    def _converse(self, link: Connection) -> None:
        self._unopened = deque(entry for entry in self._taken if entry.seq not in self._outcomes)
        liveness = Liveness(time.monotonic(), self._patience)
        end = self._greet(link, liveness)
        wait = _TICK
        while not self._stopping.is_set():
            for message in link.receive(wait, self._backlog.doorbell):
                liveness.heard(time.monotonic())
                self._receive(end, message)
            listened_at = time.monotonic()
            self._backlog.hush()
            self._deliver_ready()
            wait = self._open_frames(end)
            if end.policy and not end.open_frames and (end.renewing or self._next_stream() != end.hello.stream):
                end = self._greet(link, liveness)
            if end.has_outgoing:
                liveness.sent(link.send(end.outgoing()), time.monotonic())
            if end.has_outgoing or (self._taken and self._taken[0].seq in self._outcomes):
                wait = 0.0
            self.on_turn()
            now = time.monotonic()
            liveness.excuse(now - listened_at, now)
            status = m.Ping(self._backlog.spool.waiting + len(self._unopened), self._backlog.dropped)
            if liveness.wants_ping(now, end.owed, status):
                link.send(status)

    def _greet(self, link: Connection, liveness: Liveness) -> SensorEnd:
        end = SensorEnd(self._next_stream(), self._sensor_name, self._policy)
        liveness.sent(link.send(end.hello), time.monotonic())
        liveness.expect(m.TYPICAL_WELCOME_BYTES if self._policy is None else 0)
        return end

    def _next_stream(self) -> bytes:
        """Frames that an earlier run spooled keep that run's stream id, and a session carries one stream."""
        return self._unopened[0].stream if self._unopened else self._backlog.spool.stream

    def _receive(self, end: SensorEnd, message: m.ServerMessage) -> None:
        match message:
            case m.Refusal(reason, lasting):
                raise (RejectedError if lasting else LinkError)(f"the server says: {reason}")
            case m.Notice(trouble):
                self._set_trouble(f"the server says: {trouble}" if trouble else "")
            case _:
                self._outcomes |= end.receive(message)
                self._policy = end.policy or self._policy
                if not self.connected and end.policy:
                    logger.info("connected to %s", self._server.url)
                    self.connected, self.rejection, self._failed_handshakes = True, None, 0
                self.trouble = ""

    def _open_frames(self, end: SensorEnd) -> float:
        """Open as many frames as the session has room for. Returns how long the loop may then sleep."""
        if end.policy is None or not end.room:
            return _TICK
        now = time.monotonic()
        few = self._backlog.spool.waiting + len(self._unopened) < _GATHER_FRAMES
        if few and end.owed and not end.has_outgoing and now < self._opened_at + _GATHER_SECONDS:
            return _GATHER_SECONDS
        fresh = self._backlog.take(end.room - len(self._unopened), _HELD_BYTES - self._held)
        self._held += sum(charge(entry.frame) for entry in fresh)
        self._taken += fresh
        self._unopened += fresh
        while end.room and self._unopened and self._unopened[0].stream == end.hello.stream:
            entry = self._unopened.popleft()
            self._opened_at = now
            try:
                end.open(entry.seq, fit(entry.frame, end.policy.spec, entry.names), entry.captured_at, entry.name)
            except InputError as error:
                self._outcomes[entry.seq] = str(error)
        return 0.0 if fresh and end.room else _TICK

    def _deliver_ready(self) -> None:
        ready = []
        while self._taken and self._taken[0].seq in self._outcomes:
            entry = self._taken.popleft()
            self._held -= charge(entry.frame)
            ready.append((entry, self._outcomes.pop(entry.seq)))
        if ready:
            self._backoff, self._patience = _FIRST_BACKOFF, PATIENCE
            self._deliver(ready)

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
            self.on_turn()
