"""A limit on what a ZeroMQ peer may send without ending a message.

ZeroMQ limits each part of a message but not their number, and holds them all until the last. So the kernel's count of a
connection's bytes is watched instead, which only Linux gives.
"""

import socket
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import zmq

EVENTS = zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED

_MESSAGES = 6  # that ZeroMQ may rightly hold for one peer
_CHECK_SECONDS = 0.05
_BYTES_RECEIVED = struct.Struct("128xQ")  # in Linux's tcp_info
_UNREAD = struct.Struct("i")


class FloodGuard:
    """The connections of one socket, by descriptor, each with its count of bytes when it last ended a message."""

    def __init__(self, max_message: int) -> None:
        self._limit = _MESSAGES * max_message
        self._counts: dict[int, int | None] = {}  # None if a message has ended since the last check
        self._check_at = 0.0

    def note(self, event: Mapping[str, Any]) -> None:
        """Take an event of the socket's monitor. All that wait must be taken just before `cut_floods`."""
        if event["event"] == zmq.EVENT_DISCONNECTED:
            self._counts.pop(event["value"], None)
        elif event["event"] & EVENTS and sys.platform == "linux":
            self._counts[event["value"]] = 0

    def heard(self, connection: int) -> None:
        if connection in self._counts:
            self._counts[connection] = None

    def cut_floods(self, now: float) -> int:
        """Shut the connections that are over the limit, and tell how many."""
        if now < self._check_at:
            return 0
        self._check_at, before = now + _CHECK_SECONDS, len(self._counts)
        for connection, earlier in list(self._counts.items()):
            with suppress(OSError), borrowed(connection) as link:
                if earlier is None:
                    self._counts[connection] = _bytes_read(link)
                elif _bytes_read(link) - earlier > self._limit:
                    del self._counts[connection]
                    link.shutdown(socket.SHUT_RDWR)
        return before - len(self._counts)


@contextmanager
def borrowed(descriptor: int) -> Iterator[socket.socket]:
    """One of ZeroMQ's TCP connections, which stays open afterwards."""
    link = socket.socket(socket.AF_INET, socket.SOCK_STREAM | socket.SOCK_NONBLOCK, 0, descriptor)
    try:
        yield link
    finally:
        link.detach()


def _bytes_read(link: socket.socket) -> int:
    import fcntl
    import termios

    (received,) = _BYTES_RECEIVED.unpack(link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size))
    (unread,) = _UNREAD.unpack(fcntl.ioctl(link, termios.FIONREAD, bytes(_UNREAD.size)))
    return int(received - unread)
