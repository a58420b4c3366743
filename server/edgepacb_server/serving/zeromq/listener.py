"""The socket that sensors connect to, set up so that no peer can get in unlisted, block it, or swell it."""

import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils.monitor import recv_monitor_message

from edgepacb.errors import InputError
from edgepacb.net import floods
from edgepacb.net.endpoints import Endpoint
from edgepacb.net.keys import KeyPair
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.system.doorbell import Doorbell
from edgepacb_server.serving.zeromq.allowlist import AllowList

Context: TypeAlias = "zmq.Context[zmq.Socket[bytes]]"

_DOMAIN = "edgepacb"
_UNREAD_MESSAGES = 4  # from each peer; beyond that, TCP holds the peer back
_UNSENT_MESSAGES = 256  # to each peer; beyond that, the peer counts as gone
_IDLE_PROBE_SECONDS = 300  # longer than a sensor's pings are apart, so a live link never pays for probes
_LINGER_MS = 200

_quiet = logging.Logger("zmq.auth", logging.ERROR)


class ServerKeys(NamedTuple):
    """The server's key pair, and the sensors' public keys that it admits."""

    pair: KeyPair
    allowed: AllowList


class Peer(NamedTuple):
    """The other end of a connection."""

    route: bytes  # chosen by the peer if it likes, so it proves nothing
    key: str  # proved by the handshake; empty on a server without keys
    connection: int


class Received(NamedTuple):
    """A message from a peer, not yet decoded."""

    peer: Peer
    data: bytes | None  # None for a message in several parts


class Disconnected(NamedTuple):
    """The end of a peer's connection."""

    connection: int


class Listener:
    """The ROUTER socket, with its authenticator and its watch on connections."""

    def __init__(self, context: Context, bind: Endpoint, keys: ServerKeys | None, max_message: int) -> None:
        self.max_message = max_message
        self.keys = keys
        self._socket = context.socket(zmq.ROUTER)
        options = {
            zmq.LINGER: _LINGER_MS,
            zmq.IPV6: bind.ipv6,
            zmq.ROUTER_MANDATORY: 1,  # otherwise answers to a slow peer vanish silently
            zmq.MAXMSGSIZE: 2 * max_message,  # ZeroMQ hangs up without a word, so a session is refused first
            zmq.RCVHWM: _UNREAD_MESSAGES,
            zmq.SNDHWM: _UNSENT_MESSAGES,
            zmq.BACKLOG: 1024,
            zmq.TCP_KEEPALIVE: 1,
            zmq.TCP_KEEPALIVE_IDLE: _IDLE_PROBE_SECONDS,
        }
        for option, value in options.items():
            self._socket.set(option, value)
        self._authenticator = self._require_keys(context, keys) if keys else None
        self._monitor = self._socket.get_monitor_socket(floods.EVENTS)
        self._floods, self._cut = floods.FloodGuard(max_message), 0
        try:
            self.address = bound(self._socket, bind, "--bind")
        except InputError:
            self.close()
            raise

    def receive(self, seconds: float, *doorbells: Doorbell) -> Iterator[Received | Disconnected]:
        """Whatever has happened, after waiting up to `seconds` for that or a doorbell. The caller may stop early."""
        watched: list[Any] = [self._socket, self._monitor, *(each.socket for each in doorbells)]
        zmq.zmq_poll([(each, zmq.POLLIN) for each in watched], round(1000 * seconds))
        for doorbell in doorbells:
            doorbell.clear()
        while True:
            received = self._receive_one()
            # A connection's number is reused, so the end of its last use must be reported before the next messages.
            while int(self._monitor.get(zmq.EVENTS)) & zmq.POLLIN:
                self._floods.note(event := recv_monitor_message(self._monitor))
                if event["event"] == zmq.EVENT_DISCONNECTED:
                    yield Disconnected(event["value"])
            if received:
                self._floods.heard(received.peer.connection)
            self._cut += self._floods.cut_floods(time.monotonic())
            if received is None:
                return
            yield received

    def count_floods(self) -> int:
        """The connections that were cut for an endless message, since the last call."""
        cut, self._cut = self._cut, 0
        return cut

    def send(self, route: bytes, message: m.ServerMessage) -> bool:
        """False if the peer is gone, or reads too slowly. It never blocks."""
        data = wire.encode(message)
        try:
            self._socket.send(route, zmq.NOBLOCK | zmq.SNDMORE)
            self._socket.send(data, zmq.NOBLOCK)
        except zmq.ZMQError as error:
            if error.errno in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                return False
            raise
        return True

    def close(self) -> None:
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close()
        if self._authenticator:
            self._authenticator.stop()

    def _receive_one(self) -> Received | None:
        try:
            route = self._socket.recv(zmq.NOBLOCK)
        except zmq.Again:
            return None
        part = last = self._socket.recv(copy=False)
        while last.more:
            last = self._socket.recv(copy=False)
        key = str(part.get("User-Id")) if self.keys else ""
        return Received(Peer(route, key, int(part.get(zmq.SRCFD))), part.bytes if last is part else None)

    def _require_keys(self, context: Context, keys: ServerKeys) -> ThreadAuthenticator:
        authenticator = ThreadAuthenticator(context, log=_quiet)
        authenticator.start()
        authenticator.configure_curve_callback(_DOMAIN, keys.allowed)
        self._socket.curve_publickey, self._socket.curve_secretkey = keys.pair
        self._socket.curve_server = True
        # Without these two, CURVE admits any key whenever the authenticator is not running.
        self._socket.zap_domain = _DOMAIN.encode()
        self._socket.set(zmq.ZAP_ENFORCE_DOMAIN, 1)
        return authenticator


def bound(socket: "zmq.Socket[bytes]", endpoint: Endpoint, flag: str) -> Endpoint:
    """Bind, and give the address with the port that was taken."""
    try:
        socket.bind(endpoint.url)
    except zmq.ZMQError as error:
        mend = "another port" if error.errno == zmq.EADDRINUSE else "an IP address of this machine"
        raise InputError(
            f"cannot listen on {endpoint.url}: {zmq.strerror(error.errno or 0)}. Give {flag} {mend}"
        ) from None
    return Endpoint.parse(socket.getsockopt_string(zmq.LAST_ENDPOINT))
