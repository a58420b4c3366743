"""The sender that talks to the server over ZeroMQ, session after session."""

import logging
import time
from collections import deque
from contextlib import closing
from functools import partial

import zmq

from edgepacb.errors import InputError, RejectedError
from edgepacb.net import billing
from edgepacb.net.endpoints import Endpoint
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.liveness import PATIENCE, Liveness
from edgepacb.protocol.sensor import EncodingError, Receipt, SensorEnd
from edgepacb.protocol.ticks import LOOK_BYTES, Ticks
from edgepacb.sensor.connection import Connection, Credentials, HandshakeError, LinkError, explain_handshakes, resolve
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.opener import Opener
from edgepacb.sensor.policy_cache import PolicyCache
from edgepacb.sensor.preparing import fitted
from edgepacb.sensor.queue import GATHERING_SECONDS
from edgepacb.sensor.sender import TICK, Sender

logger = logging.getLogger(__name__)

_LAST_REPORT_SECONDS = 0.25
_HANDSHAKES_BEFORE_BLAME = 3
# While answers are owed, new frames wait this long for company: a message costs more than a digit does.
_GATHER_SECONDS, _GATHER_FRAMES = 0.005, 64
_FEW_FRAMES = 8  # that are not reported as a backlog
_GAP_SECONDS = 60.0  # between reports of a gap that grows


