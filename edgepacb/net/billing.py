"""The bytes that an operator bills for a TCP connection: both directions, with headers and retransmissions."""

import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

ATTEMPT_BYTES = 120  # of a connection that no one takes
PROBE_BYTES = 600  # of one that ends after ZeroMQ's greeting
CLOSING_BYTES = 4 * 52  # which cross after the last reading
MONTH_SECONDS = 30 * 86400.0  # in forecasts

_HEADER = {socket.AF_INET: 52, socket.AF_INET6: 72}  # of IP and TCP, with the timestamps that Linux sends
_TCP_INFO = struct.Struct("128xQII56xQ")  # bytes received, segments out and in, bytes sent
_SEGMENT = 1400
_EXCHANGE_BYTES, _FRAME_BYTES = 270, 20  # beside the payload, as `bench.link` sees them
_FRAMING = 42  # ZeroMQ's, with CURVE


def billed(link: socket.socket) -> int | None:
    """By the kernel's count, which only Linux gives."""
    if counts := _counts(link):
        received, segments_out, segments_in, sent = counts
        family = socket.AddressFamily(link.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN))
        return received + sent + (segments_out + segments_in) * _HEADER.get(family, 0)
    return None


def received(link: socket.socket) -> int | None:
    return counts[0] if (counts := _counts(link)) else None


def _counts(link: socket.socket) -> tuple[int, ...] | None:
    if sys.platform == "linux":
        with suppress(OSError, struct.error):
            return _TCP_INFO.unpack(link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))
    return None


class Meter:
    """Passes on what one connection adds to the bill. Bytes count from when they are queued."""

    def __init__(self, bill: Callable[[int], None]) -> None:
        self._bill, self._total = bill, 0

    def read(self, link: socket.socket | None, sending: int = 0, received: int = 0) -> None:
        """Call it before `sending` so many bytes, and after some were `received`."""
        if link and (counted := billed(link)) is not None:
            total = max(self._total, counted) + sending
        else:
            total = self._total + sum(estimate(size) for size in (sending, received) if size)
        more, self._total = total - self._total, total
        self._bill(more)


def estimate(size: int) -> int:
    """For a message of this size, with the acknowledgement of each of its segments."""
    return size + _FRAMING + 2 * _HEADER[socket.AF_INET] * (1 + (size + _FRAMING) // _SEGMENT)


def forecast(payload: float, exchanges: float) -> float:
    """The billed bytes of a frame, which takes so many exchanges of a message and its reply, or a share of one."""
    return payload * (1 + 1.5 * _HEADER[socket.AF_INET] / _SEGMENT) + _FRAME_BYTES + exchanges * _EXCHANGE_BYTES


def in_words(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.{0 if size >= 100 * scale else 1}f} {unit}"
    return f"{size:.0f} B"
