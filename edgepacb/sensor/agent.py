"""The sensor, for programs that bring their own frames."""

import contextlib
import itertools
import logging
import math
import os
import socket
import threading
import time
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
from edgepacb.frames import FloatScale
from edgepacb.frames.footage import Shot
from edgepacb.frames.spec import checked_rate
from edgepacb.net.endpoints import DEFAULT_SERVER
from edgepacb.protocol.messages import Wants
from edgepacb.result import Result
from edgepacb.sensor.budget import Quota
from edgepacb.sensor.connection import Credentials
from edgepacb.sensor.entry import Entry, Origin, Picture, checked_name, checked_time
from edgepacb.sensor.exiting import at_exit
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.pending import Pending
from edgepacb.sensor.preparing import Preparer
from edgepacb.sensor.purse import Purse
from edgepacb.sensor.queue import FrameQueue, Outcome, Tell, WhenFull, call_back
from edgepacb.sensor.sender import Sender
from edgepacb.sensor.spool import Spool
from edgepacb.sensor.transports import choose_senders
from edgepacb.storage.files import state_folder
from edgepacb.system.logs import ThrottledLog
from edgepacb.system.workers import Workers

logger = logging.getLogger(__name__)

_Path: TypeAlias = str | PathLike[str] | None

_READ_AHEAD = 8 << 20  # enough to keep the link busy, for a source that can wait
_VIDEO_AHEAD = 64  # frames, since they share messages
_UNREAD_OUTCOMES = 10_000
_POLL = 0.1
_SENDER_SECONDS = 0.5  # that closing waits for the sender to end; it may be compiling a kernel


