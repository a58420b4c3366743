"""The sensor, for programs that bring their own frames."""

import atexit
import contextlib
import itertools
import logging
import math
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Self, TypeAlias

from edgepacb.errors import AgentTimeoutError, FrameDroppedError, FrameError, InputError, RejectedError, UsageError
from edgepacb.frames import FloatScale, Frame, as_frame
from edgepacb.net.endpoints import DEFAULT_SERVER, Endpoint
from edgepacb.protocol.messages import MAX_TEXT, MAX_TIME_MS
from edgepacb.result import Result
from edgepacb.sensor.connection import Credentials
from edgepacb.sensor.queue import FrameQueue, Outcome, Tell, WhenFull
from edgepacb.sensor.sender import Sender
from edgepacb.sensor.spool import DiskSpool, Entry, Origin, Spool, charge
from edgepacb.system.logs import ThrottledLog

logger = logging.getLogger(__name__)

_Path: TypeAlias = str | PathLike[str] | None

_READ_AHEAD = 8 << 20  # enough to keep the link busy, for a source that can wait
_UNREAD_OUTCOMES = 10_000
_POLL = 0.1


@dataclass
class _Stream:
    """One call of `stream`, shared with its reader. A future for each frame would cost more than coding a digit."""

    outcomes: deque[Outcome] = field(default_factory=deque)
    owed: int = 0  # frames that were read, and whose outcomes the caller has yet to take
    ended: bool = False
    error: BaseException | None = None


