"""A way for one thread to wake another that waits on sockets."""

import socket
from contextlib import suppress


class Doorbell:
    """A socket that is readable from `ring` until `clear`."""

    def __init__(self) -> None:
        self.socket, self._push = socket.socketpair()
        self.socket.setblocking(False)
        self._push.setblocking(False)

    def ring(self) -> None:
        with suppress(OSError):  # it is full, and so rings already, or closed
            self._push.send(b"!")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self.socket.recv(4096)

    def close(self) -> None:
        self.socket.close()
        self._push.close()
