"""The sensor, for programs that bring their own frames."""

import contextlib
import itertools
import logging
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Self, TypeAlias

from edgepacb.errors import AgentTimeoutError, EdgepacbError, FrameDroppedError, FrameError, RejectedError, UsageError
from edgepacb.frames import FloatScale, Frame, as_frame
from edgepacb.frames.spec import checked_rate
from edgepacb.net.endpoints import DEFAULT_SERVER
from edgepacb.protocol.messages import Wants
from edgepacb.result import Result
from edgepacb.sensor.connection import Credentials
from edgepacb.sensor.entry import ENTRY_OVERHEAD, Entry, Origin, checked_name, checked_time
from edgepacb.sensor.exiting import at_exit
from edgepacb.sensor.queue import FrameQueue, Outcome, Tell, WhenFull, call_back
from edgepacb.sensor.spool import Spool
from edgepacb.sensor.transports import choose_sender
from edgepacb.system.logs import ThrottledLog
from edgepacb.system.workers import Workers

logger = logging.getLogger(__name__)

_Path: TypeAlias = str | PathLike[str] | None

_READ_AHEAD = 8 << 20  # enough to keep the link busy, for a source that can wait
_UNREAD_OUTCOMES = 10_000
_POLL = 0.1
_SENDER_SECONDS = 0.5  # that closing waits for the sender to end; it may be compiling a kernel


@dataclass
class _Stream:
    """One call of `stream`, shared with its reader. A future for each frame would cost more than coding a digit."""

    rate: int | None
    outcomes: deque[Outcome] = field(default_factory=deque)
    owed: int = 0  # frames that were read, and whose outcomes the caller has yet to take
    ended: bool = False
    error: BaseException | None = None


