"""The server's ledgers and their open audits, kept on disk so that nothing refills one."""

import heapq
import json
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from edgepacb.errors import StorageError
from edgepacb_server.bounds.ledger import Ledger, Promise, Stake
from edgepacb_server.serving.guarantee.state import StateStore

logger = logging.getLogger(__name__)

MAX_LEDGERS = 4096
MAX_OPEN_AUDITS = 100_000
FORFEIT_SECONDS = 900.0  # after which an audit that has not come back is debited as a flip

# A level is entered below its share of the capacity, and left at twice that, since each change costs a keyframe.
_LEVEL_SHARES = (0.3, 0.1, 0.02)
_MARKER = "ledger.json"


class AccountKey(NamedTuple):
    """A promise, and to whom it is made."""

    promise: Promise
    sensor: str | None  # None for all sensors together


@dataclass
class Account:
    """A ledger, with what the server has made of it."""

    ledger: Ledger
    since: float = field(default_factory=time.time)
    used_at: float = 0.0
    level: int = 0  # how far a video policy is tightened
    audits: int = 0  # settled
    flips: int = 0  # among those, with the ones that never came back

    @property
    def share(self) -> float:
        return self.ledger.balance / self.ledger.capacity

    def update_level(self) -> None:
        least, most = (sum(self.share < factor * share for share in _LEVEL_SHARES) for factor in (1, 2))
        self.level = min(max(self.level, least), most)


class OpenAudit(NamedTuple):
    """A stake's account, and the answer that it is a bet on."""

    key: AccountKey
    withheld: bytes
    due: float  # on the monotonic clock, so a restart gives sensors their full time to come back


