"""The server's lasting link to a broker, on a thread of its own so that no broker can hold the loop up."""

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
from edgepacb.net.mqtt import BrokerConnection, Delivery
from edgepacb.system.doorbell import Doorbell
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable

logger = logging.getLogger(__name__)

MAX_UNSENT = 10_000  # messages that wait for the broker; later ones are not published
MAX_UNREAD, MAX_UNREAD_BYTES = 4096, 64 << 20  # that wait for the loop; beyond that, TCP holds the broker back
_UNCONFIRMED = 256
_TICK = 0.1
_FLUSH_SECONDS = 2.0


class Publication(NamedTuple):
    """A message for the broker."""

    topic: str
    payload: bytes


class Subscription(NamedTuple):
    """What a link listens to."""

    filters: Mapping[str, int]  # with the QoS of each
    session: str  # under which the broker keeps messages while the server is away
    greeting: Publication | None  # sent each time that the broker has agreed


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
        filters, session, _ = self._subscription or ({}, None, None)
        with closing(self._doorbell), closing(self.arrivals):
            while not self._closing.is_set():
                began = time.monotonic()
                try:
                    with closing(BrokerConnection(self.broker, filters, session)) as connection:
                        self._converse(connection)
                except Exception as error:  # no broker may end the thread
                    self._report(error)
                    self._outbox.extendleft(reversed(self._unconfirmed.values()))
                    self._unconfirmed.clear()
                    self._closing.wait(backoff.pause_after(time.monotonic() - began))

    def _converse(self, connection: BrokerConnection) -> None:
        while not self._closing.is_set() or self._outbox or self._unconfirmed:
            room = len(self._inbox) < MAX_UNREAD and self._bytes_in - self._bytes_taken < MAX_UNREAD_BYTES
            for event in connection.poll(_TICK, self._doorbell.socket, read=room):
                if not isinstance(event, Delivery):
                    self._unconfirmed.pop(event.ticket, None)
                elif not (self.draining and event.ticket):
                    self._bytes_in += len(event.payload)
                    self._inbox.append(event)
                    self.arrivals.ring()
            self._doorbell.clear()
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