class Agent:
    """A sensor: it sends frames to a server and gets their labels. It reconnects by itself, and threads may share it.

    >>> with Agent("tcp://127.0.0.1:5555") as agent:  # doctest: +SKIP
    ...     print(agent.classify(frame).label)

    feed: the name of this source of frames, in the server's results; the sensor's own name by default.
    model: which of the server's models answers, if it has several.
    arrays: also get back the answers that are arrays of over 256 bytes, such as embeddings and masks.
    key, server_key: the sensor's .key file and the server's .pub file, from `edgepacb keygen`.
    policy: the file from `edgepacb export`, for a `server` that is a broker: mqtt://HOST:1883/TOPIC.
    one_way: through a broker, expect no reply. A frame is done once the broker has it, and its result has no answer.
    spool: a folder. A frame is on disk before `submit` returns, and a later agent on that folder sends what is left.
    timeout: seconds that a call waits while no label comes, before an AgentTimeoutError. None waits for ever.
    spool_limit: bytes of frames held; 1 GiB on disk, 64 MiB in memory.
    spool_after: seconds that a frame waits in memory for its label before it is written. A crash loses those frames.
    when_full: "wait" for room, or "drop" the oldest frame not yet sent.
    name: what a server without keys calls this sensor; the host's name by default.
    bgr: colour frames are in OpenCV's order.
    threads: how many may code large frames; by default one a core, up to 4.
    on_result: called on the agent's own thread with each result, those of an earlier run's spooled frames too.
        It may call `submit` and `close`, but cannot wait for a label.
    """

    _heeds_rejection = True  # a call raises when the server rejects this sensor, and does not wait for a change

    def __init__(
        self,
        server: str = DEFAULT_SERVER,
        *,
        feed: str | None = None,
        model: str | None = None,
        arrays: bool = False,
        key: _Path = None,
        server_key: _Path = None,
        policy: _Path = None,
        one_way: bool = False,
        spool: _Path = None,
        timeout: float | None = 60.0,
        spool_limit: int | None = None,
        spool_after: float = 0.0,
        when_full: WhenFull = "wait",
        name: str | None = None,
        bgr: bool = False,
        threads: int | None = None,
        on_result: Callable[[Result], object] | None = None,
    ) -> None:
        if when_full not in ("wait", "drop"):
            raise UsageError(f"when_full is {when_full!r}; use 'wait' or 'drop'")
        if timeout is not None and not timeout > 0:
            raise UsageError(f"the timeout is {timeout}; give a positive number of seconds, or None")
        if spool_limit is not None and spool_limit <= 0:
            raise UsageError(f"the spool's limit must be a positive number of bytes, not {spool_limit}")
        if not 0 <= spool_after < math.inf or (spool_after and spool is None):
            raise UsageError(f"cannot spool after {spool_after} s; give a number of seconds from 0 up, and a spool")
        key, server_key, policy, spool = (None if p is None else Path(p) for p in (key, server_key, policy, spool))
        name = checked_name(name) or socket.gethostname()
        feed, model = checked_name(feed) or "", checked_name(model) or ""
        make_sender = choose_sender(server, name, Credentials.read(key, server_key), policy, spool, one_way=one_way)
        self._timeout, self._bgr, self._on_result = timeout, bgr, on_result
        self._gathers = spool is not None or when_full == "drop"  # only the spool's limit holds a source back
        self._positions, self._floats = itertools.count(), FloatScale()
        self._pid, workers = os.getpid(), Workers(threads)
        store = Spool(spool, spool_limit, spool_after)
        if store.count:
            logger.info("%d frames from an earlier run are in the spool", store.count)
        self._queue = FrameQueue(store, when_full, self._hear, self._flush)
        self._lock = self._queue.changed
        self._sender = make_sender(self._queue)
        self._sender.workers, self._sender.feed, self._sender.model = workers, feed, model
        self._sender.wants = Wants.WHOLE if arrays else Wants.BRIEF
        self._sender.start()
        self._cancel_exit = at_exit(lambda kind: self.__exit__(kind, None, None))

    def submit(
        self,
        frame: object,
        *,
        name: str | None = None,
        captured_at: float | datetime | None = None,
        sample_rate: int | None = None,
    ) -> Future[Result]:
        """Accept a frame and return at once, also offline, unless the spool is full and `when_full` is "wait"."""
        self._check_caller(waits=False)
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # an accepted frame cannot be called back

        def tell(outcome: Outcome) -> None:
            if isinstance(outcome, Result):
                future.set_result(outcome)
            else:
                future.set_exception(outcome)

        self._accept(self._copy(frame), next(self._positions), name, captured_at, tell, rate=sample_rate)
        return future

    def classify(
        self,
        frame: object,
        *,
        name: str | None = None,
        captured_at: float | datetime | None = None,
        sample_rate: int | None = None,
    ) -> Result:
        """Send one frame and wait for its label."""
        self._check_caller(waits=True)
        future = self.submit(frame, name=name, captured_at=captured_at, sample_rate=sample_rate)
        self._wait(future.done)
        return future.result()

    def stream(self, frames: Iterable[object], *, sample_rate: int | None = None) -> Iterator[Result]:
        """The frames' results, in order, with many in flight.

        A frame that was dropped, or got no label, is logged and left out, so match results by `index`. If any got no
        label, the first one's FrameError is raised after the last result.
        `frames` is read on another thread, so that a slow camera does not hold back the last frame's label.
        """
        self._check_caller(waits=True)
        stream, first_failure, failures = _Stream(checked_rate(sample_rate)), None, ThrottledLog(logger)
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
            if os.getpid() == self._pid and threading.current_thread() is not self._sender:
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

    def _check_caller(self, *, waits: bool) -> None:
        if os.getpid() != self._pid:
            raise EdgepacbError("this agent was made before fork(); make one in each process, each with its own spool")
        if waits and threading.current_thread() is self._sender:
            raise EdgepacbError("a callback cannot wait for labels, since its own thread gets them; use another thread")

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
        rate: int | None = None,
    ) -> None:
        spool = self._queue.spool
        fields = position, checked_name(name), checked_time(captured_at), self._floats.pin(frame), names
        entry = partial(Entry, rate=checked_rate(rate))
        self._wait(lambda: self._queue.put(entry(spool.next_seq, spool.stream, *fields), origin, tell) or self._ending)

    def _pace(self, frame: Frame, ahead: Callable[[], int], *, patient: bool = False) -> None:
        """Hold a source that is too many frames `ahead` until it is half as many, so threads seldom trade places."""
        most = _UNREAD_OUTCOMES if self._gathers else max(1, _READ_AHEAD // (frame.nbytes + ENTRY_OVERHEAD))
        if ahead() > most:
            self._wait(lambda: ahead() <= max(1, most // 2) or self._ending, patient=patient)

    def _drain(self) -> None:
        self._wait(lambda: not self._queue.unsettled or self._may_leave())

    def _wait(self, ready: Callable[[], object], *, patient: bool = False, hurry: bool = True) -> None:
        """Until `ready()`, which runs under the lock. The timeout starts afresh whenever frames settle."""
        with self._lock:
            began = time.monotonic()
            timeout = math.inf if patient or self._timeout is None else self._timeout
            while not ready():
                self._check_caller(waits=True)
                if (rejection := self._sender.rejection) and self._heeds_rejection and not patient:
                    raise rejection.with_traceback(None)
                left = max(began, self._queue.settled_at) + timeout - time.monotonic()
                if left <= 0 or self._queue.closed:
                    cause = self._sender.trouble or self._sender.silence
                    raise AgentTimeoutError(f"no label for {timeout:g} s: {cause}" if left <= 0 else "the agent closed")
                self._sender.hurry(hurry)
                try:
                    self._lock.wait(min(left, _POLL))
                finally:
                    self._sender.hurry(-hurry)

    def _read(self, frames: Iterator[object], stream: _Stream) -> None:
        def ahead() -> int:
            return 0 if stream.ended else len(stream.outcomes) if self._gathers else stream.owed

        try:
            for position, frame in enumerate(map(self._copy, frames)):
                with self._lock:
                    if stream.ended:
                        return
                    self._accept(frame, position, tell=stream.outcomes.append, rate=stream.rate)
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
            self._wait(lambda: stream.outcomes or not stream.owed, hurry=stream.ended)
            outcomes = [stream.outcomes.popleft() for _ in range(len(stream.outcomes))]
            stream.owed -= len(outcomes)
            self._lock.notify_all()
        return outcomes

    def _end(self, stream: _Stream) -> None:
        with self._lock:
            stream.ended = True
            self._lock.notify_all()

    def _abandon(self) -> None:
        if os.getpid() != self._pid:  # the spool, the locks and the connection are the parent's
            return
        self._cancel_exit()
        self._queue.closed = True
        self._sender.stop()
        if threading.current_thread() is not self._sender:  # which closes the queue as it ends
            self._sender.join(_SENDER_SECONDS)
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
            call_back(self._on_result, outcome)

    def _flush(self) -> None:
        """The frames that were heard of are about to leave the spool."""
