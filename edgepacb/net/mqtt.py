"""One connection to an MQTT broker, through paho. It never reconnects, so nothing stale is sent or acknowledged."""

import math
import secrets
import selectors
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from edgepacb.errors import EdgepacbError, RejectedError
from edgepacb.net.billing import CLOSING_BYTES, Meter
from edgepacb.net.broker import PASSWORD_VARIABLE, Broker

if TYPE_CHECKING:
    from paho.mqtt.client import ConnectFlags, MQTTMessage
    from paho.mqtt.reasoncodes import ReasonCode

KEEPALIVE = 90
TRIAL_SECONDS = 1.0  # within which a client whose id was taken comes back for it
_CONNECT_SECONDS = 15.0
_READS = 256  # messages in one turn, so that a flood cannot keep the caller from writing
_MAX_BYTES = 4 << 20  # of a message to a client that states no limit
_HEADER_BYTES = 1 << 17  # for its topic and properties
_UNACKNOWLEDGED = 30_000  # messages that the broker may send ahead; it queues far fewer, and drops the rest
_FOR_EVER = 0xFFFFFFFF
_NO_SUBSCRIBERS = 0x10
_BAD_LOGIN = (0x86, 0x87)
_BAD_VERSION = 0x84


class BrokerError(EdgepacbError):
    """The connection to the broker is gone, or was never made."""


class VersionError(BrokerError):
    """The broker may not speak this version of MQTT."""


class ClashError(BrokerError):
    """The broker closed a connection that it had just accepted, as it does when another client has the same id."""


class KeptSession(NamedTuple):
    """What the broker keeps for a client between its connections, and the largest message that this one reads."""

    name: str
    max_bytes: int


class Delivery(NamedTuple):
    """A message from the broker."""

    topic: str
    payload: bytes
    retained: bool  # from before this subscription
    connection: bytes
    ticket: int | None  # with which to acknowledge it on that connection; None at QoS 0
    again: bool = False  # the broker may have delivered it before, under this ticket


class Confirmation(NamedTuple):
    """The broker's answer to a message that was published."""

    ticket: int
    unheard: bool  # no one subscribes, so it was thrown away. Only MQTT 5 tells