class ZmqSender(Sender):
    """A sender whose frames are refined, audited and answered in sessions with the server."""

    def __init__(self, lane: Lane, server: Endpoint, keys: Credentials | None, name: str, cache: PolicyCache) -> None:
        super().__init__(lane, server.url)
        self.ticks = [Ticks()]  # its own, and then those of the feed's backlog
        self._server, self._keys, self._sensor_name, self._cache = server, keys, name, cache
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._opener = Opener(lane, self.ticks[0])
        self._welcomed = False  # until then the cached policy may be stale, and a whole one may be on its way
        self._opened_at = 0.0
        self._again = False  # the server has dropped the open frames
        self._fetches: deque[m.Fetch | m.AskClip] = deque()
        self._waiting_since: float | None = None  # of the oldest unsent frame
        self._hurrying = 0  # callers that are blocked until answers come
        self._gaps_reported = 0, 0.0  # how many had begun at the last report, and when that was
        self._failed_handshakes = 0
        self._unreached = 0  # connections that no one took; each moves on to the host's next address

    @property
    def policy(self) -> Policy | None:
        return self._cache.policy

    def hurry(self, callers: int) -> None:
        self._hurrying += callers
        if callers > 0 and (self._waiting_since or (self._lane.stretch.wanted and self._lane.waiting)):
            self._doorbell.ring()

    def run(self) -> None:
        with self._context:
            super().run()

    def _connect(self) -> None:
        addresses = resolve(self._server)
        address = addresses[self._unreached % len(addresses)]
        with closing(Connection(self._context, address, self._keys, self.purse.spend)) as link:
            try:
                self._converse(link, Liveness(time.monotonic(), PATIENCE))
            finally:
                self._unreached += not link.reached

    def _converse(self, link: Connection, liveness: Liveness) -> None:
        self._lane.rewind()
        self._fetches.clear()
        end, wait = self._greet(link, liveness), TICK
        while not self._is_done():
            answers: dict[int, Receipt | str] = {}
            try:
                for message in link.receive(wait, self._doorbell.socket):
                    liveness.heard(time.monotonic())
                    answers |= self._receive(end, liveness, message)
            finally:  # the last answers may come together with the end of the connection
                listened_at = time.monotonic()
                self._settle(answers)
            self._doorbell.clear()
            if self._again:
                self._lane.rewind()
                end = self._greet(link, liveness)
            while self._fetches:
                asked = self._fetches.popleft()
                self._send(link, liveness, self._fetch(asked) if isinstance(asked, m.Fetch) else self._clip_part(asked))
            wait = self._open_frames(end)
            if end.policy and not end.open_frames and (end.draining or self._next_stream(end) != end.hello.stream):
                end = self._greet(link, liveness)
            if delay := self._delay(end, stuck=bool(wait and self._lane.waiting)):
                wait = min(wait, delay)
            elif end.has_outgoing:
                end.code_ahead(self.workers)
                self._opener.sending()
                self._send(link, liveness, end.outgoing())
                wait = 0.0 if end.has_outgoing else wait
            self._turn()
            now = time.monotonic()
            liveness.excuse(now - listened_at if link.shaken else PATIENCE, now)  # a handshake has its own limits
            self._ping(link, liveness, end, now)
        self._report_last(link, liveness)

    def _is_done(self) -> bool:
        return self._stopping.is_set()

    def _next_stream(self, end: SensorEnd) -> bytes:
        return self._lane.next_stream

    def _send(self, link: Connection, liveness: Liveness, message: m.SensorMessage) -> None:
        liveness.sent(link.send(message, self._afford), time.monotonic())

    def _status(self, backlog: int) -> m.Ping:
        return m.Ping(backlog, self._queue.dropped, self._opener.saving, self._queue.camera_down)

    def _ping(self, link: Connection, liveness: Liveness, end: SensorEnd, now: float) -> None:
        waiting, gaps = self._lane.waiting + self._queue.backlog.untaken, self._queue.gaps
        begun, at = self._gaps_reported
        if end.policy and gaps.unreported and (gaps.begun > begun or now > at + _GAP_SECONDS):
            liveness.ping_soon()
        status = self._status(waiting if waiting > _FEW_FRAMES else 0)
        if not (end.owed or self.purse.in_credit()):
            liveness.excuse(TICK, now)
        elif liveness.wants_ping(now, end.owed, status):
            self._gaps_reported = gaps.begun, now
            self._send(link, liveness, self._with_gaps(status) if end.policy else status)

    def _with_gaps(self, status: m.Ping) -> m.Ping:
        with self._queue.changed:
            return status._replace(gaps=tuple(self._queue.gaps.unreported[: m.MAX_GAPS]))

    def _report_last(self, link: Connection, liveness: Liveness) -> None:
        """Leave the server a true count of what stays in the spool, and give it a moment to say that it has it."""
        status = self._with_gaps(self._status(self._queue.unsettled if self._queue.spool.durable else 0))
        if self.connected and status != liveness.reported:
            self._send(link, liveness, status)
            until = time.monotonic() + _LAST_REPORT_SECONDS
            while (left := until - time.monotonic()) > 0:
                for message in link.receive(left):
                    if isinstance(message, m.Notice):
                        self._take_notice(message)
                        return

    def _hello(self) -> m.Hello:
        budget = self.purse.limit and (self.purse.limit.size, round(self.purse.limit.seconds))
        return m.Hello(self._lane.next_stream, self._sensor_name, b"", self.feed, self.model, self.wants, b"", budget)

    def _greet(self, link: Connection, liveness: Liveness) -> SensorEnd:
        self._again, self._waiting_since = False, None
        end = SensorEnd(self._hello(), self._cache.policy)
        self._send(link, liveness, end.hello)
        liveness.expect(0 if self._welcomed else m.TYPICAL_WELCOME_BYTES)
        return end

    def _receive(self, end: SensorEnd, liveness: Liveness, message: m.ServerMessage) -> dict[int, Receipt | str]:
        match message:
            case m.Refusal(reason, lasting):
                raise (RejectedError if lasting else LinkError)(f"the server says: {reason}")
            case m.Notice():
                self._take_notice(message)
            case m.Fetch() | m.AskClip():
                self._fetches.append(message)
            case m.Again():
                self._again = end.policy is not None  # else it crossed our hello
            case m.Probe():
                liveness.ping_soon()
            case _:
                answers = end.receive(message)
                if end.policy and isinstance(message, m.Welcome | m.Change):
                    self._welcome(end.policy)
                self.trouble = ""
                return answers
        return {}

    def _welcome(self, policy: Policy) -> None:
        self._cache.keep(policy)
        self._opener.restart()
        if not self.connected:
            logger.info("connected to %s", self._server.url)
        self._welcomed, self.connected, self.rejection = True, True, None
        self._failed_handshakes = 0

    def _take_notice(self, notice: m.Notice) -> None:
        self._set_trouble(f"the server says: {notice.trouble}" if notice.trouble else "")
        with self._queue.changed:
            self._queue.gaps.reported(notice.gaps)
        if len(notice.gaps) == m.MAX_GAPS:
            self._gaps_reported = -1, 0.0

    def _fetch(self, request: m.Fetch) -> m.Fetched:
        """Audits are the first thing that a budget gives up."""
        found = (each.fetch(request) for each in self.ticks if self.purse.can_spare(LOOK_BYTES))
        fetched = next((each for each in found if each.part and self.purse.can_spare(len(each.part.payload))), None)
        return fetched or m.Fetched(request.ticket, None)

    def _clip_part(self, ask: m.AskClip) -> m.ClipPart:
        """As long a part as live frames leave room for."""
        if self.originals is None:
            return m.ClipPart(ask.ticket, reason="its sensor keeps no originals; run the agent with --keep CLASS")
        length = next((each for each in (ask.length, ask.length // 8) if not each or self.purse.can_spare(each)), None)
        if length is None:
            return m.ClipPart(ask.ticket, reason="the budget has nothing to spare just now", later=True)
        return self.originals.part(ask._replace(length=length))

    def _may_open(self, end: SensorEnd) -> int:
        """How many frames to take from the lane now."""
        if self.purse.limit and end.policy and end.policy.video:
            return int(self._opener.may_open(end, self.purse, thins=self.thins))
        return end.room if self.purse.in_credit() else 0

    def _open_frames(self, end: SensorEnd) -> float:
        """Open as many frames as the session has room for. Returns how long the loop may then sleep."""
        if end.policy is None or not end.room:
            return TICK
        now = time.monotonic()
        few = self._lane.waiting < _GATHER_FRAMES and not end.policy.video
        if few and end.owed and not end.has_outgoing and now < self._opened_at + _GATHER_SECONDS:
            return _GATHER_SECONDS
        if not (count := self._may_open(end)):
            self._opener.note_wait(self._lane.waiting)
            return TICK / 5
        since = max(self._lane.stretch.since, now - GATHERING_SECONDS) if self._lane.waiting else now
        entries, spec = self._lane.take(count, end.hello.stream), end.policy.spec
        if entries and end.policy.video:  # their wait for company began in the queue
            self._waiting_since = self._waiting_since or since
        fits = [partial(fitted, entry, spec) for entry in entries]
        shared = fits if end.policy.video else self.workers.start_all(fits, spec.size)
        for entry, fitting in zip(entries, shared, strict=True):
            self._opened_at = now
            try:
                self._opener.open(end, entry, *fitting(), self.purse)
            except InputError as error:
                self._settle({entry.seq: str(error)})
            except EncodingError:
                raise
            except Exception as error:
                raise EncodingError(entry.seq, error) from error
        return 0.0 if entries and end.room else TICK

    def _delay(self, end: SensorEnd, *, stuck: bool) -> float:
        """How much longer what there is to send should wait, for company or for the budget.

        The lane is `stuck` if it has frames that cannot be opened before some are answered.
        """
        if not end.has_outgoing:
            self._waiting_since = None
            return 0.0
        now = time.monotonic()
        since = self._waiting_since = self._waiting_since or now
        if not self.purse.in_credit():
            return TICK / 5
        if (left := since + end.patience - now) > 0 and not (self._hurrying or stuck or self._opener.urgent):
            if not end.owed:  # no caller's timeout should run meanwhile
                self._queue.settled_at = now
            return left
        self._waiting_since = None
        return 0.0

    def _report(self, error: Exception) -> None:
        if isinstance(error, HandshakeError):
            self._failed_handshakes += 1
            if self._failed_handshakes >= _HANDSHAKES_BEFORE_BLAME:
                self.purse.spend(billing.PROBE_BYTES)
                error = explain_handshakes(self._server, self._keys) or error
        else:
            self._failed_handshakes = 0
        super()._report(error)
