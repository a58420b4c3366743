"""The server's lasting link to a broker, on a thread of its own so that no broker can hold the loop up."""

import hashlib
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import NamedTuple

from edgepacb.errors import EdgepacbError, RejectedError
from edgepacb.net.backoff import Backoff
from edgepacb.net.broker import Broker
from edgepacb.net.mqtt import (
    TRIAL_SECONDS,
    BrokerConnection,
    ClashError,
    Delivery,
    KeptSession,
    VersionError,
    with_another_id,
)
from edgepacb.net.topics import Topics
from edgepacb.system.doorbell import Doorbell
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable

logger = logging.getLogger(__name__)

MAX_UNSENT = 10_000  # messages that wait for the broker; later ones are not published
MAX_UNREAD, MAX_UNREAD_BYTES = 65_536, 64 << 20  # that wait for the loop; beyond that, TCP holds the broker back
_UNCONFIRMED = 256
_TICK = 0.1
_FLUSH_SECONDS = 2.0
_CLASH_SECONDS = 60.0  # for which a session is left to the other server that holds it


class Publication(NamedTuple):
    """A message for the broker."""

    topic: str
    payload: bytes


class Subscription(NamedTuple):
    """What a link listens to."""

    filters: Mapping[str, int]  # with the QoS of each
    session: str  # under which the broker keeps messages while the server is away
    greeting: Publication | None  # sent each time that the broker has agreed
    max_bytes: int  # of a message; one of twice that is not even read


def subscription(broker: Broker, max_bytes: int) -> Subscription:
    """The session's name is the same on any host, so a server that moves finds the messages that were kept for it."""
    session = broker.client_id or "edgepacb" + hashlib.sha256(broker.topic.encode()).hexdigest()[:14]
    if broker.has_wildcards:
        return Subscription({broker.topic: 1}, session, None, max_bytes)
    topics = Topics(broker.topic)
    return Subscription(dict.fromkeys(topics.inputs, 1), session, Publication(topics.ready, b"1"), max_bytes)


