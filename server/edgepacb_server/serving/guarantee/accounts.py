"""The server's ledgers and their open audits, kept on disk so that no restart refills one."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from edgepacb.text import printable
from edgepacb_server.bounds.ledger import LOW_SHARE, Ledger, Promise, Stake
from edgepacb_server.serving.state import State

logger = logging.getLogger(__name__)

MAX_OPEN_AUDITS = 100_000
FORFEIT_SECONDS = 900.0  # after which an audit that has not come back is debited as a flip

# A level is entered below its share of the capacity, and left at twice that, since a change costs a camera a keyframe.
_LEVEL_SHARES = (LOW_SHARE, 0.1, 0.02)
NEARLY_EMPTY = len(_LEVEL_SHARES)


@dataclass(eq=False)
class Account:
    """A ledger, with what the server has made of it."""

    holder: str  # `feed:NAME`, or `model:NAME` for the feeds that share one
    ledger: Ledger
    since: float = field(default_factory=time.time)
    level: int = 0  # how far its balance has fallen, up to NEARLY_EMPTY
    audits: int = 0  # settled
    flips: int = 0  # among those, with the ones that never came back
    ended_under: str | None = None  # the bundle under which its promise was given up

    def __str__(self) -> str:
        kind, _, name = self.holder.partition(":")
        return printable(f"the {kind} {name}".strip())

    @property
    def share(self) -> float:
        return self.ledger.balance / self.ledger.capacity

    def update_level(self) -> None:
        least, most = (sum(self.share < factor * share for share in _LEVEL_SHARES) for factor in (1, 2))
        self.level = min(max(self.level, least), most)


class OpenAudit(NamedTuple):
    """A stake, and the answer that it is a bet on."""

    account: Account
    stake: Stake
    withheld: bytes


class Accounts:
    """Every ledger of one state folder. They outlast bundles. Changes are saved when a `transaction` ends."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.lost = False  # earlier promises ended with the state that held them
        self.booked_at = 0.0  # of the latest batch, in Unix seconds
        self._due: dict[bytes, float] = {}  # when each open audit is forfeit
        self._stale = False  # a transaction failed, so memory is ahead of the disk
        with state.database.transaction() as sql:
            self._load(sql)

    def check_against(self, last_answered_at: float) -> None:
        """Begin every promise anew if the results have an answer under a ledger that is later than all it knows."""
        if last_answered_at > self.booked_at:
            self.lost = True
            logger.warning(
                "the state in %s was lost or set back, so its promise ended there. A new promise begins now",
                self._state.folder,
            )
            with self.transaction():
                self.booked_at = last_answered_at
                for account in list(self.by_holder.values()):
                    self.begin(account.holder, account.ledger.promise, account.ledger.grace)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._state.database.transaction() as sql:
            if self._stale:
                self._load(sql)
            self._stale = True
            yield sql
            self._save(sql)
        self._stale = False

    def use(self, holder: str, promise: Promise, grace: int) -> Account:
        """The holder's account. Under another promise than its last, it opens no fuller than that one was."""
        account = self.by_holder.get(holder)
        if account is None:
            return self.begin(holder, promise, grace)
        if (earlier := account.ledger.promise) != promise:
            logger.warning(
                "for %s, the promise of %s ends here, and one of %s begins. --slack B keeps one going across bundles",
                account, earlier, promise,
            )  # fmt: skip
            return self.begin(holder, promise, grace, account.ledger.free / account.ledger.capacity)
        self._changed.add(holder)
        return account

    def begin(self, holder: str, promise: Promise, grace: int, share: float = 1.0) -> Account:
        """A new promise, in place of any that the holder had."""
        for frame in [frame for frame, audit in self._audits.items() if audit.account.holder == holder]:
            self._close(frame)
        account = self.by_holder[holder] = Account(holder, Ledger(promise, share, grace=grace))
        account.update_level()
        self._changed.add(holder)
        return account

    def hand_over(self, holder: str, heir: str) -> None:
        """Give the holder's account, if there is one, to an heir that has none."""
        if heir not in self.by_holder and (account := self.by_holder.pop(holder, None)):
            account.holder, self.by_holder[heir] = heir, account
            self._changed |= {holder, heir}
            self._changed_audits |= {frame for frame, audit in self._audits.items() if audit.account is account}

    def open_audit(self, frame: bytes, audit: OpenAudit) -> None:
        self._audits[frame] = audit
        self._changed_audits.add(frame)

    def withheld(self, frame: bytes) -> bytes | None:
        """The answer that the frame's open audit is about, if it has one."""
        return audit.withheld if (audit := self._audits.get(frame)) else None

    def settle(self, frame: bytes, flipped: bool) -> None:
        """Close the frame's audit, if it is still open."""
        if frame in self._audits:
            account = self._close(frame).account
            account.ledger.settle(frame, flipped)
            account.audits += 1
            account.flips += flipped
            self._changed.add(account.holder)

    def poll(self, now: float) -> None:
        """Debit the audits that are not coming back. A restart gives sensors their full time again."""
        self._due = {frame: self._due.get(frame, now + FORFEIT_SECONDS) for frame in self._audits}
        excess = len(self._due) - MAX_OPEN_AUDITS
        if overdue := [frame for place, (frame, due) in enumerate(self._due.items()) if due <= now or place < excess]:
            with self.transaction():
                for frame in overdue:
                    self.settle(frame, flipped=True)

    def _close(self, frame: bytes) -> OpenAudit:
        self._changed_audits.add(frame)
        return self._audits.pop(frame)

    def _load(self, sql: sqlite3.Connection) -> None:
        accounts, audits = {}, {}
        for holder, eta, delta, slack, grace, balance, frames, *rest in sql.execute("SELECT * FROM ledgers"):
            ledger = Ledger(Promise(eta, delta, slack), frames=frames, grace=grace)
            account = accounts[holder] = Account(holder, ledger, *rest)
            account.ledger.balance = balance
            account.update_level()
        for frame, holder, amount, drawn_at, withheld in sql.execute("SELECT * FROM stakes ORDER BY drawn_at"):
            audits[frame] = OpenAudit(accounts[holder], stake := Stake(amount, drawn_at), withheld)
            accounts[holder].ledger.hold(frame, stake)
        (self.booked_at,) = sql.execute("SELECT at FROM booked").fetchone()
        self.by_holder: dict[str, Account] = accounts
        self._audits: dict[bytes, OpenAudit] = audits
        self._changed: set[str] = set()
        self._changed_audits: set[bytes] = set()

    def _save(self, sql: sqlite3.Connection) -> None:
        for holder in self._changed:
            sql.execute("DELETE FROM ledgers WHERE holder = ?", (holder,))
            if each := self.by_holder.get(holder):
                each.update_level()
                ledger = (*each.ledger.promise, each.ledger.grace, each.ledger.balance, each.ledger.frames)
                row = (holder, *ledger, each.since, each.level, each.audits, each.flips, each.ended_under)
                sql.execute("INSERT INTO ledgers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        for frame in self._changed_audits:
            sql.execute("DELETE FROM stakes WHERE frame = ?", (frame,))
            if audit := self._audits.get(frame):
                stake = (frame, audit.account.holder, *audit.stake, audit.withheld)
                sql.execute("INSERT INTO stakes VALUES (?, ?, ?, ?, ?)", stake)
        sql.execute("UPDATE booked SET at = ?", (self.booked_at,))
        self._changed, self._changed_audits = set(), set()
