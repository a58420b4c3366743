"""Which bundle is served, and under what guarantee, given what audits and live calibrations have shown."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import msgpack

from edgepacb.errors import EdgepacbError, StorageError
from edgepacb.policy import Policy
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable
from edgepacb_server.bounds.ledger import Promise
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee import alarm
from edgepacb_server.serving.guarantee.accounts import Accounts
from edgepacb_server.serving.guarantee.attempts import expected_shares
from edgepacb_server.serving.guarantee.auditor import Auditor
from edgepacb_server.serving.guarantee.ledger_auditor import LedgerAuditor, account_key
from edgepacb_server.serving.guarantee.recalibration import Recalibration
from edgepacb_server.serving.guarantee.state import GuaranteeState, SavedState
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.session import Terms

logger = logging.getLogger(__name__)

OnDrift: TypeAlias = Literal["alert", "exact", "recalibrate"]
Phase: TypeAlias = Literal["certified", "uncertified", "exact", "gathering", "calibrating"]
InForce: TypeAlias = Literal["certificate", "ledger", "exact", "none"]

_LOW_LEVEL = 2  # of a ledger, at which --on-drift recalibrate acts


class GuaranteeOptions(NamedTuple):
    """The operator's choices for audits, the ledger, the alarm and live calibration."""

    on_drift: OnDrift
    audit_rate: float | None  # None leaves it to the bundle
    audit_secret: bytes
    gather_gap: float | None  # seconds between one sensor's gathered frames; None widens it from 0 as needed
    slack: int | Literal["off"] | None = None  # None leaves it to the bundle