class BrokerLink:
    """A broker's client that reconnects for ever. What one thread publishes and acknowledges leaves in that order."""

    def __init__(self, broker: Broker, subscription: Subscription | None = None) -> None:
        self.broker = broker
        self.trouble = f"{broker.url}: not connected yet"
        self.rejected = False  # trying again is unlikely to help
        self.tried = threading.Event()  # set once the first connection is made, or has failed
        self.unpublished = 0
        self.draining = False  # once set, what the broker can deliver again is left with it
        self.arrivals = Doorbell()  # rung when `take` has something
        self._subscription = subscription
        self._version, self._clashes = 5, 0  # of MQTT, and in a row
        self._member = 0  # of a shared subscription, in which each server needs a session of its own
        self._inbox: deque[Delivery] = deque()
        self._bytes_in = self._bytes_taken = 0  # each has one writer
        self._outbox: deque[Publication | Delivery] = deque()  # a delivery here is to be acknowledged
        self._unconfirmed: dict[int, Publication] = {}
        self._doorbell, self._closing = Doorbell(), threading.Event()
        self._warnings = ThrottledLog(logger)
        self._thread = threading.Thread(target=self._run, name="edgepacb-broker", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._inbox)

    def take(self) -> Delivery | None:
        if not self._inbox:
            return None
        delivery = self._inbox.popleft()
        self._bytes_taken += len(delivery.payload)
        return delivery

    def publish(self, topic: str, payload: bytes) -> None:
        if len(self._outbox) >= MAX_UNSENT:
            self.unpublished += 1
            self._warnings.warn(f"{self.broker.url} is down or slow; {self.unpublished:,} messages were not published")
        else:
            self._send(Publication(topic, payload))

    def acknowledge(self, deliveries: Iterable[Delivery]) -> None:
        for delivery in deliveries:
            if delivery.ticket is not None:
                self._send(delivery)

    def close(self) -> None:
        """Give what waits a moment to leave."""
        self._closing.set()
        self._doorbell.ring()
        self._thread.join(_FLUSH_SECONDS)

    def _send(self, item: Publication | Delivery) -> None:
        self._outbox.append(item)
        if len(self._outbox) <= 1:
            self._doorbell.ring()

    def _run(self) -> None:
        backoff = Backoff()
        with closing(self._doorbell), closing(self.arrivals):
            while not self._closing.is_set():
                began = time.monotonic()
                try:
                    with closing(self._connect()) as connection:
                        self._converse(connection)
                except Exception as error:  # no broker may end the thread
                    pause = self._recover(error, backoff.pause_after(time.monotonic() - began))
                    self._outbox.extendleft(reversed(self._unconfirmed.values()))
                    self._unconfirmed.clear()
                    self._closing.wait(pause)

    def _connect(self) -> BrokerConnection:
        if self._subscription is None:
            broker = with_another_id(self.broker) if self._clashes else self.broker
            return BrokerConnection(broker, {}, version=self._version)
        filters, name, _, max_bytes = self._subscription
        session = KeptSession(f"{name}{self._member or ''}", max_bytes)
        shared = {self.broker.share + each: qos for each, qos in filters.items()}
        return BrokerConnection(self.broker, shared, session, self._version)

    def _recover(self, error: Exception, pause: float) -> float:
        """Report the error, and choose how to connect next. Returns how long to wait first."""
        self._clashes = self._clashes + 1 if isinstance(error, ClashError) else 0
        if isinstance(error, VersionError) and self._version == 5:  # The Things Stack, for one, has only 3.1.1
            self._version = 4
            return 0.0
        self._version = 5
        if self._clashes and self.broker.share:
            self._member += 1
            return 0.0
        if self._subscription and self._clashes > self.tried.is_set():  # of two servers, the newcomer yields
            mend = "Stop the other server on this topic, or let both subscribe to $share/GROUP/TOPIC"
            error, pause = RejectedError(f"{error}. {mend}"), _CLASH_SECONDS
        self._report(error)
        return pause

    def _converse(self, connection: BrokerConnection) -> None:
        """Nothing is served from a resumed session until its last user has had time to claim it back."""
        arrived: list[Delivery] = []
        held = 0  # their bytes
        while not self._closing.is_set() or self._outbox or self._unconfirmed:
            size = held + self._bytes_in - self._bytes_taken
            room = len(self._inbox) + len(arrived) < MAX_UNREAD and size < MAX_UNREAD_BYTES
            for event in connection.poll(_TICK, self._doorbell.socket, read=room):
                if not isinstance(event, Delivery):
                    self._unconfirmed.pop(event.ticket, None)
                elif not (self.draining and event.ticket):
                    held += len(event.payload)
                    arrived.append(event)
            self._doorbell.clear()
            if connection.resumed and time.monotonic() < connection.accepted_at + TRIAL_SECONDS:
                continue
            if arrived:
                self._inbox += arrived
                self._bytes_in, arrived, held = self._bytes_in + held, [], 0
                self.arrivals.ring()
            if connection.ready and self.trouble:
                self._greet(connection)
            while connection.ready and self._outbox and len(self._unconfirmed) < _UNCONFIRMED:
                if isinstance(item := self._outbox.popleft(), Delivery):
                    connection.acknowledge(item)
                else:
                    self._unconfirmed[connection.publish(*item)] = item

    def _greet(self, connection: BrokerConnection) -> None:
        logger.info("connected to %s", self.broker.url)
        if self._subscription and self._subscription.greeting:
            connection.publish(*self._subscription.greeting)
        self.trouble, self.rejected = "", False
        self.tried.set()

    def _report(self, error: Exception) -> None:
        if not isinstance(error, EdgepacbError):
            logger.error("unexpected error on the link to %s", self.broker.url, exc_info=error)
        trouble = printable(f"{self.broker.url}: {error}")
        if trouble != self.trouble:
            logger.warning("%s", trouble)
        self.trouble, self.rejected = trouble, isinstance(error, RejectedError)
        self.tried.set()
