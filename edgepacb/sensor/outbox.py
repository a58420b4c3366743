"""Frames go in and outcomes come out: what the `Agent` class and the `agent` command have in common."""

import logging
import math
import socket
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeAlias

from edgepacb.errors import AgentTimeoutError, FrameDroppedError, FrameError, InputError, StorageError, UsageError
from edgepacb.frames import plain
from edgepacb.frames.fitting import supported
from edgepacb.net import keys
from edgepacb.net.endpoints import Endpoint
from edgepacb.protocol.messages import MAX_TEXT, MAX_TIME_MS
from edgepacb.result import Result
from edgepacb.sensor.connection import Credentials
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.sender import Outcome, Sender
from edgepacb.sensor.spool import DiskSpool, Entry, MemorySpool
from edgepacb.sources import Item
from edgepacb.storage.archive import Archive
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable

logger = logging.getLogger(__name__)

WhenFull: TypeAlias = Literal["wait", "drop"]
Listener: TypeAlias = Callable[[list[tuple[Entry, Result | FrameError]]], None]

DISK_LIMIT = 1 << 30
MEMORY_LIMIT = 64 << 20
READ_AHEAD = 8 << 20  # enough to keep the link busy, for a source that can wait
_POLL = 0.1


class Outbox:
    """The listener hears of each accepted frame before it leaves the spool: in order, but for dropped ones."""

    def __init__(
        self,
        server: str,
        listener: Listener,
        *,
        key: Path | None,
        server_key: Path | None,
        spool: Path | None,
        limit: int | None,
        name: str | None,
    ) -> None:
        if (key is None) != (server_key is None):
            raise UsageError("give both the sensor's secret key and the server's public key, or neither")
        if limit is not None and limit <= 0:
            raise UsageError(f"the spool's limit must be a positive number of bytes, not {limit}")
        endpoint = Endpoint.parse(server)
        if not endpoint.port:
            raise UsageError(f"{server} names no port; give the address that `edgepacb serve` printed")
        credentials = Credentials(keys.read_pair(key), keys.read_public(server_key)) if key and server_key else None
        sensor_name = _checked_name(name) or socket.gethostname()
        limit = limit or (DISK_LIMIT if spool else MEMORY_LIMIT)
        self._listener = listener
        self._drops = ThrottledLog(logger)
        self._parked = ThrottledLog(logger)
        self.backlog = FrameQueue(DiskSpool(spool) if spool else MemorySpool(), limit)
        self._failed = Archive(spool / "failed", limit, rotate=False) if spool else None
        self.courier = Sender(self.backlog, self._deliver, endpoint, credentials, sensor_name)
        if self.backlog.unsettled:
            logger.info("%d frames from an earlier run are in the spool, and go first", self.backlog.unsettled)

    def put(self, item: Item, when_full: WhenFull) -> Entry | None:
        """Accept a `checked` item. None means that there is no room: it must wait, or it was dropped and counted."""
        with self.backlog.changed:
            while not (entry := self.backlog.offer(item)) and when_full == "drop":
                oldest = self.backlog.drop_oldest()
                self._drops.warn(
                    f"the spool is full, so frames are dropped, oldest first: {self.backlog.dropped:,} so far"
                )
                if oldest is None:
                    break
                self._listener([(oldest, dropped(oldest.position, oldest.name))])
            return entry

    def wait(self, ready: Callable[[], object], timeout: float | None, *, heed_rejection: bool = True) -> None:
        """Until `ready()`, which runs under the backlog's lock. The timeout starts afresh whenever frames settle."""
        with self.backlog.changed:
            began = time.monotonic()
            while not ready():
                if heed_rejection and self.courier.rejection:
                    raise self.courier.rejection.with_traceback(None)
                left = math.inf if timeout is None else max(began, self.backlog.settled_at) + timeout - time.monotonic()
                if left <= 0 or self.backlog.closed:
                    cause = self.courier.trouble or "the server is slow or the link is; allow a longer timeout"
                    raise AgentTimeoutError(f"no label for {timeout:g} s: {cause}" if left <= 0 else "the agent closed")
                self.backlog.changed.wait(min(left, _POLL))

    def close(self) -> None:
        """At once. The courier may be compiling a kernel, so it gets only a moment to end."""
        self.courier.stop()
        if self.courier.is_alive():
            self.courier.join(0.5)
        if self.backlog.unsettled and not self.backlog.closed:
            fate = "stay in the spool" if self.backlog.spool.durable else "have no label; a spool would keep them"
            logger.warning("%d frames %s", self.backlog.unsettled, fate)
        self.backlog.close()

    def _deliver(self, outcomes: list[tuple[Entry, Outcome]]) -> None:
        self._listener([(entry, _result(entry, outcome)) for entry, outcome in outcomes])
        leaving = [entry for entry, outcome in outcomes if not isinstance(outcome, str) or self._set_aside(entry)]
        self.backlog.settle(len(outcomes), leaving)

    def _set_aside(self, entry: Entry) -> bool:
        """A spooled frame that cannot be labelled is still never lost."""
        try:
            if self._failed:
                self._failed.add(entry.stream, entry.seq, entry.frame)
        except StorageError as error:
            self._parked.warn(f"frames without a label stay in the spool: {error}")
            return False
        return True


def checked(frame: object, position: int, name: object, captured_at: float | datetime | None, *, lent: bool) -> Item:
    """A `lent` frame is copied, since cameras reuse their buffers. So is a view, which would hold a larger array."""
    array = plain(supported(frame))
    own = array.copy() if lent or not array.flags.owndata else array
    return Item(own, position, _checked_name(name), _checked_time(captured_at))


def dropped(position: int, name: str | None) -> FrameDroppedError:
    return FrameDroppedError(*failure(position, name, "the spool was full; raise its limit or send fewer frames").args)


def failure(position: int, name: str | None, reason: str) -> FrameError:
    return FrameError(printable(f"frame {position}{f' ({name})' if name else ''} has no label: {reason}"))


def _result(entry: Entry, outcome: Outcome) -> Result | FrameError:
    if isinstance(outcome, str):
        return failure(entry.position, entry.name, outcome)
    return Result(entry.position, entry.name, entry.captured_at, *outcome)


def _checked_name(name: object) -> str | None:
    if name is None:
        return None
    text = str(name).encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode
    if len(text) > MAX_TEXT:
        raise InputError(f"a name may have {MAX_TEXT} characters and this one has {len(text)}; shorten it")
    return text


def _checked_time(captured_at: float | datetime | None) -> float:
    if captured_at is None:
        return time.time()
    try:
        seconds = captured_at.timestamp() if isinstance(captured_at, datetime) else float(captured_at)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not abs(seconds) * 1000 < MAX_TIME_MS:
        raise InputError(f"captured_at is {captured_at!r}; give Unix seconds, as time.time() does, or a datetime")
    return seconds
