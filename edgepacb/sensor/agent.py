"""The sensor, for programs that bring their own frames."""

import atexit
import contextlib
import itertools
import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from datetime import datetime
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import NamedTuple, Self, TypeAlias

from edgepacb.errors import AgentTimeoutError, FrameDroppedError, FrameError, RejectedError, UsageError
from edgepacb.frames.fitting import from_bgr
from edgepacb.net.endpoints import DEFAULT_SERVER
from edgepacb.result import Result
from edgepacb.sensor.outbox import READ_AHEAD, Outbox, WhenFull, checked, dropped, failure
from edgepacb.sensor.spool import Entry, charge
from edgepacb.sources import Item
from edgepacb.system.logs import ThrottledLog

logger = logging.getLogger(__name__)

_Path: TypeAlias = str | PathLike[str] | None

_UNREAD_OUTCOMES = 10_000


class _Waiter(NamedTuple):
    position: int
    name: str | None
    tell: Callable[[Result | FrameError], None]


class _Feed:
    """One stream's frames, from its reader to its caller. A future for each would cost more than coding a digit."""

    def __init__(self, gathers: bool) -> None:
        self.gathers = gathers  # only the spool's limit, or a caller far behind, holds the reader back
        self.outcomes: deque[Result | FrameError] = deque()
        self.sizes: deque[int] = deque()  # of the frames read and not yet given to the caller
        self.size = 0
        self.ended = False
        self.error: BaseException | None = None

    def exceeds(self, share: float) -> bool:
        """Whether the reader is ahead by more than this share of what it may be."""
        if self.gathers:
            return len(self.outcomes) > share * _UNREAD_OUTCOMES
        return self.size > share * READ_AHEAD and len(self.sizes) > 1

    @property
    def hungry(self) -> bool:
        """Reading resumes only now, so that it goes in bursts and the threads seldom trade places."""
        return self.ended or not self.exceeds(0.5)


