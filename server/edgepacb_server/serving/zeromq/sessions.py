"""The live sessions: who may open one, which feed it gets, what each message does to it, and when it ends."""

import logging
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import ProtocolError, RejectedError, StorageError
from edgepacb.net import billing
from edgepacb.net.floods import borrowed
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.liveness import KEEPALIVE, SLOWEST_LINK
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.serving.events.clips import ClipFetcher
from edgepacb_server.serving.feeds import Claim, Feed
from edgepacb_server.serving.pipeline import Pipeline
from edgepacb_server.serving.zeromq.listener import Disconnected, Listener, Peer, Received
from edgepacb_server.serving.zeromq.memory import camera_bytes
from edgepacb_server.serving.zeromq.session import Session

logger = logging.getLogger(__name__)

MAX_SESSIONS = 1024
SESSIONS_PER_KEY = 64
PROBE_SECONDS = 4.0  # that a session has to show that it lives, once another stream asks for its feed
REFUSALS = ("oversized", "malformed", "out_of_order", "revoked", "slow", "crowded", "other_policy", "unknown_model")
_KEY_LIMIT = f"a key may have {SESSIONS_PER_KEY} feeds; give each sensor its own"
_REVOKED = m.Refusal("this sensor's key is no longer allowed; copy its .pub file to the --allow folder", lasting=True)


class _Greeting(NamedTuple):
    """A hello that has yet to be given its feed."""

    peer: Peer
    hello: m.Hello
    claim: Claim
    at: float


