"""One connection to the server. It never reconnects: a new session gets a new link, with nothing stale queued."""

import contextlib
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import zmq
from zmq.utils.monitor import recv_monitor_message

from edgepacb.errors import EdgepacbError, ProtocolError, RejectedError, UsageError
from edgepacb.net import billing
from edgepacb.net.endpoints import Endpoint
from edgepacb.net.floods import FloodGuard, borrowed
from edgepacb.net.keys import KeyPair, read_pair, read_public
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire

_HANDSHAKE_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_EVENTS = (
    _HANDSHAKE_FAILED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_CONNECTED
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_CLOSED
    | zmq.EVENT_CONNECT_RETRIED
)
_UNACKNOWLEDGED_MS = 120_000  # after this the kernel gives up on a link that swallows our bytes
_GREETING = b"\xff" + bytes(8) + b"\x7f\x03"  # ZMTP 3's signature and version; a peer answers with all of its own
_MECHANISM = slice(12, 32)
_STEP_SECONDS = 4.0  # for each step of connecting. A dead link is given up soon, so that one that returns is soon found
_PROBE_SECONDS = 3.0


class LinkError(EdgepacbError):
    """The connection is gone, or was never made."""


class HandshakeError(LinkError):
    """The peer took the connection, and closed it during the handshake."""


class Credentials(NamedTuple):
    """The sensor's own keys, and the public key of the server that it trusts."""

    pair: KeyPair
    server_key: bytes

    @classmethod
    def read(cls, key: Path | None, server_key: Path | None) -> Self | None:
        if (key is None) != (server_key is None):
            raise UsageError("give both the sensor's secret key and the server's public key, or neither")
        return cls(read_pair(key), read_public(server_key)) if key and server_key else None


class Connection:
    """A ZeroMQ socket to the server. Its heartbeats stay off: with a full queue they drop healthy connections."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        server: Endpoint,
        keys: Credentials | None,
        bill: Callable[[int], None],
    ) -> None:
        """`bill` is told of the bytes that it is billed, as they add up."""
        self.reached = self.shaken = False
        self._progress = 0, time.monotonic()  # of the handshake: the bytes that have come, and when the last did
        self._meter, self._port = billing.Meter(bill), server.port
        self._tcp: socket.socket | None = None  # a second handle on ZeroMQ's, which can be read after that has closed
        self._floods = FloodGuard(m.MAX_SERVER_MESSAGE)
        self._socket = context.socket(zmq.DEALER)
        self._monitor = self._socket.get_monitor_socket(_EVENTS, f"inproc://link-{secrets.token_hex(8)}")
        options = {
            zmq.LINGER: 0,
            zmq.RECONNECT_IVL: -1,
            zmq.IPV6: server.ipv6,
            zmq.MAXMSGSIZE: m.MAX_SERVER_MESSAGE,
            zmq.RCVHWM: 8,
            zmq.SNDHWM: 4 * m.MAX_WINDOW,  # the protocol's window keeps the queue far below this
            zmq.CONNECT_TIMEOUT: round(1000 * _STEP_SECONDS),
            zmq.TCP_MAXRT: _UNACKNOWLEDGED_MS,
        }
        for option, value in options.items():
            self._socket.set(option, value)
        if keys:
            self._socket.curve_publickey, self._socket.curve_secretkey = keys.pair
            self._socket.curve_serverkey = keys.server_key
        self._socket.connect(server.url)

    def send(self, message: m.SensorMessage, afford: Callable[[int], None]) -> int:
        """Once `afford` has returned for its billed bytes. Returns the size of the message."""
        afford(billing.estimate(len(data := wire.encode(message))))
        self._meter.read(self._tcp, sending=len(data))
        with contextlib.suppress(zmq.Again):  # the connection has ended, which `receive` will tell and explain
            self._socket.send(data, zmq.NOBLOCK)
        return len(data)

    def receive(self, seconds: float, *doorbells: socket.socket) -> Iterator[m.ServerMessage]:
        """The messages that have come, after waiting up to `seconds` for one or for a doorbell."""
        watched: list[tuple[Any, int]] = [(each, zmq.POLLIN) for each in (self._socket, self._monitor, *doorbells)]
        ready = dict(zmq.zmq_poll(watched, round(1000 * seconds)))
        while True:  # a refusal must be read before the disconnection that follows it
            try:
                part = self._socket.recv(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                break
            if part.more:
                raise ProtocolError("a message in several parts")
            self._floods.heard(int(part.get(zmq.SRCFD)))
            self._meter.read(self._tcp, received=len(part))
            yield wire.decode_server_message(part.bytes)
        while self._monitor in ready and self._monitor.poll(0):
            self._floods.note(event := recv_monitor_message(self._monitor))
            self._note(event["event"], event["value"])
        if self._tcp and not self.shaken:
            self._check_progress(self._tcp, time.monotonic())
        if self._floods.cut_floods(time.monotonic()):
            raise ProtocolError("a message without an end")

    def close(self) -> None:
        self._meter.read(self._tcp, sending=billing.CLOSING_BYTES if self.reached else 0)
        if self._tcp:
            self._tcp.close()
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close()

    def _check_progress(self, tcp: socket.socket, now: float) -> None:
        if (received := billing.received(tcp)) != self._progress[0]:
            self._progress = received or 0, now
        elif now > self._progress[1] + _STEP_SECONDS:
            raise LinkError("the handshake got no answer; the link is down or the server is stalled")

    def _note(self, event: int, descriptor: int) -> None:
        if event == zmq.EVENT_CONNECTED:
            self.reached, self._progress = True, (0, time.monotonic())
            with contextlib.suppress(OSError, IndexError), borrowed(descriptor) as tcp:  # which may be closed already
                self._tcp = tcp.dup() if tcp.getpeername()[1] == self._port else None
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self.shaken = True
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise RejectedError("the server does not allow this sensor's key; copy its .pub file to the --allow folder")
        elif self.shaken:
            raise LinkError("the connection was closed")
        elif self.reached:
            raise HandshakeError("the connection was closed during the handshake")
        else:
            raise LinkError("nothing answers there; check the address, and that `edgepacb serve` runs")


def resolve(server: Endpoint) -> list[Endpoint]:
    """A host's addresses, IPv4 first. ZeroMQ would look in one family only, and try one address."""
    try:
        found = socket.getaddrinfo(*server, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise LinkError(f"nothing answers there, as the name has no address ({error}); check it, and DNS") from None
    return [
        Endpoint(str(each[4][0]), server.port) for each in sorted(found, key=lambda each: each[0] != socket.AF_INET)
    ]


def explain_handshakes(server: Endpoint, keys: Credentials | None) -> RejectedError | None:
    """Why handshakes keep failing, if keys are the cause. ZeroMQ reports that like a proxy with no server behind it."""
    try:
        with socket.create_connection(server, _PROBE_SECONDS) as probe:
            probe.sendall(_GREETING)
            with probe.makefile("rb") as reader:
                mechanism = reader.read(_MECHANISM.stop)[_MECHANISM].rstrip(b"\0")
    except OSError:
        return None
    if mechanism == b"CURVE" and keys:
        return RejectedError("the server does not hold the key in --server-key; give that server's own .pub file")
    if mechanism == b"CURVE":
        return RejectedError("the server admits only known keys; give --key and --server-key (see `edgepacb keygen`)")
    if mechanism == b"NULL" and keys:
        return RejectedError("the server runs without keys; start it with --key and --allow, or drop the agent's keys")
    return None
