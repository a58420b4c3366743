"""Feeds: the named sources of frames, each with its counters. No two share a name."""

import logging
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from itertools import count
from typing import NamedTuple

from edgepacb.frames import Frame
from edgepacb.net.topics import SENSOR_PREFIX
from edgepacb.protocol.messages import Saving
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.bills import Bill
from edgepacb_server.serving.state import State

logger = logging.getLogger(__name__)

MAX_FEEDS = 10_000  # beyond these, the one that has been silent longest is forgotten


class Claim(NamedTuple):
    """A sensor's request for a feed's name."""

    sensor: str  # its public key, or where there are no keys the name that it gives
    sensor_name: str
    asked: str

    @property
    def owner(self) -> str:
        """A name, so that a sensor with a new key keeps its feeds. A broker's sensor cannot pose as one with a key."""
        return self.sensor if self.sensor.startswith(SENSOR_PREFIX) else self.sensor_name


@dataclass(slots=True)
class Counters:
    """A feed's totals since the server started, as the status and the metrics show them."""

    sessions: int = 0
    last_heard: float = 0.0  # Unix seconds; 0 if not since the server started
    frames: int = 0
    payload_bytes: int = 0
    message_bytes: int = 0  # all that it sent, before the transport's framing and encryption
    billed_bytes: int = 0  # both directions, with TCP/IP's headers
    backlog: int = 0
    dropped: int = 0
    failed: int = 0
    refused: int = 0
    audits: int = 0
    audit_flips: int = 0
    audit_bytes: int = 0  # with the looks and exact frames that steering and the tally fetched
    looks: int = 0


@dataclass(eq=False)
class Feed:
    """One named source of frames: a camera, a microphone, a logger."""

    name: str
    claim: Claim
    model: str = ""
    stream: bytes = b""  # its latest, which gets this feed again when it reconnects
    counters: Counters = field(default_factory=Counters)
    last_pair: tuple[int, Frame, Frame] | None = None  # a tick's time in ms, its base, and its look or exact frame
    bill: Bill = field(default_factory=Bill)
    saving: Saving = Saving.NOTHING
    up_since: float | None = None  # Unix seconds; None while it has no session, or its camera is down
    packets_under: Bundle | None = None  # that of its latest packet, which may be a former one

    def charge(self, size: int, now: float) -> None:
        self.counters.billed_bytes += size
        self.bill.add(size, now)


class Feeds:
    """Every feed that the server knows. A name stays with the sensor that had it first, across restarts too."""

    def __init__(self, state: State) -> None:
        self._state = state
        with state.database.transaction() as sql:
            rows = sql.execute("SELECT name, model, stream, sensor, sensor_name, asked FROM feeds").fetchall()
            bills = sql.execute("SELECT * FROM bills").fetchall()
        self.by_name = {name: Feed(name, Claim(*claim), model, stream) for name, model, stream, *claim in rows}
        self._saved_bills = {name: tuple(bill) for name, *bill in bills if name in self.by_name}
        for name, bill in self._saved_bills.items():
            self.by_name[name].bill = Bill(*bill)
        self._unsaved: set[str] = set()

    def candidates(self, claim: Claim) -> Iterator[Feed]:
        """The feeds that a claim may take, best first: `gate`, `gate-2` and so on, without others'. The last is new."""
        for number in count(1):
            name = claim.asked if number == 1 else f"{claim.asked}-{number}"
            if (feed := self.by_name.get(name)) is None:
                yield Feed(name, claim)
                return
            if (feed.claim.owner, feed.claim.asked) == (claim.owner, claim.asked):
                yield feed

    def open(self, claim: Claim, model: str) -> Feed:
        """The feed of a sensor that holds no session."""
        return self.take(next(self.candidates(claim)), claim, model, b"")

    def take(self, feed: Feed, claim: Claim, model: str, stream: bytes) -> Feed:
        """Give one of its candidates to a claim."""
        if feed.name not in self.by_name:
            self._add(feed)
        if (feed.claim, feed.model, feed.stream) != (claim, model, stream):
            feed.claim, feed.model, feed.stream = claim, model, stream
            self._unsaved.add(feed.name)
        return feed

    def save(self) -> None:
        if self._unsaved:
            with self._state.database.transaction() as sql:
                for name in self._unsaved:
                    if feed := self.by_name.get(name):
                        row = (name, feed.model, feed.stream, *feed.claim)
                        sql.execute("REPLACE INTO feeds VALUES (?, ?, ?, ?, ?, ?)", row)
                    else:
                        sql.execute("DELETE FROM feeds WHERE name = ?", (name,))
                        sql.execute("DELETE FROM bills WHERE feed = ?", (name,))
            self._unsaved.clear()

    def save_bills(self) -> None:
        bills = {name: astuple(feed.bill) for name, feed in self.by_name.items() if feed.bill.month}
        if changed := [(name, *bill) for name, bill in bills.items() if bill != self._saved_bills.get(name)]:
            with self._state.database.transaction() as sql:
                sql.executemany("REPLACE INTO bills VALUES (?, ?, ?, ?, ?, ?)", changed)
        self._saved_bills = bills

    def _add(self, feed: Feed) -> None:
        if len(self.by_name) >= MAX_FEEDS:
            gone = min(self.by_name.values(), key=lambda each: (each.counters.sessions, each.counters.last_heard))
            self._unsaved.add(self.by_name.pop(gone.name).name)
        self.by_name[feed.name] = feed
        self._unsaved.add(feed.name)
        if feed.name != feed.claim.asked:
            warning = f"another feed is called {feed.claim.asked}, so {feed.claim.sensor_name}'s becomes {feed.name}"
            logger.warning("%s. Give each its own name with --feed", printable(warning))