class BrokerConnection:
    """A client for one thread, which calls `poll` often, and publishes once it is `ready`.

    filters: the QoS at which to subscribe to each.
    session: under which the broker keeps those subscriptions, and their messages.
    version: 5, or 4 for MQTT 3.1.1, which every broker speaks.
    bill: told of the bytes that the connection is billed, as they add up.
    """

    def __init__(
        self,
        broker: Broker,
        filters: Mapping[str, int],
        session: KeptSession | None = None,
        version: int = 4,
        bill: Callable[[int], None] = lambda _: None,
    ) -> None:
        from paho.mqtt import client, enums, packettypes, properties

        self.ready, self._meter = False, Meter(bill)
        self.resumed = False  # the broker had the session, so another client may have been using it
        self.accepted_at = math.inf
        self._id, self._filters = secrets.token_bytes(7), filters
        self._events: deque[Delivery | Confirmation] = deque()
        self._error: EdgepacbError | None = None
        self._client = paho = client.Client(
            enums.CallbackAPIVersion.VERSION2,
            session.name if session else broker.client_id or f"edgepacb{self._id.hex()}",
            clean_session=False if session and version < 5 else None,
            protocol=enums.MQTTProtocolVersion(version),
            reconnect_on_failure=False,
            manual_ack=True,
        )
        paho.max_inflight_messages = 0  # callers keep their own count, and paho's queue would reorder their messages
        paho.connect_timeout = _CONNECT_SECONDS
        paho.on_connect, paho.on_subscribe = self._connected, self._subscribed
        paho.on_message, paho.on_publish = self._delivered, self._confirmed
        paho.username_pw_set(broker.user, broker.password)
        if broker.tls:
            paho.tls_set_context(broker.tls)
        longest = 2 * (session.max_bytes if session else _MAX_BYTES) + _HEADER_BYTES
        _truncate_messages(paho, longest)
        terms = properties.Properties(packettypes.PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        terms.MaximumPacketSize, terms.ReceiveMaximum = longest, _UNACKNOWLEDGED
        terms.SessionExpiryInterval = _FOR_EVER if session else 0
        try:
            if version < 5:
                paho.connect(*broker.endpoint, KEEPALIVE)
            else:
                paho.connect(*broker.endpoint, KEEPALIVE, clean_start=not session, properties=terms)
        except ssl.SSLCertVerificationError as error:
            raise RejectedError(
                f"the broker's certificate is not trusted ({error.verify_message}); name its CA with ?ca=FILE, "
                "and the host as the certificate does"
            ) from None
        except ssl.SSLError as error:
            raise BrokerError(f"the TLS handshake failed ({error.reason}); check that this port speaks TLS") from None
        except (OSError, UnicodeError) as error:
            raise BrokerError(f"cannot reach the broker ({error}); check the address, and that it runs") from None
        self._ready_by = time.monotonic() + _CONNECT_SECONDS

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> int:
        """At QoS 1. Returns the ticket of its confirmation."""
        self._meter.read(self._socket, sending=len(topic) + len(payload))
        return self._client.publish(topic, payload, qos=1, retain=retain).mid

    def acknowledge(self, delivery: Delivery) -> None:
        """Under an earlier connection's ticket, this one might acknowledge another message."""
        if delivery.connection == self._id and delivery.ticket is not None:
            self._client.ack(delivery.ticket, qos=1)

    def poll(self, seconds: float, doorbell: socket.socket, *, read: bool = True) -> Iterator[Delivery | Confirmation]:
        """What has come, after waiting up to `seconds` for something or for the doorbell. Then any error is raised."""
        if link := self._client.socket():
            self._wait(link, doorbell, seconds, read)
            self._client.loop_write()
            for _ in range(_READS if read else 0):
                before = len(self._events)
                if self._client.loop_read() or len(self._events) == before:
                    break
            self._client.loop_misc()
            self._meter.read(self._socket)
        while self._events:
            yield self._events.popleft()
        if self._error:
            raise self._error
        if not self._client.socket() and 0 <= time.monotonic() - self.accepted_at < TRIAL_SECONDS:
            raise ClashError("the connection was closed at once, as when another program has the same client id")
        if self.ready and not self._client.socket():
            raise BrokerError("the connection was closed")
        if not self.ready and (not self._client.socket() or time.monotonic() > self._ready_by):
            raise VersionError("no MQTT handshake came; check the port, and whether it needs mqtts://")

    @property
    def _socket(self) -> socket.socket | None:
        return link if isinstance(link := self._client.socket(), socket.socket) else None

    def close(self) -> None:
        self._meter.read(self._socket, sending=CLOSING_BYTES)
        self._client.disconnect()
        if link := self._client.socket():
            link.close()

    def _wait(self, link: Any, doorbell: socket.socket, seconds: float, read: bool) -> None:
        """paho's own loop uses select(), which fails in a server with over 1,024 sockets."""
        if read and isinstance(link, ssl.SSLSocket) and link.pending():
            return
        with selectors.DefaultSelector() as selector:
            selector.register(doorbell, selectors.EVENT_READ)
            if events := read * selectors.EVENT_READ | self._client.want_write() * selectors.EVENT_WRITE:
                selector.register(link, events)
            selector.select(seconds)

    def _connected(self, _: object, __: object, flags: "ConnectFlags", reason: "ReasonCode", *___: object) -> None:
        if not reason.is_failure:
            self.resumed, self.accepted_at = flags.session_present, time.monotonic()
        if reason.value in _BAD_LOGIN:
            self._error = RejectedError(
                f"the broker refuses this login; give USER@ in the address, and the password in {PASSWORD_VARIABLE}"
            )
        elif reason.value == _BAD_VERSION:
            self._error = VersionError("the broker lacks this version of MQTT; --one-way needs 5, and all else 3.1.1")
        elif reason.is_failure:
            self._error = BrokerError(f"the broker refuses the connection: {reason}")
        elif self._filters:
            self._client.subscribe(list(self._filters.items()))
        else:
            self.ready = True

    def _subscribed(self, _: object, __: object, ___: object, reasons: "list[ReasonCode]", *____: object) -> None:
        if refused := [name for name, reason in zip(self._filters, reasons, strict=False) if reason.is_failure]:
            self._error = RejectedError(f"the broker does not let this user read {refused[0]}; allow that in its ACL")
        self.ready = not refused

    def _delivered(self, _: object, __: object, message: "MQTTMessage") -> None:
        with suppress(UnicodeDecodeError):  # no broker that keeps to the standard passes such a topic on
            ticket = message.mid if message.qos else None
            payload = bytes(message.payload)
            self._events.append(Delivery(message.topic, payload, message.retain, self._id, ticket, message.dup))

    def _confirmed(self, _: object, __: object, ticket: int, reason: "ReasonCode", *___: object) -> None:
        if reason.is_failure:
            kind = RejectedError if reason.value in _BAD_LOGIN else BrokerError
            self._error = kind(f"the broker refuses to take messages ({reason}); check its ACL and its limits")
        else:
            self._events.append(Confirmation(ticket, reason.value == _NO_SUBSCRIBERS))


def _truncate_messages(paho: Any, longest: int) -> None:
    """Keep only the start of a longer message. MQTT 3.1.1 cannot refuse one, and paho would hold all its 256 MB."""
    receive = paho._sock_recv

    def receive_within_limit(size: int) -> Any:
        del paho._in_packet["packet"][longest:]
        return receive(min(size, 1 << 20))

    paho._sock_recv = receive_within_limit


def with_another_id(broker: Broker) -> Broker:
    """For a client with no session, whose id another one has."""
    return replace(broker, client_id=broker.client_id and f"{broker.client_id}-{secrets.token_hex(2)}")