class Agent:
    """Sends frames to an edgepacb server and gets their labels. It reconnects by itself, and threads may share it.

    >>> with Agent("tcp://127.0.0.1:5555") as agent:  # doctest: +SKIP
    ...     print(agent.classify(frame).label)

    key, server_key: the sensor's .key file and the server's .pub file, from `edgepacb keygen`.
    spool: a folder. A frame is on disk before `submit` returns, and a later agent on that folder sends what is left.
    timeout: seconds that a call waits while no label comes, before an AgentTimeoutError. None waits for ever.
    spool_limit: bytes of frames held; 1 GiB on disk, 64 MiB in memory.
    when_full: "wait" for room, or "drop" the oldest frame not yet sent.
    name: what a server without keys calls this sensor; the host's name by default.
    bgr: colour frames are in OpenCV's order.
    on_result: called on the agent's own thread with each result, those of an earlier run's spooled frames too.
    """

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        *,
        key: _Path = None,
        server_key: _Path = None,
        spool: _Path = None,
        timeout: float | None = 60.0,
        spool_limit: int | None = None,
        when_full: WhenFull = "wait",
        name: str | None = None,
        bgr: bool = False,
        on_result: Callable[[Result], object] | None = None,
    ) -> None:
        if when_full not in ("wait", "drop"):
            raise UsageError(f"when_full is {when_full!r}; use 'wait' or 'drop'")
        if timeout is not None and not timeout > 0:
            raise UsageError(f"the timeout is {timeout}; give a positive number of seconds, or None")
        self._timeout, self._when_full, self._bgr, self._on_result = timeout, when_full, bgr, on_result
        self._positions = itertools.count()
        self._waiters: dict[int, _Waiter] = {}
        key, server_key, spool = (None if path is None else Path(path) for path in (key, server_key, spool))
        self._outbox = Outbox(
            server, self._resolve, key=key, server_key=server_key, spool=spool, limit=spool_limit, name=name
        )
        self._lock = self._outbox.backlog.changed
        self._outbox.courier.start()
        atexit.register(self._close_at_exit)

    def submit(
        self, frame: object, *, name: str | None = None, captured_at: float | datetime | None = None
    ) -> Future[Result]:
        """Accept a frame and return at once, also offline, unless the spool is full and `when_full` is "wait"."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # an accepted frame cannot be called back

        def tell(outcome: Result | FrameError) -> None:
            if isinstance(outcome, Result):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)

        self._accept(checked(frame, next(self._positions), name, captured_at, lent=True), tell)
        return future

    def classify(
        self, frame: object, *, name: str | None = None, captured_at: float | datetime | None = None
    ) -> Result:
        """Send one frame and wait for its label."""
        future = self.submit(frame, name=name, captured_at=captured_at)
        self._outbox.wait(future.done, self._timeout)
        return future.result()

    def stream(self, frames: Iterable[object]) -> Iterator[Result]:
        """The frames' results, in order, with many in flight.

        A frame that was dropped, or got no label, is logged and left out, so match results by `index`. If any got no
        label, the first one's FrameError is raised after the last result.
        `frames` is read on another thread, so that a slow camera does not hold back the last frame's label.
        """
        feed = _Feed(self._outbox.backlog.spool.durable or self._when_full == "drop")
        first_failure, failures = None, ThrottledLog(logger)
        threading.Thread(target=self._read, args=(iter(frames), feed), name="edgepacb-reader", daemon=True).start()
        try:
            while outcomes := self._collect(feed):
                for outcome in outcomes:
                    if isinstance(outcome, Result):
                        yield outcome
                    elif not isinstance(outcome, FrameDroppedError):
                        first_failure = first_failure or outcome
                        failures.warn(str(outcome))
            if error := feed.error or first_failure:
                raise error
        finally:
            with self._lock:
                feed.ended = True
                self._lock.notify_all()

    def close(self) -> None:
        """Wait for the labels still owed, while they keep coming within the timeout, and disconnect."""
        backlog, courier = self._outbox.backlog, self._outbox.courier

        def finished() -> bool:
            return not backlog.unsettled or bool(backlog.spool.durable and courier.trouble)

        try:
            with contextlib.suppress(AgentTimeoutError, RejectedError):
                self._outbox.wait(finished, self._timeout)
        finally:
            self._abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt | AgentTimeoutError):
            self._abandon()
        else:
            self.close()

    def _accept(self, item: Item, tell: Callable[[Result | FrameError], None]) -> None:
        if self._bgr:
            item = item._replace(frame=from_bgr(item.frame))

        def decided() -> bool:
            if entry := self._outbox.put(item, self._when_full):
                self._waiters[entry.seq] = _Waiter(item.index, item.name, tell)
            elif self._when_full == "drop":
                tell(dropped(item.index, item.name))
            return entry is not None or self._when_full == "drop"

        self._outbox.wait(decided, self._timeout)

    def _read(self, frames: Iterator[object], feed: _Feed) -> None:
        try:
            for position, frame in enumerate(frames):
                item = checked(frame, position, None, None, lent=True)
                with self._lock:
                    if feed.ended:
                        return
                    self._accept(item, feed.outcomes.append)
                    feed.sizes.append(size := charge(item.frame))
                    feed.size += size
                    if len(feed.sizes) == 1:
                        self._lock.notify_all()
                    if feed.exceeds(1):
                        self._lock.wait_for(lambda: feed.hungry or self._outbox.backlog.closed)
        except BaseException as error:  # raised to the caller, after the results that come before it
            feed.error = error
        finally:
            with self._lock:
                feed.ended = True
                self._lock.notify_all()

    def _collect(self, feed: _Feed) -> list[Result | FrameError]:
        """The outcomes that have come, once there is one; none at the stream's end."""
        with self._lock:
            self._lock.wait_for(lambda: feed.sizes or feed.ended)
            if feed.sizes:
                self._outbox.wait(lambda: feed.outcomes, self._timeout)
            outcomes = [feed.outcomes.popleft() for _ in range(len(feed.outcomes))]
            feed.size -= sum(feed.sizes.popleft() for _ in outcomes)
            if feed.hungry:
                self._lock.notify_all()
        return outcomes

    def _resolve(self, outcomes: list[tuple[Entry, Result | FrameError]]) -> None:
        with self._lock:
            waiters = [self._waiters.pop(entry.seq, None) for entry, _ in outcomes]
        for waiter, (_, outcome) in zip(waiters, outcomes, strict=True):
            if self._on_result and isinstance(outcome, Result):
                try:
                    self._on_result(outcome)
                except Exception:
                    logger.exception("on_result raised")
            if waiter:
                waiter.tell(outcome)
            elif isinstance(outcome, FrameError):
                logger.warning("%s", outcome)

    def _close_at_exit(self) -> None:
        self.__exit__(getattr(sys, "last_type", None), None, None)

    def _abandon(self) -> None:
        atexit.unregister(self._close_at_exit)
        self._outbox.close()
        with self._lock:
            waiters, self._waiters = self._waiters, {}
        durable = self._outbox.backlog.spool.durable
        reason = "the agent closed first; " + ("the frame stays in the spool" if durable else "a spool would keep it")
        for position, name, tell in waiters.values():
            tell(failure(position, name, reason))
