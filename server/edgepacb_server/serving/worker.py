"""A model's worker: the frames that wait for it, and the thread that judges them, off the serving loop."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.replay import batch_size
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.serving.judging import judge

RETRY_SECONDS = 1.0
_BATCH_SECONDS = 0.2  # batches are sized to take about this long, so that no feed waits long for its turn
_MIN_QUOTA = 32  # a reply costs the link a message, so it should cover more than a frame or two
_PROBE_SECONDS = 10.0
_PROBE_SHARE = 0.1  # of the time, at most, for a slow model


class Worker:
    """One batch at a time, of all a model's feeds in turn. All its methods are for the loop's thread.

    The model also runs on its probes, even while idle, so that one that fails or was swapped is noticed.
    """

    def __init__(self, on_done: Callable[[], None]) -> None:
        self.error: Exception | None = None  # why frames wait
        self.began_at = math.inf  # of the job that is running
        self._on_done = on_done
        self._waiting: dict[Feed, deque[IncomingFrame]] = {}  # in the order of their turn
        self._batch: list[IncomingFrame] = []
        self._judged = False
        self._size = 4
        self._probe_at: float | None = None
        self._jobs = SimpleQueue[tuple[Predictor, float, bool] | None]()
        threading.Thread(target=self._run, name="edgepacb-model", daemon=True).start()

    @property
    def busy(self) -> bool:
        return bool(self._batch or self._waiting)

    @property
    def judged(self) -> list[IncomingFrame]:
        """The batch, once it is judged and until it is released."""
        return self._batch if self._judged and self.began_at == math.inf else []

    def add(self, incoming: IncomingFrame) -> None:
        """A sensor that connects again sends its frames again, so those of its old session must not pile up."""
        frames = self._waiting.setdefault(incoming.feed, deque())
        if frames and frames[-1].carrier.closed:
            frames = self._waiting[incoming.feed] = deque(each for each in frames if not each.carrier.closed)
        frames.append(incoming)

    def release(self) -> None:
        self._batch, self._judged = [], False

    def start(self, predictor: Predictor, now: float) -> None:
        """Begin the next job, if the thread is free and one is due."""
        if self.began_at < math.inf or self._judged:
            return
        self._probe_at = self._probe_at or now + _PROBE_SECONDS
        probe = now >= self._probe_at
        if not self.error:
            self._batch = self._take()
        if probe or (self._batch and not self.error):
            self.began_at = now
            self._jobs.put((predictor, now, probe))

    def close(self) -> None:
        self._jobs.put(None)

    def _take(self) -> list[IncomingFrame]:
        batch: list[IncomingFrame] = []
        quota = max(self._size // max(len(self._waiting), 1), _MIN_QUOTA)
        while self._waiting and (room := self._size - len(batch)) > 0:
            frames = self._waiting.pop(feed := next(iter(self._waiting)))
            taken = [frames.popleft() for _ in range(min(len(frames), quota, room))]
            batch += (incoming for incoming in taken if not incoming.carrier.closed)
            if frames:
                self._waiting[feed] = frames
        return batch

    def _run(self) -> None:
        while job := self._jobs.get():
            predictor, now, probe = job
            began = time.monotonic()
            try:
                if probe:
                    predictor.verify()
                    self._probe_at = now + max(_PROBE_SECONDS, (time.monotonic() - began) / _PROBE_SHARE)
                if self._batch:
                    self._judge(predictor)
                self.error = None
            except Exception as error:  # whatever it was, the frames are kept, and the loop says why they wait
                self.error = error if isinstance(error, ModelError) else ModelError(repr(error))
                self._probe_at = now + time.monotonic() - began + RETRY_SECONDS
            self.began_at = math.inf
            self._on_done()

    def _judge(self, predictor: Predictor) -> None:
        began = time.monotonic()
        judge(self._batch, predictor)
        affordable = int(_BATCH_SECONDS * len(self._batch) / max(time.monotonic() - began, 1e-6))
        self._size = max(1, min(max(affordable, self._size // 2), batch_size(predictor.spec)))
        self._judged = True
