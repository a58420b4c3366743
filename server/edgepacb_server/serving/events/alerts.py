"""Delivers each event's start and end at least once, in the background."""

import logging
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from edgepacb.system.background import in_background
from edgepacb.text import printable
from edgepacb_server.serving.events.receivers import Alert, DeclinedError, Recipient
from edgepacb_server.serving.events.table import UNFINISHED, Event, Owed

logger = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 10.0
_EVENTS_AT_ONCE = 100


class Courier:
    """One recipient's alerts. The table says which are owed until they have arrived, so no restart loses one."""

    def __init__(self, recipient: Recipient) -> None:
        self.recipient, self.trouble = recipient, ""
        self._job: Future[None] | None = None
        self._arrived: deque[Alert] = deque()  # and not yet noted in the table
        self._retry_at, self._pause = 0.0, FIRST_PAUSE
        self._newest = False  # they get every other try, so that no pile of refused ones holds them back

    def poll(self, sql: sqlite3.Connection, now: float, picture_of: Callable[[str], str | None]) -> None:
        """It commits."""
        done = self._job is None or self._job.done()
        self.note_arrivals(sql)
        if self._job and done:
            error, self._job = self._job.exception(), None
            self._report(f"alerts wait for {self.recipient.name}: {error}" if error else "")
            self._retry_at = now + self._pause if error else now
            self._newest = isinstance(error, DeclinedError) and not self._newest
            self._pause = min(2 * self._pause, LONGEST_PAUSE) if error else FIRST_PAUSE
        if done and now >= self._retry_at and (alerts := self._owed(sql, picture_of)):
            self._job = in_background(lambda: self._deliver(alerts))

    def note_arrivals(self, sql: sqlite3.Connection) -> None:
        """An event that has gone on and ended again meanwhile is still owed that end."""
        if arrived := list(self._arrived):
            sql.executemany(
                "UPDATE events SET owed = owed & ~?1 WHERE id = ?2 AND (?1 & ?3 OR ended_at IS ?4)",
                [(each.owed, each.event.id, Owed.STARTS, each.event.ended_at) for each in arrived],
            )
            sql.commit()
            for _ in arrived:
                self._arrived.popleft()

    def _owed(self, sql: sqlite3.Connection, picture_of: Callable[[str], str | None]) -> list[Alert]:
        start, end = self.recipient.owed & Owed.STARTS, self.recipient.owed & Owed.ENDS
        rows = sql.execute(
            f"""SELECT owed, {", ".join(Event._fields)} FROM events WHERE {UNFINISHED}
            AND (owed & ? OR owed & ? AND ended_at NOT NULL) ORDER BY recorded_at {"DESC" * self._newest} LIMIT ?""",
            (start, end, _EVENTS_AT_ONCE),
        ).fetchall()[:: -1 if self._newest else 1]
        lasting = f"SELECT feed, class_name FROM events WHERE {UNFINISHED} AND ended_at IS NULL"
        present, alerts = set(sql.execute(lasting) if rows else ()), []
        for owed, event in ((owed, Event(*fields)) for owed, *fields in rows):
            if owed & start:
                alerts.append(Alert(event, start, picture_of(event.id), present=True))
            if owed & end and event.ended_at is not None:
                alerts.append(Alert(event, end, picture_of(event.id), (event.feed, event.class_name) in present))
        return alerts

    def _deliver(self, alerts: list[Alert]) -> None:
        for alert in self.recipient.deliver(alerts):
            self._arrived.append(alert)

    def _report(self, trouble: str) -> None:
        if trouble != self.trouble:
            logger.log(logging.WARNING if trouble else logging.INFO, "%s", printable(trouble) or "alerts arrive again")
        self.trouble = trouble
