"""Brings an event's original from its sensor, a part at a time."""

import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgepacb.protocol import messages as m
from edgepacb.storage.files import private
from edgepacb_server.serving.events.table import Event
from edgepacb_server.serving.zeromq.session import Session

KEPT_SECONDS = 86_400.0  # for which the server keeps a fetched clip
MOST_TRANSFERS = 64

_FIRST_PAUSE, _ASK_AGAIN_SECONDS = 1.0, 60.0
_LATE = "only an audit found this visit, so its sensor recorded no clip. Its picture is from the original frame"


@dataclass(slots=True)
class _Transfer:
    """What has been asked of one event's clip, and how far it has come."""

    event: Event
    wanted: bool = False  # else only its size
    size: int | None = None
    suffix: str = ""
    received: int = 0
    waiting: str = ""  # why it does not move
    failure: str = ""
    ticket: int = -1
    session: Session | None = None  # which was asked last
    ask_at: float = 0.0
    pause: float = _FIRST_PAUSE

    @property
    def done(self) -> bool:
        return bool(self.failure) or (self.size is not None and (not self.wanted or self.received == self.size))


class ClipFetcher:
    """The clips that people have asked for. Any thread may `ask` and read; the loop's does the rest."""

    def __init__(self, folder: Path, session_of: Callable[[str], Session | None]) -> None:
        self._folder, self._session_of = folder, session_of
        self._transfers: dict[str, _Transfer] = {}
        self._tickets = itertools.count()
        self._swept_at = 0.0

    def ask(self, event: Event, *, whole: bool) -> None:
        """For the clip, or only for its size, which costs the link next to nothing."""
        transfer = self._transfers.get(event.id)
        if transfer is None or transfer.failure or (transfer.received and not self._path(transfer).exists()):
            transfer = _Transfer(event)
        transfer.wanted |= whole
        self._transfers = dict(list((self._transfers | {event.id: transfer}).items())[-MOST_TRANSFERS:])

    def state(self, key: str) -> dict[str, Any] | None:
        if (transfer := self._transfers.get(key)) is None:
            return None
        fields = {name: getattr(transfer, name) for name in ("size", "received", "wanted", "waiting", "failure")}
        return fields | {"suffix": transfer.suffix, "ready": self.file(key) is not None}

    def file(self, key: str) -> Path | None:
        transfer = self._transfers.get(key)
        whole = transfer and transfer.size and transfer.received == transfer.size and self._path(transfer).exists()
        return self._path(transfer) if transfer and whole else None

    def poll(self, now: float) -> None:
        """A request that a lost session took with it is made again."""
        for transfer in self._transfers.values():
            session = None if transfer.done else self._session_of(transfer.event.feed)
            if session and (session is not transfer.session or now >= transfer.ask_at):
                self._ask_next(transfer, session, now)
            elif not (session or transfer.done):
                transfer.waiting = "its sensor is not connected"
        if now >= self._swept_at + _ASK_AGAIN_SECONDS:
            self._swept_at = now
            with suppress(OSError):
                under_way = {self._path(each) for each in self._transfers.values() if not each.done}
                for path in set(self._folder.iterdir()) - under_way:
                    if abs(time.time() - path.stat().st_mtime) > KEPT_SECONDS:
                        path.unlink()

    def receive(self, session: Session, part: m.ClipPart, now: float) -> None:
        found = (each for each in self._transfers.values() if (each.session, each.ticket) == (session, part.ticket))
        if (transfer := next(found, None)) is None:
            return
        transfer.ticket, transfer.waiting = -1, part.reason * part.later
        if part.later:  # asking costs the link too
            transfer.ask_at, transfer.pause = now + transfer.pause, min(1.5 * transfer.pause, _ASK_AGAIN_SECONDS)
        elif not part.size:
            transfer.failure = _LATE if transfer.event.late else part.reason or "the sensor does not have it"
        elif transfer.size not in (None, part.size) or transfer.received + len(part.content) > part.size:
            transfer.failure = "it changed on the sensor meanwhile; ask again"
        else:
            transfer.size, transfer.suffix, transfer.ask_at, transfer.pause = part.size, part.suffix, now, _FIRST_PAUSE
            self._append(transfer, part.content)
            if part.content and not transfer.done:
                self._ask_next(transfer, session, now)

    def _ask_next(self, transfer: _Transfer, session: Session, now: float) -> None:
        event, transfer.ticket = transfer.event, next(self._tickets)
        span = round(event.started_at * 1000), round(event.last_seen_at * 1000)
        part = transfer.received, m.CLIP_PART_BYTES * transfer.wanted
        transfer.waiting = transfer.waiting if session is transfer.session else ""
        transfer.session, transfer.ask_at = session, now + _ASK_AGAIN_SECONDS
        session.send(m.AskClip(transfer.ticket, *span, bytes.fromhex(event.stream), event.seq, *part))

    def _append(self, transfer: _Transfer, content: bytes) -> None:
        """A file that was deleted meanwhile is an error, and never a clip without its head."""
        if content:
            try:
                self._folder.mkdir(mode=0o700, exist_ok=True)
                with open(self._path(transfer), "r+b" if transfer.received else "wb", opener=private) as file:
                    file.seek(transfer.received)
                    file.write(content)
            except OSError as error:
                transfer.failure = f"the server cannot write it: {error.strerror}"
            else:
                transfer.received += len(content)

    def _path(self, transfer: _Transfer) -> Path:
        return self._folder / f"{transfer.event.id}{transfer.suffix}"
