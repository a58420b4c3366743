"""The bytes that an operator bills for a TCP connection: both directions, with headers and retransmissions."""

import socket
import struct
import sys
from contextlib import suppress

ATTEMPT_BYTES = 120  # of a connection that no one takes
CLOSING_BYTES = 4 * 52  # which cross after the last reading
MONTH_SECONDS = 30 * 86400.0  # in forecasts

_HEADER = {socket.AF_INET: 52, socket.AF_INET6: 72}  # of IP and TCP, with the timestamps that Linux sends
_TCP_INFO = struct.Struct("128xQII56xQ")  # bytes received, segments out and in, bytes sent
_SEGMENT = 1400
_FRAMING = 42  # ZeroMQ's, with CURVE


def billed(link: socket.socket) -> int | None:
    """By the kernel's count, which only Linux gives."""
    if sys.platform == "linux":
        with suppress(OSError, struct.error):
            received, segments_out, segments_in, sent = _TCP_INFO.unpack(
                link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            )
            family = socket.AddressFamily(link.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN))
            return int(received + sent + (segments_out + segments_in) * _HEADER.get(family, 0))
    return None


def estimate(size: int) -> int:
    """For a message of this size, with the acknowledgement of each of its segments."""
    return size + _FRAMING + 2 * _HEADER[socket.AF_INET] * (1 + (size + _FRAMING) // _SEGMENT)


def in_words(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.{0 if size >= 100 * scale else 1}f} {unit}"
    return f"{size:.0f} B"
