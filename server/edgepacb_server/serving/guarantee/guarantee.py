"""Which bundle is served, given what audits and live calibrations have shown."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import msgpack

from edgepacb.errors import EdgepacbError
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee import alarm
from edgepacb_server.serving.guarantee.attempts import expected_shares
from edgepacb_server.serving.guarantee.auditor import Auditor
from edgepacb_server.serving.guarantee.recalibration import Recalibration
from edgepacb_server.serving.guarantee.state import GuaranteeState, SavedState, StateStore
from edgepacb_server.serving.sessions.batch import Batch

logger = logging.getLogger(__name__)

OnDrift: TypeAlias = Literal["alert", "exact", "recalibrate"]
Phase: TypeAlias = Literal["certified", "uncertified", "exact", "gathering", "calibrating"]


class GuaranteeOptions(NamedTuple):
    """The operator's choices for audits, the alarm and live calibration."""

    on_drift: OnDrift
    audit_rate: float | None  # None leaves it to the bundle
    audit_secret: bytes
    gather_gap: float | None  # seconds between one sensor's gathered frames; None widens it from 0 as needed


class Guarantee:
    """The owner of the served bundle: the operator's `base`, one certified live after it, or exact frames."""

    def __init__(self, base: Bundle, store: StateStore, options: GuaranteeOptions) -> None:
        self.base, self._options = base, options
        goal = replace(base.goal, audit_rate=0).pack()  # a cold start's bundle is the same whatever its goal
        key = hashlib.sha256(msgpack.packb([base.id, goal])).hexdigest()[:16]
        self.saved = SavedState(store, key, GuaranteeState(alarm.new_detectors(base), shares=expected_shares(base)))
        rate = base.goal.audit_rate if options.audit_rate is None else options.audit_rate
        self.auditor = Auditor(self.saved, rate, options.audit_secret)
        self._recalibration = Recalibration(base, self.saved, options.gather_gap)
        successor = self.saved.state.successor
        self._latest = Bundle.load(store.bundle_path(successor)) if successor else base
        self._exact = base if base.certificate is None else Bundle.exact(base.predictor, base.goal)
        self._replaced: Bundle | None = None  # still certified, for frames that were in flight under it
        self._errors = ThrottledLog(logger)
        if not rate:
            logger.warning("with --audit-rate 0, nothing checks that the certificate still holds")
        if self.saved.state.alarmed:
            logger.warning("audits showed before this start that certificate %s no longer holds", self._latest.id)

    @property
    def phase(self) -> Phase:
        alarmed = self.saved.state.alarmed
        if self._latest.certificate is None or (alarmed and self._options.on_drift == "recalibrate"):
            return "calibrating" if self._recalibration.job else "gathering"
        if alarmed:
            return "exact" if self._options.on_drift == "exact" else "uncertified"
        return "certified"

    @property
    def bundle(self) -> Bundle:
        """The one that new sessions get."""
        return self._latest if self.phase in ("certified", "uncertified") else self._exact

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those of the served bundle's certificate."""
        certificate = self.bundle.certificate
        return certificate.warnings if certificate else ()

    def log_warnings(self) -> None:
        for warning in self.warnings:
            logger.warning("Warning: %s", printable(warning))

    def certifies(self, bundle: Bundle) -> bool:
        if bundle is self._latest and not self.saved.state.alarmed:
            return True
        return bundle.certificate is None or bundle is self._replaced

    def for_new_base(self, base: Bundle) -> "Guarantee":
        """The guarantee that takes over when the operator replaces the bundle."""
        guarantee = Guarantee(base, self.saved.store, self._options)
        guarantee._replaced = self._latest if self.certifies(self._latest) else None
        return guarantee

    def observe(self, batch: Batch) -> None:
        """Raises StorageError if what the batch shows could not be saved. It may then be offered again."""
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
        """Move a live calibration on, if one is wanted."""
        if self.phase in ("gathering", "calibrating"):
            with self._errors_logged():
                self._latest = self._recalibration.poll() or self._latest

    @contextmanager
    def _errors_logged(self) -> Iterator[None]:
        """Exact frames need no certificate, so trouble with a live calibration holds no label back."""
        try:
            yield
        except EdgepacbError as error:
            self._errors.warn(f"the live calibration waits, and frames stay exact: {error}")
