"""Readiness, the watchdog and credentials, as systemd offers them. Outside systemd these do nothing."""

import contextlib
import os
import socket
import time
from pathlib import Path


def supervised() -> bool:
    return "NOTIFY_SOCKET" in os.environ


def credential(name: str) -> Path | None:
    """The file that the unit's LoadCredential gives under this name, if there is one."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def notify(state: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(OSError):
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


class Watchdog:
    """Call `feed` from the loop whose stalling should restart the service, as often as is handy."""

    def __init__(self) -> None:
        self._fed_at = 0.0

    def feed(self) -> None:
        now = time.monotonic()
        if now - self._fed_at >= 1.0:
            self._fed_at = now
            notify("WATCHDOG=1")
