"""The thread that carries a lane's frames away, connection after connection, over whatever transport."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing

from edgepacb.errors import EdgepacbError, ProtocolError, RejectedError
from edgepacb.net.backoff import Backoff
from edgepacb.net.billing import in_words
from edgepacb.policy import Policy
from edgepacb.protocol.messages import TYPICAL_WELCOME_BYTES, Wants
from edgepacb.protocol.sensor import EncodingError, Receipt
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.originals import Originals
from edgepacb.sensor.purse import Purse
from edgepacb.system.doorbell import Doorbell
from edgepacb.system.workers import Workers
from edgepacb.text import printable

logger = logging.getLogger(__name__)

TICK = 0.5  # the longest that the loop sleeps

_CONNECTING_BYTES = 3000  # for a handshake
_SPENT = "the budget is spent for now, so frames wait"


class Sender(threading.Thread, ABC):
    """The sending thread. It holds no frame between connections: the lane gives again whatever got no answer."""

    silence = "the server is slow or the link is; allow a longer timeout"  # the likely cause, if no other is known

    def __init__(self, lane: Lane, url: str) -> None:
        super().__init__(name="edgepacb-sender", daemon=True)
        self.trouble = ""  # why frames are not moving, in words
        self.rejection: EdgepacbError | None = None  # set while trying again is unlikely to help
        self.connected = False
        self.turned_at = time.monotonic()  # when the loop last went round, connected or not
        # The agent sets these before it starts the thread.
        self.workers = Workers(1)  # which fit and code its frames
        self.feed = self.model = ""  # names for the server; empty ones leave the choice to it
        self.purse = Purse()
        self.thins = True  # a budget may hold back the pictures of a video's fresh frames; else they wait for it
        self.wants = Wants.BRIEF
        self._lane, self._queue, self._url = lane, lane.queue, url
        self.originals: Originals | None = None  # which the server may ask for
        self._stopping = threading.Event()
        self._backoff = Backoff()
        self._suspects: set[int] = set()  # frames whose encoder has raised once, perhaps for want of memory
        self._doorbell = Doorbell()
        lane.stretch.wake = self._doorbell.ring

    @property
    @abstractmethod
    def policy(self) -> Policy | None:
        """The one that frames will most likely be sent under. Any thread may ask."""

    @property
    def cause(self) -> str:
        """Why no answers come, as far as it can tell."""
        return self.trouble or (self.silence if self.purse.in_credit() else _SPENT)

    def stop(self) -> None:
        self._stopping.set()
        self._doorbell.ring()

    def hurry(self, callers: int) -> None:
        """So many more, or fewer, are blocked until answers come. The queue's lock is held."""

    def run(self) -> None:
        with closing(self._doorbell):
            while self._is_needed():
                began = time.monotonic()
                try:
                    welcome = 0 if self.policy else TYPICAL_WELCOME_BYTES
                    self._afford(int(min(_CONNECTING_BYTES + welcome, self.purse.largest)), paced=True)
                    self._connect()
                except EncodingError as error:
                    self._blame(error)
                except Exception as error:  # whatever it was, the frames are still there, and deserve another try
                    if not self._stopping.is_set():
                        self._report(error)
                    self.connected = False
                    self._pause(self._backoff.pause_after(time.monotonic() - began, rejected=bool(self.rejection)))

    @abstractmethod
    def _connect(self) -> None:
        """Make one connection, and send on it until it fails or the thread must stop. To return is to retry at once."""

    def _is_needed(self) -> bool:
        """Wait until there is cause to connect. False once the thread must stop."""
        return not self._stopping.is_set()

    def _turn(self) -> None:
        self._queue.tick()
        self.turned_at = time.monotonic()

    def _afford(self, size: int, *, paced: bool = False) -> None:
        """Wait until the budget has room for so many billed bytes."""
        if size > self.purse.largest:
            raise RejectedError(f"a message of {in_words(size)} can never fit the budget; give it a longer period")
        while not (self.purse.allows(size) and (not paced or self.purse.in_credit())):
            if self._stopping.is_set():
                raise EdgepacbError(_SPENT)
            self._pause(TICK / 5)

    def _settle(self, answers: Mapping[int, Receipt | str]) -> None:
        if answers:
            self._backoff.reset()
            self._lane.settle(answers)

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