class Guarantee:
    """The owner of the served bundle: the operator's `base`, one certified live after it, or exact frames."""

    def __init__(self, base: Bundle, accounts: Accounts, options: GuaranteeOptions) -> None:
        self.base, self.accounts, self._options = base, accounts, options
        store = accounts.store
        goal = replace(base.goal, audit_rate=0).pack()  # a cold start's bundle is the same whatever its goal
        key = hashlib.sha256(msgpack.packb([base.id, goal])).hexdigest()[:16]
        self.saved = SavedState(store, key, GuaranteeState(alarm.new_detectors(base), shares=expected_shares(base)))
        rate = base.goal.audit_rate if options.audit_rate is None else options.audit_rate
        rate = 0.01 if rate is None else rate
        self.auditor = Auditor(self.saved, rate, options.audit_secret)
        self._ledger_auditor = LedgerAuditor(accounts, options.audit_secret)
        self._recalibration = Recalibration(base, self.saved, options.gather_gap)
        successor = self.saved.state.successor
        self._take_up(Bundle.load(store.bundle_path(successor)) if successor else base)
        self._exact = base if base.certificate is None else Bundle.exact(base.predictor, base.goal)
        self._replaced: Bundle | None = None  # still certified, for frames that were in flight under it
        self._errors = ThrottledLog(logger)
        self._tighter: dict[int, Policy] = {}  # of a video bundle, by level
        if not (rate or self.promise):
            logger.warning("with --audit-rate 0, nothing checks that the certificate still holds")
        if self.saved.state.alarmed:
            logger.warning("audits showed before this start that certificate %s no longer holds", self._latest.id)

    @property
    def phase(self) -> Phase:
        alarmed = self.saved.state.alarmed
        if self._latest.certificate is None or (alarmed and self._recalibrates):
            return "calibrating" if self._recalibration.job else "gathering"
        if self.promise:
            return "certified"
        if alarmed and self._options.on_drift != "alert":
            return "exact"
        return "uncertified" if alarmed or self._latest.estimate else "certified"

    @property
    def bundle(self) -> Bundle:
        """The one that new sessions get."""
        return self._latest if self.phase in ("certified", "uncertified") else self._exact

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those of the served bundle's certificate, and what the guarantee in force leaves out."""
        warnings = self.bundle.certificate.warnings if self.bundle.certificate else ()
        if self.promise and self.base.goal.protect:
            return (
                *warnings,
                "The ledger bounds the flips of all frames together; nothing watches --protect's limits.",
            )
        if self.bundle.estimate and not self.promise:
            return (*warnings, "This bundle's figure is an estimate, so with --slack off no guarantee is in force.")
        return warnings

    @property
    def promised(self) -> str:
        return _in_words(self.promise, self.base)

    def log_warnings(self) -> None:
        for warning in self.warnings:
            logger.warning("Warning: %s", printable(warning))

    def terms_for(self, sensor: str) -> Terms:
        """Those of the sensor's next session. A video's policy tightens as that sensor's balance falls."""
        terms = Terms(self.bundle, self.bundle.policy, self.promise)
        if self.promise and terms.policy.video and (level := self.accounts.get(account_key(terms, sensor)).level):
            if level not in self._tighter:
                self._tighter[level] = self.bundle.tighter(level)
            return terms._replace(policy=self._tighter[level])
        return terms

    def in_force(self, bundle: Bundle, promise: Promise | None) -> InForce:
        """The guarantee that covers answers under this bundle and promise, which may have been replaced."""
        if promise:
            return "ledger"
        if bundle.certificate is None:
            return "exact"
        holds = bundle is self._replaced or (bundle is self._latest and not self.saved.state.alarmed)
        return "certificate" if holds and not bundle.estimate else "none"

    def for_new_base(self, base: Bundle) -> "Guarantee":
        """The guarantee that takes over when the operator replaces the bundle."""
        guarantee = Guarantee(base, self.accounts, self._options)
        guarantee._replaced = None if self.saved.state.alarmed else self._latest
        return guarantee

    def observe(self, batch: Batch) -> None:
        """Raises StorageError if what the batch shows could not be saved. It may then be offered again."""
        if batch.promise and not batch.booked:
            self._book(batch)
        if batch.bundle is self._latest and (audits := batch.audits()):
            if evidence := self.auditor.count(self._latest, audits):
                effect = (
                    "Results are marked uncertified; calibrate on recent frames and replace the bundle"
                    if self.phase == "uncertified"
                    else "Sensors now send exact frames"
                )
                logger.error("DRIFT: %s, so certificate %s no longer holds. %s", evidence, self._latest.id, effect)
        elif batch.bundle is self._exact and self.phase == "gathering":
            with self._errors_logged():
                self._recalibration.gather(batch)

    def poll(self) -> None:
        """Keep the ledgers' books, and move a live calibration on if one is wanted."""
        try:
            self._ledger_auditor.poll()
        except StorageError as error:  # the stakes stay held, and frames wait if their decisions cannot be saved
            self._errors.warn(f"the ledger's upkeep waits: {error}")
        if self.phase in ("gathering", "calibrating"):
            with self._errors_logged():
                if successor := self._recalibration.poll():
                    self._take_up(successor)

    @property
    def _recalibrates(self) -> bool:
        """Live calibration makes frame-by-frame bundles, which would be no successors to a video's."""
        return self._options.on_drift == "recalibrate" and not self.base.policy.video

    def _take_up(self, latest: Bundle) -> None:
        """The promise keeps the operator's η and δ through every live calibration."""
        goal, slack = self.base.goal, self._options.slack
        slack = slack or next((each.default_slack for each in (self.base, latest) if each.under_ledger), "off")
        promise = None if slack == "off" else Promise(goal.eta, goal.delta, slack)
        self.accounts.begin(_in_words(promise, self.base))
        self._latest, self.promise = latest, promise

    def _book(self, batch: Batch) -> None:
        key = account_key(batch.work[0].session.terms, batch.work[0].session.counters.sensor)
        level = self.accounts.get(key).level
        self._ledger_auditor.decide(batch)
        batch.booked = True
        if self._recalibrates and batch.bundle is self._latest and level < _LOW_LEVEL <= self.accounts.get(key).level:
            with self.saved.update() as (state, _):
                state.alarmed = True
            logger.error("DRIFT: audits have spent most of the ledger's balance. Sensors now send exact frames")

    @contextmanager
    def _errors_logged(self) -> Iterator[None]:
        """Exact frames need no certificate, so trouble with a live calibration holds no label back."""
        try:
            yield
        except EdgepacbError as error:
            self._errors.warn(f"the live calibration waits, and frames stay exact: {error}")


def _in_words(promise: Promise | None, base: Bundle) -> str:
    return f"{promise}, for {'each sensor' if base.policy.video else 'all sensors together'}" if promise else ""