class Sessions:
    """The ZeroMQ transport: all live sessions, which feed the pipeline."""

    def __init__(
        self, listener: Listener, pipeline: Pipeline, window: int | None, video_memory: int, clips: Path
    ) -> None:
        self.listener, self.clips = listener, ClipFetcher(clips, self._session_of)
        self.by_route: dict[bytes, Session] = {}
        self.refusals = Counter(dict.fromkeys(REFUSALS, 0))
        self.draining = False
        self._pipeline, self._window, self._video_memory = pipeline, window, video_memory
        self._by_feed: dict[Feed, Session] = {}
        self._backlogs: dict[Feed, Session] = {}
        self._billed: dict[int, int] = {}  # by connection, which may have one session after another
        self._greetings: dict[bytes, _Greeting] = {}  # by route
        self._warnings = ThrottledLog(logger)

    @property
    def busy(self) -> bool:
        return any(session.end.open_frames for session in self.by_route.values())

    def drain(self) -> None:
        self.draining = True
        for session in list(self.by_route.values()):
            self._send(session, m.Drain())

    def handle(self, event: Received | Disconnected, now: float) -> None:
        if isinstance(event, Received):
            self._receive(event, now)
        else:
            self._greetings = {r: g for r, g in self._greetings.items() if g.peer.connection != event.connection}
            for gone in [each for each in self.by_route.values() if each.peer.connection == event.connection]:
                gone.feed.charge(billing.CLOSING_BYTES, time.time())
                self._close(gone)
            self._billed.pop(event.connection, None)
        if self._greetings:  # the newest is first, so one that waits does not hold the others up
            self._seat(next(reversed(self._greetings.values())), now)

    def poll(self, now: float) -> None:
        """End the sessions of revoked keys and of sensors that vanished, and bring the others' terms up to date."""
        if self.listener.keys:
            self.listener.keys.allowed.refresh()
        self.refusals["oversized"] += self.listener.count_floods()
        oldest = now - 3 * KEEPALIVE - self.listener.max_message / SLOWEST_LINK
        for session in list(self.by_route.values()):
            if not self._allowed(session.peer.key):
                self._refuse(session.peer.route, "revoked", _REVOKED)
            elif session.heard_at < oldest:
                self._send(session, m.Refusal("the session was silent for too long", lasting=False))
            else:
                self._bill(session)
                session.review()
        for greeting in list(self._greetings.values()):
            self._seat(greeting, now)
        self.clips.poll(now)

    def _receive(self, received: Received, now: float) -> None:
        peer, data = received
        session = self.by_route.get(peer.route)
        if session and session.peer != peer:
            self._close(session)  # someone else has taken over the route
            session = None
        if not self._allowed(peer.key):
            self._refuse(peer.route, "revoked", _REVOKED)
            return
        reason = "oversized"
        try:
            if len(data or b"") > self.listener.max_message:
                raise ProtocolError(f"a message over the limit of {self.listener.max_message:,} bytes")
            reason = "malformed"
            if data is None:
                raise ProtocolError("a message in several parts")
            message = wire.decode_sensor_message(data)
            reason = "out_of_order"
            if isinstance(message, m.Hello):
                self._greet(peer, session, message, now)
            elif session:
                self._dispatch(session, message, len(data), now)
            elif not (peer.route in self._greetings and isinstance(message, m.Ping | m.Fetched | m.ClipPart)):
                raise ProtocolError("a message outside any session")
        except ProtocolError as error:
            self._refuse(
                peer.route, reason, m.Refusal(f"refused: {error}", isinstance(error, wire.UnknownVersionError))
            )

    def _dispatch(
        self, session: Session, message: m.Pieces | m.Adopted | m.Fetched | m.ClipPart | m.Ping, size: int, now: float
    ) -> None:
        counters = session.feed.counters
        session.heard_at, counters.last_heard = now, time.time()
        counters.message_bytes += size
        self._bill(session, size)
        if isinstance(message, m.Fetched):
            if fetched := session.errands.receive(message):
                self._pipeline.add(fetched)
        elif isinstance(message, m.ClipPart):
            self.clips.receive(session, message, now)
        elif session.withdrawn:
            return
        elif isinstance(message, m.Pieces):
            for incoming in session.receive(message):
                self._pipeline.add(incoming)
        elif isinstance(message, m.Adopted):
            session.adopted()
        else:
            self._send(session, self._take_ping(session, message))

    def _take_ping(self, session: Session, ping: m.Ping) -> m.Notice:
        feed, trouble = session.feed, self._pipeline.trouble(session.model.name)
        if not session.backlog:
            feed.counters.backlog, feed.counters.dropped, feed.saving = ping.backlog, ping.dropped, ping.saving
            feed.up_since = None if ping.camera_down else feed.up_since or time.time()
        with suppress(StorageError):  # the sensor keeps them, and reports them again
            if ping.gaps:
                self._pipeline.note_gaps(feed, ping.gaps)
            return m.Notice(trouble, ping.gaps)
        return m.Notice(trouble)

    def _bill(self, session: Session, received: int = 0) -> None:
        """By the kernel's count. Where there is none, a message and its reply are estimated."""
        connection, total = session.peer.connection, None
        with suppress(OSError), borrowed(connection) as link:
            total = billing.billed(link)
        before = self._billed.get(connection, 0)
        if total is None:
            total = before + (billing.estimate(received) + billing.estimate(0) if received else 0)
        self._billed[connection] = max(total, before)
        session.feed.charge(max(total - before, 0), time.time())

    def _greet(self, peer: Peer, session: Session | None, hello: m.Hello, now: float) -> None:
        if session:
            if session.end.open_frames and not session.withdrawn:
                raise ProtocolError("a hello while frames are open")
            self._close(session)
        name = self.listener.keys.allowed.names[peer.key] if self.listener.keys else hello.name
        self._greetings.pop(peer.route, None)
        self._greetings[peer.route] = _Greeting(peer, hello, Claim(peer.key or name, name, hello.feed or name), now)

    def _seat(self, greeting: _Greeting, now: float) -> None:
        peer, hello, claim, _ = greeting
        try:
            model = self._pipeline.model_named(hello.model)
        except RejectedError as error:
            self._refuse(peer.route, "unknown_model", m.Refusal(str(error), lasting=True))
            return
        if self.draining:
            self._turn_away(peer.route, m.Refusal("it is shutting down", lasting=False))
        elif hello.beside and not self._beside(greeting):
            self._turn_away(peer.route, m.Refusal("a backlog needs its feed's live session", lasting=False))
        elif feed := self._beside(greeting) if hello.beside else self._find_feed(greeting, now):
            session = Session(peer, hello, feed, model, self._window, self._send)
            if crowded := self._crowding(session):
                self._refuse(peer.route, "crowded", m.Refusal(crowded, lasting=False))
                return
            del self._greetings[peer.route]
            if session.backlog:
                if earlier := self._backlogs.get(feed):
                    self._send(earlier, m.Refusal("its backlog has connected again", lasting=False))
                self._backlogs[feed] = session
            else:
                self._pipeline.feeds.take(feed, claim, model.name, hello.stream)
                self._by_feed[feed], feed.counters.sessions, feed.up_since = session, 1, time.time()
                feed.saving, (feed.bill.budget, feed.bill.budget_seconds) = (
                    m.Saving.NOTHING,
                    hello.budget or (None, None),
                )
            self.by_route[peer.route], session.heard_at, feed.counters.last_heard = session, now, time.time()
            self._send(session, session.end.welcome)

    def _beside(self, greeting: _Greeting) -> Feed | None:
        """The feed whose live session a backlog names."""
        feeds = self._pipeline.feeds.candidates(greeting.claim)
        return next((feed for feed in feeds if feed.stream == greeting.hello.beside), None)

    def _find_feed(self, greeting: _Greeting, now: float) -> Feed | None:
        """A sensor that comes back replaces its old session, which a dead link may have left half open.

        That looks like a second camera of the same name, so the holder is probed. None while it may still answer.
        """
        feeds = list(self._pipeline.feeds.candidates(greeting.claim))
        feeds = [feed for feed in feeds if feed.stream == greeting.hello.stream] or feeds
        waiting = False
        for feed in feeds:
            if (holder := self._by_feed.get(feed)) is None:
                return None if waiting else feed
            silent = holder.heard_at <= greeting.at
            dead = silent and (now > greeting.at + PROBE_SECONDS or now > holder.heard_at + 1.5 * KEEPALIVE)
            if holder.stream == greeting.hello.stream or dead:
                self._send(holder, m.Refusal("its feed has connected again", lasting=False))
                return feed
            if silent and holder.probed_at <= holder.heard_at:
                holder.probed_at = now + 1e-9
                self._send(holder, m.Probe())
            waiting |= silent
        return None

    def _crowding(self, new: Session) -> str:
        """Why there is no room for the session, or empty.

        A backlog gives way to a live feed. Failing that, a key at its limit gives up its most silent session.
        """
        while True:
            reason, rivals = self._limit_met(new)
            may_go = [each for each in rivals if not new.backlog and (each.backlog or reason == _KEY_LIMIT)]
            if not may_go:
                return reason
            gone = min(may_go, key=lambda each: (not each.backlog, each.heard_at))
            self._refuse(gone.peer.route, "crowded", m.Refusal(reason, lasting=False))

    def _limit_met(self, new: Session) -> tuple[str, list[Session]]:
        """With the sessions that count towards it."""
        live = list(self.by_route.values())
        if len(live) >= MAX_SESSIONS:
            return f"it has its limit of {MAX_SESSIONS} feeds; add a replica", live
        if new.terms.policy.video:
            cameras = [each for each in live if each.terms.policy.video]
            if sum(camera_bytes(each.terms.policy, each.window) for each in (*cameras, new)) > self._video_memory:
                return f"its {len(cameras)} cameras fill its --video-memory; raise that, or add a replica", cameras
        own = [each for each in live if new.peer.key and each.peer.key == new.peer.key]
        return (_KEY_LIMIT, own) if len(own) >= SESSIONS_PER_KEY else ("", [])

    def _session_of(self, name: str) -> Session | None:
        feed = self._pipeline.feeds.by_name.get(name)
        return self._by_feed.get(feed) if feed else None

    def _allowed(self, key: str) -> bool:
        return self.listener.keys is None or key in self.listener.keys.allowed.names

    def _send(self, session: Session, message: m.ServerMessage) -> None:
        if self.by_route.get(session.peer.route) is not session:
            return
        if isinstance(message, m.Refusal):
            self._turn_away(session.peer.route, message)
        elif not self.listener.send(session.peer.route, message):
            refusal = m.Refusal("this sensor has left, or does not read its answers", lasting=False)
            self._refuse(session.peer.route, "slow", refusal)

    def _refuse(self, route: bytes, reason: str, refusal: m.Refusal) -> None:
        """Turn a peer away for a fault, which is counted and logged."""
        self.refusals[reason] += 1
        if session := self.by_route.get(route):
            session.feed.counters.refused += 1
        self._warnings.warn(f"to {session.feed.name if session else 'a peer'}: {refusal.reason}")
        self._turn_away(route, refusal)

    def _turn_away(self, route: bytes, refusal: m.Refusal) -> None:
        self._greetings.pop(route, None)
        if session := self.by_route.get(route):
            self._close(session)
        self.listener.send(route, refusal)

    def _close(self, session: Session) -> None:
        session.closed = True
        feed = session.feed
        del self.by_route[session.peer.route], (self._backlogs if session.backlog else self._by_feed)[feed]
        if not session.backlog:  # its last report of a backlog is older than its frames
            feed.counters.sessions, feed.counters.backlog, feed.up_since = 0, 0, None