@dataclass
class _Stream:
    """One call of `stream`, shared with its reader. A future for each frame would cost more than coding a digit."""

    rate: int | None
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # by position, since a backlog's come late
    next: int = 0  # the position that the caller gets next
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
    budget: the billed bytes that it may spend, as in "5GB/month". Agents of a process that name the same one share it.
    ignore: rectangles (x1, y1, x2, y2), in shares of the picture, that are greyed out.
    name: what a server without keys calls this sensor; the host's name by default.
    bgr: colour frames are in OpenCV's order.
    threads: how many may code large frames; by default one a core, up to 4.
    on_result: called on the agent's own thread with each result, those of an earlier run's spooled frames too.
        It may call `submit` and `close`, but cannot wait for a label.
    """

    _heeds_rejection = True  # a call raises when the server rejects this sensor, and does not wait for a change
    _thins = True  # as a sender has it
    _wants_answers = True  # else it only learns that they are recorded
    _keeps = False  # it needs each frame as it was read, once that has its answer
    _budget_folder: Path | None = None  # else the spool's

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
        budget: str | None = None,
        ignore: Iterable[Iterable[float]] = (),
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
        make_senders = choose_senders(server, name, Credentials.read(key, server_key), policy, spool, one_way=one_way)
        self._timeout, self._bgr, self._on_result = timeout, bgr, on_result
        self._gathers = spool is not None or when_full == "drop"  # only the spool's limit holds a source back
        self._positions, self._floats = itertools.count(), FloatScale()
        self._pid, workers = os.getpid(), Workers(threads)
        self._preparer = Preparer(ignore, live=when_full == "drop", keeps=self._keeps)
        limit = None if budget is None else Quota.parse(budget)
        with contextlib.ExitStack() as opened:
            self._purse = Purse(limit, self._budget_folder or spool or state_folder()) if limit else Purse()
            opened.callback(self._purse.close)
            self._queue = FrameQueue(Spool(spool, spool_limit), when_full, self._hear, self._flush, spool_after)
            opened.callback(self._queue.close)
            opened.callback(workers.close)
            self._close_all = opened.pop_all().close
        if self._queue.unsettled:
            logger.info("%d frames from an earlier run are in the spool", self._queue.unsettled)
        self._lock = self._queue.changed
        stretches = [self._queue.live, self._queue.backlog][: 1 + self._queue.live_first]
        self._senders: list[Sender] = make_senders([Lane(self._queue, each, self._preparer) for each in stretches])
        self._sender = self._senders[0]
        self._preparer.policy = lambda: self._sender.policy
        for sender in self._senders:
            sender.workers, sender.feed, sender.model, sender.purse = workers, feed, model, self._purse
            sender.thins = self._thins
            sender.wants = (Wants.WHOLE if arrays else Wants.BRIEF) if self._wants_answers else Wants.NOTHING
            sender.start()
        self._cancel_exit = at_exit(lambda kind: self.__exit__(kind, None, None))

    @property
    def billed_bytes(self) -> int:
        """What an operator would bill for this agent so far: both directions, with TCP/IP's headers."""
        return self._purse.billed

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
        future = Pending(self._hurrying)
        self._put(self._entry(frame, next(self._positions), name, captured_at, sample_rate), future.tell)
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
            if os.getpid() == self._pid and threading.current_thread() not in self._senders:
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
        if waits and threading.current_thread() in self._senders:
            raise EdgepacbError("a callback cannot wait for labels, since its own thread gets them; use another thread")

    def _entry(
        self,
        given: object,
        position: int,
        name: str | None = None,
        captured_at: float | datetime | None = None,
        rate: int | None = None,
        names: tuple[str, ...] = (),
        shot: Shot | None = None,
        *,
        of_file: bool = False,
    ) -> Entry:
        """While the link is up, a file's still frames keep their originals, however far ahead it is read."""
        frame = self._floats.take(given, bgr=self._bgr)
        fields = position, checked_name(name), checked_time(captured_at), Picture(frame, None, shot)
        entry = Entry(0, b"", *fields, names, checked_rate(rate))
        self._preparer.prepare(
            entry, expendable=not (of_file and self._queue.spool.durable and not self._sender.trouble)
        )
        return entry

    def _put(self, entry: Entry, tell: Tell | None = None, origin: Origin | None = None) -> None:
        self._wait(lambda: self._queue.put(entry, origin, tell) or self._ending)

    def _pace(self, entry: Entry, ahead: Callable[[], int], *, patient: bool = False) -> None:
        """Hold a source that is too many frames `ahead` until it is half as many, so threads seldom trade places."""
        most = (
            _UNREAD_OUTCOMES
            if self._gathers
            else max(_VIDEO_AHEAD * bool(entry.motion), _READ_AHEAD // entry.charge, 1)
        )
        if ahead() > most:
            self._wait(
                lambda: ahead() <= max(1, most // 2) or self._ending, patient=patient, hurry=lambda: not entry.motion
            )

    @contextlib.contextmanager
    def _hurrying(self, callers: int = 1) -> Iterator[None]:
        with self._lock:
            self._sender.hurry(callers)
        try:
            yield
        finally:
            with self._lock:
                self._sender.hurry(-callers)

    def _drain(self) -> None:
        self._wait(lambda: not self._queue.unsettled or self._may_leave())

    def _wait(
        self, ready: Callable[[], object], *, patient: bool = False, hurry: Callable[[], bool] = lambda: True
    ) -> None:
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
                    cause = self._sender.cause
                    raise AgentTimeoutError(f"no label for {timeout:g} s: {cause}" if left <= 0 else "the agent closed")
                with self._hurrying(hurry()):
                    self._lock.wait(min(left, _POLL))

    def _read(self, frames: Iterator[object], stream: _Stream) -> None:
        def ahead() -> int:
            return 0 if stream.ended else len(stream.outcomes) if self._gathers else stream.owed - self._queue.resting

        try:
            for position, frame in enumerate(frames):
                entry = self._entry(frame, position, rate=stream.rate)
                with self._lock:
                    if stream.ended:
                        return
                    self._put(entry, partial(stream.outcomes.__setitem__, position))
                    stream.owed += 1
                    if stream.owed == 1:
                        self._lock.notify_all()
                    self._pace(entry, ahead, patient=True)  # the caller may be what is slow, and has its own timeout
        except BaseException as error:  # raised to the caller, after the results that come before it
            stream.error = error
        finally:
            self._end(stream)

    def _collect(self, stream: _Stream) -> list[Outcome]:
        """The outcomes that have come, once there is one; none at the stream's end."""
        with self._lock:
            self._lock.wait_for(lambda: stream.owed or stream.ended)
            self._wait(lambda: stream.next in stream.outcomes or not stream.owed, hurry=lambda: stream.ended)
            outcomes = []
            while outcome := stream.outcomes.pop(stream.next, None):
                outcomes.append(outcome)
                stream.next += 1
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
        for sender in self._senders:
            sender.stop()
        if threading.current_thread() in self._senders:  # it has yet to finish with the frame that it is telling of
            threading.Thread(target=self._finish, name="edgepacb-closer").start()
        else:
            self._finish()

    def _finish(self) -> None:
        for sender in self._senders:
            if sender is not threading.current_thread():
                sender.join(_SENDER_SECONDS)
        self._close_all()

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
