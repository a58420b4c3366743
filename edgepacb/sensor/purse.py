"""A feed's billed bytes and its share of the sensor's budget, which is kept on disk."""

import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from edgepacb.errors import StorageError
from edgepacb.sensor.budget import Budget, Quota
from edgepacb.storage.database import Database, Schema
from edgepacb.storage.files import private_folder
from edgepacb.system.logs import ThrottledLog

logger = logging.getLogger(__name__)

COARSEST = 3

_SCHEMA = Schema("budget", b"epBU", 1, "CREATE TABLE budget (state TEXT NOT NULL)", exclusive=True, reserve=64 << 10)
_MOST_AHEAD = 256_000  # bytes that are written down before they are spent, and so are lost with a crash
_COARSER_SECONDS, _FINER_SECONDS = 5.0, 60.0  # between changes of quality, each of which costs a keyframe


class Moment(NamedTuple):
    """A time that the next run can compare with its own."""

    boot: str  # empty where the system does not say
    uptime: float
    date: float  # as saved, the latest that was ever seen, so a date that jumps to and fro gains time only once

    @classmethod
    def now(cls) -> Self:
        boot = ""
        with suppress(OSError):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return cls(boot, time.monotonic(), time.time())

    def since(self, earlier: "Moment", longest_unseen: float) -> float:
        """Seconds. The date may be wrong, so it counts only across a reboot, and only up to `longest_unseen`."""
        if self.boot and self.boot == earlier.boot:
            return max(self.uptime - earlier.uptime, 0.0)
        return max(min(self.date - earlier.date, longest_unseen), self.uptime if self.boot else 0.0)


class _SavedBudget:
    """A budget and its file. The file is always ahead of the spending, so no crash forgets a byte."""

    open: ClassVar[dict[Quota, "_SavedBudget"]] = {}  # all the agents of a process that name one budget share it
    lock: ClassVar = threading.RLock()

    def __init__(self, limit: Quota, folder: Path, clock: Callable[[], Moment]) -> None:
        private_folder(folder)
        self.feeds, self._clock, self._at = 0, clock, clock()
        self._troubles = ThrottledLog(logger)
        try:
            self._database = Database(folder / f"budget-{limit.seconds:.0f}s.db", _SCHEMA)
        except StorageError as error:
            raise StorageError(f"{error}. To share one budget, give all the sources to one agent") from None
        with self._database.transaction() as sql:
            row = sql.execute("SELECT state FROM budget").fetchone()
        self.budget = Budget(limit)
        if row:
            saved_at, packed = json.loads(row[0])
            self.budget = Budget.unpack(limit, packed)
            self.budget.wait(self._at.since(Moment(*saved_at), limit.longest_unseen))
            self._at = self._at._replace(date=max(self._at.date, Moment(*saved_at).date))
        self._ahead = 0.0

    def current(self, uptime: float) -> Budget:
        self.budget.wait(max(uptime - self._at.uptime, 0.0))
        self._at = self._at._replace(uptime=max(uptime, self._at.uptime))
        return self.budget

    def spend(self, feed: object, size: int) -> None:
        self.budget.spend(feed, size)
        self._ahead -= size
        if self._ahead < 0:
            self.save(min(self.budget.capacity, _MOST_AHEAD))

    def save(self, ahead: float) -> None:
        self._at = self._at._replace(date=max(self._at.date, self._clock().date))
        try:
            with self._database.transaction() as sql:
                state = json.dumps([self._at, self.budget.pack(ahead)])
                sql.execute("REPLACE INTO budget (rowid, state) VALUES (1, ?)", (state,))
            self._ahead = ahead
        except StorageError as error:
            self._troubles.warn(f"a restart would forget what the budget has spent: {error}")

    def close(self) -> None:
        self.save(0)
        self._database.close()


class Purse:
    """What one feed has been billed, and what it may spend now. Threads may share it."""

    def __init__(
        self,
        limit: Quota | None = None,
        folder: Path = Path(),
        clock: Callable[[], Moment] = Moment.now,
        uptime: Callable[[], float] = time.monotonic,
    ) -> None:
        self.limit, self.billed = limit, 0
        self._uptime, self._account = uptime, None
        self._coarseness: int | None = None
        self._changed_at = self._short_at = uptime()
        if limit:
            with _SavedBudget.lock:
                self._account = _SavedBudget.open[limit] = _SavedBudget.open.get(limit) or _SavedBudget(
                    limit, folder, clock
                )
                self._account.feeds += 1
                self._account.current(uptime()).join(self)

    @property
    def largest(self) -> float:
        """The most bytes that `allows` ever will."""
        return self._account.budget.largest if self._account else float("inf")

    def spend(self, size: int) -> None:
        with _SavedBudget.lock:
            self.billed += size
            if self._account and size:
                self._account.current(self._uptime())
                self._account.spend(self, size)

    def allows(self, size: int) -> bool:
        """Whether the limit has room for so many bytes now. Nothing may be sent otherwise."""
        with _SavedBudget.lock:
            return not self._account or self._account.current(self._uptime()).allows(size)

    def in_credit(self, owing: int = 0) -> bool:
        """Whether a live frame may go now at an even pace, after so many bytes that are yet to be sent."""
        return self._fullness(owing) > 0

    def can_spare(self, size: int = 0) -> bool:
        """Whether so many bytes can go to what live frames come before: an audit, the backlog, a clip."""
        return self._fullness(size) >= 0.5

    def coarseness(self, frame_bytes: int) -> int:
        """By how many steps, up to COARSEST, a video should now be coded more coarsely. Ask for each frame."""
        if not self._account:
            return 0
        now, fullness = self._uptime(), self._fullness(0)
        if self._coarseness is None:  # one fine keyframe may take all that a small budget can save up
            self._coarseness = COARSEST if 4 * self._account.budget.share < frame_bytes else 0
        if fullness < 0.4:
            self._short_at = now
        if fullness < 0.25 and now > self._changed_at + _COARSER_SECONDS and self._coarseness < COARSEST:
            self._coarseness, self._changed_at = self._coarseness + 1, now
        elif now > max(self._short_at, self._changed_at) + _FINER_SECONDS and self._coarseness:
            self._coarseness, self._changed_at = self._coarseness - 1, now
        return self._coarseness

    def close(self) -> None:
        with _SavedBudget.lock:
            account, self._account = self._account, None
            if account:
                account.current(self._uptime()).leave(self)
                account.feeds -= 1
                if not account.feeds:
                    _SavedBudget.open.pop(account.budget.limit).close()

    def _fullness(self, less: int) -> float:
        """The share of its most that the feed's credit would be, after so many bytes."""
        with _SavedBudget.lock:
            if not self._account:
                return 1.0
            budget = self._account.current(self._uptime())
            return (budget.credit(self) - less) / budget.share if budget.allows(less) else 0.0
