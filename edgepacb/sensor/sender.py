"""The thread that carries the queue's frames away, connection after connection, over whatever transport."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing

from edgepacb.errors import EdgepacbError, ProtocolError, RejectedError
from edgepacb.net.backoff import Backoff
from edgepacb.protocol.messages import Wants
from edgepacb.protocol.sensor import EncodingError, Receipt
from edgepacb.sensor.queue import FrameQueue
from edgepacb.system.doorbell import Doorbell
from edgepacb.system.workers import Workers
from edgepacb.text import printable

logger = logging.getLogger(__name__)

TICK = 0.5  # the longest that the loop sleeps


class Sender(threading.Thread, ABC):
    """The sending thread. It holds no frame between connections: the queue gives again whatever got no answer."""

    silence = "the server is slow or the link is; allow a longer timeout"  # the likely cause, if no other is known

    def __init__(self, queue: FrameQueue, url: str) -> None:
        super().__init__(name="edgepacb-sender", daemon=True)
        self.trouble = ""  # why frames are not moving, in words
        self.rejection: EdgepacbError | None = None  # set while trying again is unlikely to help
        self.connected = False
        self.turned_at = time.monotonic()  # when the loop last went round, connected or not
        self.workers = Workers(1)  # which fit and code its frames; the agent gives it more
        self.feed = self.model = ""  # names for the server; empty ones leave the choice to it
        self.wants = Wants.BRIEF
        self._queue, self._url = queue, url
        self._stopping = threading.Event()
        self._backoff = Backoff()
        self._suspects: set[int] = set()  # frames whose encoder has raised once, perhaps for want of memory
        self._doorbell = Doorbell()
        queue.on_frame = self._doorbell.ring

    def stop(self) -> None:
        self._stopping.set()
        self._doorbell.ring()

    def hurry(self, callers: int) -> None:
        """So many more, or fewer, are blocked until answers come. The queue's lock is held."""

    def run(self) -> None:
        with closing(self._queue), closing(self._doorbell), closing(self.workers):
            while not self._stopping.is_set():
                began = time.monotonic()
                try:
                    self._connect()
                except EncodingError as error:
                    self._blame(error)
                except Exception as error:  # whatever it was, the frames are still there, and deserve another try
                    if not self._stopping.is_set():
                        self._report(error)
                    self.connected = False
                    self._pause(self._backoff.pause_after(time.monotonic() - began))

    @abstractmethod
    def _connect(self) -> None:
        """Make one connection, and send on it until it fails or the thread must stop. To return is to retry at once."""

    def _turn(self) -> None:
        self._queue.tick()
        self.turned_at = time.monotonic()

    def _settle(self, answers: Mapping[int, Receipt | str]) -> None:
        if answers:
            self._backoff.reset()
            self._queue.settle(answers)

    def _blame(self, error: EncodingError) -> None:
        self._suspects ^= {error.seq}
        if error.seq not in self._suspects:
            self._settle({error.seq: str(error)})

    def _report(self, error: Exception) -> None:
        if not isinstance(error, EdgepacbError):
            logger.error("unexpected error; the frames are kept", exc_info=error)
        cause = f"the server broke the protocol: {error}" if isinstance(error, ProtocolError) else str(error)
        self._set_trouble(f"{self._url}: {cause}")
        self.rejection = RejectedError(self.trouble) if isinstance(error, RejectedError) else None

    def _set_trouble(self, trouble: str) -> None:
        trouble = printable(trouble)
        if trouble and trouble != self.trouble:
            logger.warning("%s", trouble)
        self.trouble = trouble

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not self._stopping.wait(min(left, TICK)):
            self._turn()
