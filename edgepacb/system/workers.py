"""Threads that fit and code frames side by side. The kernels and the image libraries run without the GIL."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Queue
from typing import TypeVar

from edgepacb.errors import UsageError

_In = TypeVar("_In")
_Out = TypeVar("_Out")

DEFAULT_THREADS = 4  # at most, since each has a workspace of its own

_WORTH_A_THREAD = 1 << 14  # samples; a smaller frame is coded before another thread could take the GIL
_AHEAD = 2  # jobs for each thread


class Workers:
    """Some threads, which start when they are first needed. With one, all work is done by whoever asks for it."""

    def __init__(self, threads: int | None = None) -> None:
        if threads is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
            threads = min(cores or 1, DEFAULT_THREADS)
        if not (isinstance(threads, int) and threads > 0):
            raise UsageError(f"--threads is {threads!r}; give a whole number from 1 up")
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "edgepacb-worker")

    def suit(self, samples: int) -> bool:
        """Whether frames of this size gain from them."""
        return self._threads > 1 and samples >= _WORTH_A_THREAD

    def start_all(self, jobs: Sequence[Callable[[], _Out]], samples: int) -> Sequence[Callable[[], _Out]]:
        """For each job, a function that gives its result or raises its error. A lone job is left to the caller."""
        return list(map(self._start, jobs)) if len(jobs) > 1 and self.suit(samples) else jobs

    def map(self, work: Callable[[_In], _Out], items: Iterable[_In], samples: int) -> Iterator[_Out]:
        """`work` on each frame, in order. Few are read ahead, and a source that stalls holds no result back."""
        if not self.suit(samples):
            yield from map(work, items)
            return
        started: Queue[Callable[[], _Out] | BaseException | None] = Queue(_AHEAD * self._threads)

        def read() -> None:
            try:
                for item in items:
                    started.put(self._start(partial(work, item)))
                started.put(None)
            except BaseException as error:  # raised to the caller, after the results that come before it
                started.put(error)

        threading.Thread(target=read, name="edgepacb-reader", daemon=True).start()
        while result := started.get():
            if isinstance(result, BaseException):
                raise result
            yield result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, job: Callable[[], _Out]) -> Callable[[], _Out]:
        try:
            return self._pool.submit(job).result
        except RuntimeError:  # the interpreter is exiting, and an agent is sending its last frames
            return job
