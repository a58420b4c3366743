"""The live sessions: who may open one, what each message does to it, and when it ends."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from edgepacb.errors import ProtocolError
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.liveness import KEEPALIVE, SLOWEST_LINK
from edgepacb.protocol.server import ServerEnd
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.serving.sessions.listener import Disconnected, Listener, Received
from edgepacb_server.serving.sessions.memory import VIDEO_MEMORY, camera_bytes, default_window
from edgepacb_server.serving.sessions.session import SensorCounters, Session, Terms

logger = logging.getLogger(__name__)

MAX_SESSIONS = 1024
SESSIONS_PER_KEY = 16
MAX_SENSORS = 4096
REFUSALS = ("oversized", "malformed", "out_of_order", "revoked", "slow", "crowded", "other_policy")
_REVOKED = m.Refusal("this sensor's key is no longer allowed; copy its .pub file to the --allow folder", lasting=True)


class SessionTable:
    """All live sessions, and the counters of every sensor."""

    def __init__(self, listener: Listener, terms_for: Callable[[str], Terms], window: int | None) -> None:
        self.sessions: dict[bytes, Session] = {}  # by route
        self.busy: dict[bytes, Session] = {}  # those with work, in the order of their turn
        self.sensors: dict[str, SensorCounters] = {}
        self.refusals = Counter(dict.fromkeys(REFUSALS, 0))
        self.trouble = ""  # why frames are waiting; pings are answered with it
        self.draining = False
        self.video_memory = VIDEO_MEMORY
        self._listener, self._terms_for, self._window = listener, terms_for, window
        self._warnings = ThrottledLog(logger)
        for key, name in list(listener.keys.allowed.names.items() if listener.keys else ())[:MAX_SENSORS]:
            self.counters(key, name)  # so that a sensor that never comes back is seen to be missing

    def renew_all(self) -> None:
        """Have each session finish its open frames and greet again, which gets it the bundle that is served then."""
        for session in list(self.sessions.values()):
            self.renew(session)

    def renew(self, session: Session) -> None:
        if not session.end.renewing:
            self.send(session, session.end.renew())

    def drain(self) -> None:
        self.draining = True
        self.renew_all()

    def handle(self, event: Received | Disconnected) -> None:
        if isinstance(event, Disconnected):
            for gone in [each for each in self.sessions.values() if each.connection == event.connection]:
                self.close(gone)
            return
        session = self.sessions.get(event.route)
        if session and (session.key, session.connection) != (event.key, event.connection):
            self.close(session)  # someone else has taken over the route
            session = None
        if not self._allowed(event.key):
            self._refuse(event.route, "revoked", _REVOKED)
            return
        reason = "oversized"
        try:
            if len(event.data or b"") > self._listener.max_message:
                raise ProtocolError(f"a message over the limit of {self._listener.max_message:,} bytes")
            reason = "malformed"
            if event.data is None:
                raise ProtocolError("a message in several parts")
            message = wire.decode_sensor_message(event.data)
            reason = "out_of_order"
            self._dispatch(event, session, message)
        except ProtocolError as error:
            lasting = isinstance(error, wire.UnknownVersionError)
            self._refuse(event.route, reason, m.Refusal(f"refused: {error}", lasting))

    def send(self, session: Session, message: m.ServerMessage) -> None:
        if not session.closed and not self._listener.send(session.route, message):
            self._refuse(session.route, "slow", m.Refusal("this sensor has left, or does not read its answers", False))

    def close(self, session: Session, refusal: m.Refusal | None = None) -> None:
        if session.closed:
            return
        session.closed = True
        session.counters.sessions -= 1
        if not session.counters.sessions:
            session.counters.backlog = 0  # unknown from now on: the last report is older than the last frames
        del self.sessions[session.route]
        self.busy.pop(session.route, None)
        if refusal:
            self._listener.send(session.route, refusal)

    def close_expired(self) -> None:
        """End the sessions of revoked keys, and of sensors that vanished without closing their connection."""
        if self._listener.keys:
            self._listener.keys.allowed.refresh()
        oldest = time.monotonic() - 3 * KEEPALIVE - self._listener.max_message / SLOWEST_LINK
        for session in list(self.sessions.values()):
            if not self._allowed(session.key):
                self._refuse(session.route, "revoked", _REVOKED)
            elif session.heard_at < oldest:
                self.close(session, m.Refusal("the session was silent for too long", lasting=False))

    def _allowed(self, key: str) -> bool:
        return self._listener.keys is None or key in self._listener.keys.allowed.names

    def _dispatch(self, received: Received, session: Session | None, message: m.SensorMessage) -> None:
        if isinstance(message, m.Hello):
            if session and session.end.open_frames:
                raise ProtocolError("a hello while frames are open")
            session = self._open(received, message)
            if session is None:
                return
        elif session is None:
            raise ProtocolError("a message outside any session")
        elif isinstance(message, m.Pieces):
            session.end.receive(message)
        elif isinstance(message, m.Audit):
            session.receive_audit(message)
        else:
            session.counters.backlog, session.counters.dropped = message
            self.send(session, m.Notice(self.trouble))
        session.heard_at, session.counters.last_heard = time.monotonic(), time.time()
        session.counters.message_bytes += len(received.data or b"")
        if session.has_work and not session.closed:
            self.busy.setdefault(session.route, session)

    def _open(self, received: Received, hello: m.Hello) -> Session | None:
        sensor = received.key or hello.name
        self._make_room(received, sensor, hello.stream)
        if self.draining:
            self._listener.send(received.route, m.Refusal("it is shutting down", lasting=False))
            return None
        if len(self.sessions) >= MAX_SESSIONS:
            refusal = m.Refusal(f"it has its limit of {MAX_SESSIONS} sensors; add a replica", lasting=False)
            self._refuse(received.route, "crowded", refusal)
            return None
        terms = self._terms_for(sensor)
        bundle = terms.bundle
        if hello.version < bundle.protocol:
            raise wire.UnknownVersionError(
                f"this server's bundle needs protocol {bundle.protocol}; upgrade edgepacb on this sensor"
            )
        window = self._window or default_window(bundle.policy)
        if bundle.policy.video and (len(self.sessions) + 1) * camera_bytes(bundle.policy, window) > self.video_memory:
            reason = f"its {len(self.sessions)} cameras fill its --video-memory; raise that, or add a replica"
            self._refuse(received.route, "crowded", m.Refusal(reason, lasting=False))
            return None
        end = ServerEnd(hello, terms.offered, window, bundle.predictor.classes)
        name = self._listener.keys.allowed.names[received.key] if self._listener.keys else hello.name
        session = self.sessions[received.route] = Session(received, hello, self.counters(sensor, name), terms, end)
        session.counters.sessions += 1
        self.send(session, end.welcome)
        return session

    def _make_room(self, received: Received, sensor: str, stream: bytes) -> None:
        """A sensor that comes back replaces its old session, which a dead link may have left half open."""
        if same_route := self.sessions.get(received.route):
            self.close(same_route)
        own = [each for each in self.sessions.values() if each.counters.sensor == sensor]
        for session in own:
            if session.stream == stream:
                self.close(session, m.Refusal("the same stream has connected again", lasting=False))
        if received.key and sum(not session.closed for session in own) >= SESSIONS_PER_KEY:
            refusal = m.Refusal(f"a key may have {SESSIONS_PER_KEY} sessions; give each sensor its own", lasting=False)
            self._refuse(min(own, key=lambda each: each.heard_at).route, "crowded", refusal)

    def counters(self, sensor: str, name: str) -> SensorCounters:
        if sensor not in self.sensors and len(self.sensors) >= MAX_SENSORS:
            gone = min((each for each in self.sensors.values() if not each.sessions), key=lambda t: t.last_heard)
            del self.sensors[gone.sensor]
        counters = self.sensors.setdefault(sensor, SensorCounters(sensor, name))
        counters.name, counters.backlog = name, 0
        return counters

    def _refuse(self, route: bytes, reason: str, refusal: m.Refusal) -> None:
        self.refusals[reason] += 1
        session = self.sessions.get(route)
        self._warnings.warn(f"to {session.counters.name if session else 'a peer'}: {refusal.reason}")
        if session:
            session.counters.refused += 1
            self.close(session)
        self._listener.send(route, refusal)