class Agent:
    """A sensor: it sends frames to a server and gets their labels. It reconnects by itself, and threads may share it.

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

    _heeds_rejection = True  # a call raises when the server rejects this sensor, and does not wait for a change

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
        if spool_limit is not None and spool_limit <= 0:
            raise UsageError(f"the spool's limit must be a positive number of bytes, not {spool_limit}")
        key, server_key, spool = (None if path is None else Path(path) for path in (key, server_key, spool))
        keys, endpoint = Credentials.read(key, server_key), Endpoint.parse(server)
        if not endpoint.port:
            raise UsageError(f"{server} names no port; give the address that `edgepacb serve` printed")
        name = _checked_name(name) or socket.gethostname()
        self._timeout, self._bgr, self._on_result = timeout, bgr, on_result
        self._gathers = spool is not None or when_full == "drop"  # only the spool's limit holds a source back
        self._positions, self._floats = itertools.count(), FloatScale()
        store = DiskSpool(spool, spool_limit) if spool else Spool(spool_limit)
        if store.waiting:
            logger.info("%d frames from an earlier run are in the spool, and go first", store.waiting)
        self._queue = FrameQueue(store, when_full, self._hear, self._flush)
        self._lock = self._queue.changed
        self._sender = Sender(self._queue, endpoint, keys, name)
        self._sender.start()
        atexit.register(self._close_at_exit)

    def submit(
        self, frame: object, *, name: str | None = None, captured_at: float | datetime | None = None
    ) -> Future[Result]:
        """Accept a frame and return at once, also offline, unless the spool is full and `when_full` is "wait"."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # an accepted frame cannot be called back

        def tell(outcome: Outcome) -> None:
            if isinstance(outcome, Result):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)

        self._accept(self._copy(frame), next(self._positions), name, captured_at, tell)
        return future

    def classify(
        self, frame: object, *, name: str | None = None, captured_at: float | datetime | None = None
    ) -> Result:
        """Send one frame and wait for its label."""
        future = self.submit(frame, name=name, captured_at=captured_at)
        self._wait(future.done)
        return future.result()

    def stream(self, frames: Iterable[object]) -> Iterator[Result]:
        """The frames' results, in order, with many in flight.

        A frame that was dropped, or got no label, is logged and left out, so match results by `index`. If any got no
        label, the first one's FrameError is raised after the last result.
        `frames` is read on another thread, so that a slow camera does not hold back the last frame's label.
        """
        stream, first_failure, failures = _Stream(), None, ThrottledLog(logger)
        threading.Thread(target=self._read, args=(iter(frames), stream), name="edgepacb-reader", daemon=True).start()
        try:
            while outcomes := self._collect(stream):
                for outcome in outcomes:
                    if isinstance(outcome, Result):
                        yield outcome
                    elif not isinstance(outcome, FrameDroppedError):
                        first_failure = first_failure or outcome
                        failures.warn(str(outcome))
            if error := stream.error or first_failure:
                raise error
        finally:
            self._end(stream)

    def close(self) -> None:
        """Wait for the labels still owed, while they keep coming within the timeout, and disconnect."""
        try:
            with contextlib.suppress(AgentTimeoutError, RejectedError):
                self._drain()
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

    def _copy(self, frame: object) -> Frame:
        """Cameras reuse their buffers."""
        return as_frame(frame, bgr=self._bgr).copy()

    def _accept(
        self,
        frame: Frame,
        position: int,
        name: str | None = None,
        captured_at: float | datetime | None = None,
        tell: Tell | None = None,
        names: tuple[str, ...] = (),
        origin: Origin | None = None,
    ) -> None:
        spool = self._queue.spool
        fields = position, _checked_name(name), _checked_time(captured_at), self._floats.pin(frame), names
        self._wait(lambda: self._queue.put(Entry(spool.next_seq, spool.stream, *fields), origin, tell) or self._ending)

    def _pace(self, frame: Frame, ahead: Callable[[], int], *, patient: bool = False) -> None:
        """Hold a source that is too many frames `ahead` until it is half as many, so threads seldom trade places."""
        most = _UNREAD_OUTCOMES if self._gathers else max(1, _READ_AHEAD // charge(frame))
        if ahead() > most:
            self._wait(lambda: ahead() <= max(1, most // 2) or self._ending, patient=patient)

    def _drain(self) -> None:
        self._wait(lambda: not self._queue.unsettled or self._may_leave())

    def _wait(self, ready: Callable[[], object], *, patient: bool = False) -> None:
        """Until `ready()`, which runs under the lock. The timeout starts afresh whenever frames settle."""
        with self._lock:
            began = time.monotonic()
            timeout = math.inf if patient or self._timeout is None else self._timeout
            while not ready():
                if (rejection := self._sender.rejection) and self._heeds_rejection and not patient:
                    raise rejection.with_traceback(None)
                left = max(began, self._queue.settled_at) + timeout - time.monotonic()
                if left <= 0 or self._queue.closed:
                    cause = self._sender.trouble or "the server is slow or the link is; allow a longer timeout"
                    raise AgentTimeoutError(f"no label for {timeout:g} s: {cause}" if left <= 0 else "the agent closed")
                self._lock.wait(min(left, _POLL))

    def _read(self, frames: Iterator[object], stream: _Stream) -> None:
        def ahead() -> int:
            return 0 if stream.ended else len(stream.outcomes) if self._gathers else stream.owed

        try:
            for position, frame in enumerate(map(self._copy, frames)):
                with self._lock:
                    if stream.ended:
                        return
                    self._accept(frame, position, tell=stream.outcomes.append)
                    stream.owed += 1
                    if stream.owed == 1:
                        self._lock.notify_all()
                    self._pace(frame, ahead, patient=True)  # the caller may be what is slow, and has its own timeout
        except BaseException as error:  # raised to the caller, after the results that come before it
            stream.error = error
        finally:
            self._end(stream)

    def _collect(self, stream: _Stream) -> list[Outcome]:
        """The outcomes that have come, once there is one; none at the stream's end."""
        with self._lock:
            self._lock.wait_for(lambda: stream.owed or stream.ended)
            self._wait(lambda: stream.outcomes or not stream.owed)
            outcomes = [stream.outcomes.popleft() for _ in range(len(stream.outcomes))]
            stream.owed -= len(outcomes)
            self._lock.notify_all()
        return outcomes

    def _end(self, stream: _Stream) -> None:
        with self._lock:
            stream.ended = True
            self._lock.notify_all()

    def _close_at_exit(self) -> None:
        self.__exit__(getattr(sys, "last_type", None), None, None)

    def _abandon(self) -> None:
        atexit.unregister(self._close_at_exit)
        self._sender.stop()
        self._queue.close()

    # The `agent` command overrides what follows.

    _ending = False  # no wait for room goes on once this is set

    def _may_leave(self) -> bool:
        """Whether to stop waiting for the labels that are still owed."""
        return bool(self._queue.spool.durable and self._sender.trouble)

    def _hear(self, entry: Entry, outcome: Outcome) -> None:
        if isinstance(outcome, FrameError):
            if entry.stream != self._queue.spool.stream:  # an earlier run's, so no caller will learn of it
                logger.warning("%s", outcome)
        elif self._on_result:
            try:
                self._on_result(outcome)
            except Exception:
                logger.exception("on_result raised")

    def _flush(self) -> None:
        """The frames that were heard of are about to leave the spool."""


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
