"""Audits under a ledger: which frames stop, which must go on to the exact frame, and what a retry is told."""

import hashlib
import math
import sqlite3
from functools import lru_cache

import msgpack

from edgepacb.protocol.answers import Answer, Box
from edgepacb.protocol.messages import MAX_WINDOW
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.receiving import Verdict
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.serving.guarantee.accounts import AccountKey, Accounts
from edgepacb_server.serving.guarantee.auditor import coin
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.session import IncomingFrame, PendingAudit, Session, Terms

_REMEMBERED = 2_000_000  # decisions of all streams together, after which even a silent stream's are forgotten
_STREAM_BYTES = 16


def account_key(terms: Terms, sensor: str) -> AccountKey:
    assert terms.promise is not None
    return AccountKey(terms.promise, sensor if terms.bundle.policy.video else None)


class LedgerAuditor:
    """Puts each frame that stops to its ledger, once, and saves the decision before anyone hears of it."""

    def __init__(self, accounts: Accounts, secret: bytes) -> None:
        self.accounts, self._secret = accounts, secret
        self._grown: set[bytes] = set()  # streams that may have more decisions than a retry could need

    def decide(self, batch: Batch) -> None:
        """Replace the stop rule's verdicts by the ledger's. After a StorageError the batch is as it was."""
        decided = []
        with self.accounts.transaction() as sql:
            for session, frames, _ in batch.work:
                stream, key = _stream_key(session), account_key(session.terms, session.counters.sensor)
                self._grown.add(stream)
                for incoming in frames:
                    frame = stream + incoming.identity.seq.to_bytes(8)
                    if isinstance(incoming.outcome, str):
                        self.accounts.settle(sql, frame, flipped=True)  # doubt must not hide a flip
                    elif incoming.outcome and incoming.outcome.final:
                        decided.append((incoming, *self._decide(sql, batch.bundle, key, frame, incoming)))
        for incoming, verdict, audit in decided:
            incoming.outcome, incoming.audit = verdict, audit
        for session, _, _ in batch.work:
            session.balance = self.accounts.get(account_key(session.terms, session.counters.sensor)).ledger.balance

    def poll(self) -> None:
        """A sensor can be unsure of no more than a window of answers, so only a stream's last ones are kept."""
        self.accounts.poll()
        if self._grown:
            with self.accounts.transaction() as sql:
                sql.executemany(
                    """DELETE FROM decisions WHERE rowid IN
                    (SELECT rowid FROM decisions WHERE frame BETWEEN ? AND ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)""",
                    [(stream, stream + b"\xff", MAX_WINDOW) for stream in self._grown],
                )
                sql.execute(
                    "DELETE FROM decisions WHERE rowid <= (SELECT max(rowid) FROM decisions) - ?", (_REMEMBERED,)
                )
            self._grown.clear()

    def _decide(
        self, sql: sqlite3.Connection, bundle: Bundle, key: AccountKey, frame: bytes, incoming: IncomingFrame
    ) -> tuple[Verdict, PendingAudit | None]:
        """A decision is the answer that was served, or NULL while only the exact frame's will do."""
        verdict, audit = incoming.outcome, incoming.audit
        assert isinstance(verdict, Verdict)
        earlier = sql.execute("SELECT answer FROM decisions WHERE frame = ?", (frame,)).fetchone()
        if earlier and earlier[0] is not None:
            return verdict._replace(answer=_unpacked(earlier[0])), None
        withheld = self.accounts.withheld(frame)
        if earlier or withheld or audit:
            audit = audit or PendingAudit(incoming.identity)
            if not incoming.frame.exact:
                return verdict._replace(final=False), audit
            audit.original = verdict.answer
            audit.flipped = not withheld or bundle.predictor.task.flipped(_unpacked(withheld), verdict.answer)
            self.accounts.settle(sql, frame, audit.flipped)
        elif incoming.frame.exact:
            self.accounts.use(sql, key).ledger.earn()
        else:
            ledger = self.accounts.use(sql, key).ledger
            if verdict.confidence < bundle.stop.tau + ledger.tightening:
                return verdict._replace(final=False), None
            risk = _probability(verdict.log_odds) if _is_fitted(bundle.stop) else key.promise.eta
            # The count makes the coin a fresh one even for a frame that was drawn for before, and then forgotten.
            if stake := ledger.draw(frame, risk, coin(self._secret, frame + ledger.frames.to_bytes(8))):
                self.accounts.open_audit(sql, key, frame, stake, msgpack.packb(verdict.answer))
                sql.execute("INSERT INTO decisions VALUES (?, NULL)", (frame,))
                return verdict._replace(final=False), PendingAudit(incoming.identity)
        sql.execute("REPLACE INTO decisions VALUES (?, ?)", (frame, msgpack.packb(verdict.answer)))
        return verdict, audit


def _is_fitted(stop: StopRule) -> bool:
    """The default rule's log-odds are a bare margin, and no estimate."""
    return stop.weights[: len(StopRule.weights)] != StopRule.weights


def _probability(log_odds: float) -> float:
    """Of a flip, from the log of the odds against one."""
    return (1 - math.tanh(log_odds / 2)) / 2


def _stream_key(session: Session) -> bytes:
    """With the model and its task, since under others a frame's earlier answer means nothing."""
    content = _predictor_digest(session.bundle.predictor) + session.stream + session.counters.sensor.encode()
    return hashlib.blake2b(content, digest_size=_STREAM_BYTES).digest()


@lru_cache(maxsize=2)
def _predictor_digest(predictor: Predictor) -> bytes:
    return hashlib.sha256(msgpack.packb(predictor.identity())).digest()


def _unpacked(packed: bytes) -> Answer:
    answer = Answer(*msgpack.unpackb(packed, use_list=False))
    return answer._replace(boxes=answer.boxes and tuple(map(Box._make, answer.boxes)))
