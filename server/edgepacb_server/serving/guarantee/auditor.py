"""Audits: which frames stop, which must go on to the exact frame, and what a retry is told."""

import hashlib
import math
import sqlite3
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import msgpack

from edgepacb.protocol.messages import MAX_WINDOW
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.receiving import Verdict
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.serving.guarantee.accounts import Account, Accounts, OpenAudit
from edgepacb_server.serving.incoming import Audit, IncomingFrame
from edgepacb_server.serving.state_format import recalled, remembered, restored, stored

_REMEMBERED = 2_000_000  # decisions of all streams together, after which even a silent stream's are forgotten
_STREAM_BYTES = 16


class Decision(NamedTuple):
    """What a ledger makes of a frame that the stop rule accepted."""

    verdict: Verdict
    audit: Audit | None = None
    counted: bool = True  # the frame is among the promise's T
    chance: float | None = None  # of an audit, if a lossy answer has just been drawn for
    repeated: bool = False  # the frame has had this answer before


class Auditor:
    """Puts each frame that stops to its ledger, once. Call it within a transaction of the accounts."""

    def __init__(self, accounts: Accounts, secret: bytes) -> None:
        self.accounts, self._secret = accounts, secret
        self._grown = Counter[bytes]()  # each stream's decisions since its old ones were forgotten

    def decide(self, sql: sqlite3.Connection, account: Account, incoming: IncomingFrame, tightening: float) -> Decision:
        """A saved decision is the answer that was served, or NULL while only the exact frame's will do."""
        verdict, audit, frame, ledger = incoming.outcome, incoming.audit, _key(incoming), account.ledger
        assert isinstance(verdict, Verdict)
        earlier = sql.execute("SELECT answer FROM decisions WHERE frame = ?", (frame,)).fetchone()
        if earlier and earlier[0] is not None and not incoming.opening.steps:  # it covers no other frame of a run
            served = recalled(earlier[0], verdict.answer)
            if served or incoming.frame.exact:  # an answer that cannot be recalled gives way to the exact frame's
                return Decision(verdict._replace(answer=served or verdict.answer), repeated=True)
        if not incoming.opening.original:
            self.accounts.settle(frame, flipped=True)
            return Decision(verdict, counted=False, chance=0.0)
        withheld, chance = self.accounts.withheld(frame), None
        if earlier or withheld or audit:
            if not incoming.frame.exact:
                return Decision(verdict._replace(final=False), Audit())
            flipped = not withheld or incoming.bundle.predictor.task.flipped(restored(withheld), verdict.answer)
            audit = Audit(audit.length if audit else 0, flipped)
            self.accounts.settle(frame, flipped)
        elif incoming.opening.still and incoming.bundle.predictor.task.is_empty(verdict.answer):
            return Decision(verdict, counted=False)
        elif incoming.frame.exact:
            ledger.earn()
        elif verdict.confidence < incoming.bundle.stop.tau + tightening:
            return Decision(verdict._replace(final=False))
        else:
            risk = _probability(verdict.log_odds) if _is_fitted(incoming.bundle.stop) else ledger.promise.eta
            # The count makes the coin a fresh one even for a frame that was drawn for before, and then forgotten.
            if stake := ledger.draw(frame, risk, coin(self._secret, frame + ledger.frames.to_bytes(8))):
                self.accounts.open_audit(frame, OpenAudit(account, stake, stored(verdict.answer)))
                self._remember(sql, frame, None)
                return Decision(verdict._replace(final=False), Audit(), chance=ledger.chance(stake.amount))
            chance = ledger.chance(ledger.stake(risk))
        self._remember(sql, frame, remembered(verdict.answer))
        return Decision(verdict, audit, chance=chance)

    def give_up(self, incoming: IncomingFrame) -> None:
        """Close the audit of a frame that will get no answer. Doubt must not hide a flip."""
        self.accounts.settle(_key(incoming), flipped=True)

    def _remember(self, sql: sqlite3.Connection, frame: bytes, answer: bytes | None) -> None:
        """A sensor can be unsure of no more than a window of answers, so only a stream's last ones are kept."""
        rowid = sql.execute("REPLACE INTO decisions VALUES (?, ?)", (frame, answer)).lastrowid or 0
        self._grown[stream := frame[:_STREAM_BYTES]] += 1
        if self._grown[stream] >= MAX_WINDOW:
            del self._grown[stream]
            sql.execute(
                """DELETE FROM decisions WHERE rowid IN
                (SELECT rowid FROM decisions WHERE frame BETWEEN ? AND ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)""",
                (stream, stream + b"\xff", MAX_WINDOW),
            )
        if rowid % (16 * MAX_WINDOW) == 0:
            sql.execute("DELETE FROM decisions WHERE rowid <= ?", (rowid - _REMEMBERED,))
            self._grown = Counter(dict(self._grown.most_common(MAX_WINDOW)))


def coin(secret: bytes, frame: bytes) -> float:
    """Uniform on [0, 1), by a keyed hash, so that a sensor cannot foresee it."""
    return (int.from_bytes(hashlib.blake2b(frame, digest_size=8, key=secret).digest()) >> 11) / 2**53


def _is_fitted(stop: StopRule) -> bool:
    """The default rule's log-odds are a bare margin, and no estimate."""
    return stop.weights[: len(StopRule.weights)] != StopRule.weights


def _probability(log_odds: float) -> float:
    """Of a flip, from the log of the odds against one."""
    return (1 - math.tanh(log_odds / 2)) / 2


def _key(incoming: IncomingFrame) -> bytes:
    """With the model and its task, since under others a frame's earlier answer means nothing."""
    sensor, stream, seq = incoming.identity
    content = _digest(incoming.bundle.predictor) + stream + sensor.encode()
    return hashlib.blake2b(content, digest_size=_STREAM_BYTES).digest() + seq.to_bytes(8)


@lru_cache(maxsize=16)
def _digest(predictor: Predictor) -> bytes:
    return hashlib.sha256(msgpack.packb(predictor.identity())).digest()
