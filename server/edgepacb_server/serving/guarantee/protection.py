"""The tallies of a model's protected classes, for feeds that are not video. They use the ledger's own audits."""

import sqlite3
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import msgpack

from edgepacb_server.bounds.tally import Tally
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee.auditor import Decision
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.steering.visits import DEFAULT_AIM, month_of


class ProtectedClasses:
    """This month's misses of each protected class: frames whose original surely has it, and whose answer does not.

    Every lossy frame without the class is a suspect. Auditing enough of those to meet an aim would be dear, so these
    tallies ask for nothing, and state the bound that the ledger's audits prove.
    """

    def __init__(self, sql: sqlite3.Connection, holder: str, bundle: Bundle) -> None:
        self._holder, self._delta = holder, bundle.goal.delta
        certified = bundle.certificate.protected if bundle.certificate else ()
        self.columns = sorted({*bundle.goal.protect, *(each.column for each in certified)})
        self.month = ""
        self._open: dict[bytes, tuple[float, list[int]]] = {}  # each audit's chance, and the classes in doubt
        self._load(sql)

    def book(self, sql: sqlite3.Connection, decided: Sequence[tuple[IncomingFrame, Decision]], at: float) -> None:
        """Call it within the accounts' transaction. It reads its state anew, so one that failed leaves no trace."""
        if not self.columns:
            return
        self._load(sql, month_of(at))
        spared: dict[int, list[float]] = {column: [] for column in self.columns}
        for incoming, (verdict, audit, _, chance, repeated) in decided:
            predictor, key = incoming.bundle.predictor, bytes(incoming.identity)
            shown = predictor.served(verdict.answer, None).classes
            suspected = [column for column in self.columns if column not in shown]
            if chance is not None and audit:
                self._open[key] = chance, suspected
                for column in suspected:
                    self.tallies[column].draw(chance, 0.0)
            elif verdict.final and not repeated:
                for column in self.columns:
                    self.tallies[column].reported += column in shown
                    if chance is not None and column in suspected:
                        spared[column].append(chance)
                if incoming.frame.exact and key in self._open:
                    drawn_at, columns = self._open.pop(key)
                    for column in set(columns) & self.tallies.keys():
                        self.tallies[column].settle(drawn_at, missed=column in predictor.task.groups(verdict.answer))
        for column, chances in spared.items():
            self.tallies[column].spare(chances)
        content = [self.month, [[column, asdict(each)] for column, each in self.tallies.items()], self._open]
        sql.execute("REPLACE INTO tallies VALUES (?, ?)", (self._holder, msgpack.packb(content)))

    def _load(self, sql: sqlite3.Connection, month: str = "") -> None:
        row = sql.execute("SELECT tallies FROM tallies WHERE holder = ?", (self._holder,)).fetchone()
        saved: Any = row and msgpack.unpackb(row[0])
        if not (saved and month in ("", saved[0])):
            saved = month, [], {}
        self.month, tallies, self._open = saved
        known = {column: Tally(**fields) for column, fields in tallies}
        self.tallies = {column: known.get(column) or Tally(DEFAULT_AIM, self._delta) for column in self.columns}