class Accounts:
    """Every ledger of one state folder. They outlast bundles, and change only inside a `transaction`.

    A marker file beside the database counts the debits, which shows if the database is lost or set back.
    """

    def __init__(self, store: StateStore, used_before: bool) -> None:
        """`used_before` says that the results show answers under a ledger, which the state must then know of."""
        self.store = store
        self.by_key: dict[AccountKey, Account] = {}
        self._audits: dict[bytes, OpenAudit] = {}  # oldest first
        self._changed: set[AccountKey] = set()
        self._promised: str | None = None  # the running promise in words, or empty; None if there never was one
        self._opening = 1.0  # the share of its capacity with which a sensor's first ledger opens
        self._debits = 0
        self._stale = False  # a transaction failed, so memory is ahead of the disk
        with store.database.transaction() as sql:
            self._load(sql)
        self._marked = self._read_marker()
        if (used_before or self._marked >= 0) and (self._promised is None or self._marked > self._debits):
            self._empty()

    def begin(self, promised: str) -> None:
        """Note the promise that holds from now on, in words, or that none does. Any change is logged."""
        if promised and not self.store.lasting:
            raise StorageError(
                "a ledger needs a state that outlasts a restart; give --state a writable folder of this server's own"
            )
        if promised != (earlier := self._promised or ""):
            with self.transaction():
                self._promised = promised
            if earlier:
                sequel = f"It now promises {promised}" if promised else "No ledger follows it"
                logger.warning("the ledger's promise of %s ends here. %s. --slack B keeps one going", earlier, sequel)
        self._write_marker()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.store.database.transaction() as sql:
            if self._stale:
                self._load(sql)
            self._stale = True
            yield sql
            self._save(sql)
        self._stale = False

    def get(self, key: AccountKey) -> Account:
        """The account as it is, or as it would open: no fuller than that sensor's last under another promise."""
        if account := self.by_key.get(key):
            return account
        others = (account for each, account in self.by_key.items() if each.sensor == key.sensor)
        last = max(others, key=lambda account: account.used_at, default=None)
        account = Account(Ledger(key.promise, last.share if last else self._opening))
        account.update_level()
        return account

    def use(self, sql: sqlite3.Connection, key: AccountKey) -> Account:
        """The account, which this transaction will save."""
        self._changed.add(key)
        if key not in self.by_key:
            self.by_key[key] = self.get(key)
            self._evict(sql)
        return self.by_key[key]

    def open_audit(self, sql: sqlite3.Connection, key: AccountKey, frame: bytes, stake: Stake, withheld: bytes) -> None:
        self._audits[frame] = OpenAudit(key, withheld, time.monotonic() + FORFEIT_SECONDS)
        sql.execute("INSERT INTO stakes VALUES (?, ?, ?, ?, ?)", (frame, json.dumps(key), *stake, withheld))

    def withheld(self, frame: bytes) -> bytes | None:
        """The answer that the frame's open audit is about, if it has one."""
        return audit.withheld if (audit := self._audits.get(frame)) else None

    def settle(self, sql: sqlite3.Connection, frame: bytes, flipped: bool) -> None:
        """Close the frame's audit, if it is still open."""
        if audit := self._audits.pop(frame, None):
            account = self.use(sql, audit.key)
            account.ledger.settle(frame, flipped)
            account.audits += 1
            account.flips += flipped
            self._debits += flipped
            sql.execute("DELETE FROM stakes WHERE frame = ?", (frame,))

    def poll(self) -> None:
        """Debit the audits that are not coming back, and bring the marker up to date."""
        if self._is_overdue():
            with self.transaction() as sql:
                while self._is_overdue():
                    self.settle(sql, next(iter(self._audits)), flipped=True)
        self._write_marker()

    def _is_overdue(self) -> bool:
        oldest = next(iter(self._audits.values()), None)
        return oldest is not None and (oldest.due <= time.monotonic() or len(self._audits) > MAX_OPEN_AUDITS)

    def _evict(self, sql: sqlite3.Connection) -> None:
        """Forget the fullest idle accounts. No newcomer opens fuller than those, since it may be the same sensor."""
        if (excess := len(self.by_key) - MAX_LEDGERS) > 0:
            idle = self.by_key.keys() - self._changed - {audit.key for audit in self._audits.values()}
            for key in heapq.nlargest(excess, idle, key=lambda key: self.by_key[key].share):
                self._opening = min(self._opening, self.by_key.pop(key).share)
                sql.execute("DELETE FROM ledgers WHERE key = ?", (json.dumps(key),))

    def _empty(self) -> None:
        with self.transaction() as sql:
            self._opening, self._debits = min(self._opening, 0.0), max(self._debits, self._marked)
            self._promised = self._promised or ""
            for key in list(self.by_key):
                ledger = self.use(sql, key).ledger
                ledger.balance = min(ledger.balance, 0.0)
        logger.warning(
            "the ledger in %s was lost or set back, so every balance starts at 0, and frames go exactly until it is "
            "earned again. To begin a new promise instead, give a new --state and a new --results",
            self.store.folder,
        )

    def _load(self, sql: sqlite3.Connection) -> None:
        accounts, audits, due = {}, {}, time.monotonic() + FORFEIT_SECONDS
        for text, balance, frames, *rest in sql.execute("SELECT * FROM ledgers"):
            key = _parse_key(text)
            accounts[key] = Account(Ledger(key.promise, frames=frames), *rest)
            accounts[key].ledger.balance = balance
        for frame, text, amount, drawn_at, withheld in sql.execute("SELECT * FROM stakes ORDER BY rowid"):
            audits[frame] = OpenAudit(key := _parse_key(text), withheld, due)
            accounts[key].ledger.hold(frame, Stake(amount, drawn_at))
        row = sql.execute("SELECT * FROM promise").fetchone()
        self._promised, self._opening, self._debits = row or (None, 1.0, 0)
        self.by_key, self._audits, self._changed = accounts, audits, set()

    def _save(self, sql: sqlite3.Connection) -> None:
        for key in self._changed:
            each = self.by_key[key]
            each.update_level()
            each.used_at = time.time()
            row = (
                each.ledger.balance,
                each.ledger.frames,
                each.since,
                each.used_at,
                each.level,
                each.audits,
                each.flips,
            )
            sql.execute("REPLACE INTO ledgers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (json.dumps(key), *row))
        self._changed.clear()
        sql.execute(
            "REPLACE INTO promise (rowid, words, opening, debits) VALUES (1, ?, ?, ?)",
            (self._promised, self._opening, self._debits),
        )

    def _read_marker(self) -> int:
        """The debits that it counts: none if it is damaged, and −1 if there is no marker."""
        path = self.store.folder / _MARKER
        with suppress(OSError, ValueError, TypeError, KeyError):
            return int(json.loads(path.read_bytes())["debits"])
        return 0 if path.exists() else -1

    def _write_marker(self) -> None:
        if self._promised is None or self._stale:
            return
        if self._marked != self._debits or not (self.store.folder / _MARKER).exists():
            self.store.write(_MARKER, json.dumps({"debits": self._debits}).encode())
            self._marked = self._debits


def _parse_key(text: str) -> AccountKey:
    promise, sensor = json.loads(text)
    return AccountKey(Promise(*promise), sensor)
