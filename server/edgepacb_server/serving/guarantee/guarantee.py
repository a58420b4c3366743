"""Keeps the guarantee alive: counts audits, raises the alarm, and chooses the bundle that is served."""

import copy
import hashlib
import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import msgpack

from edgepacb.errors import EdgepacbError
from edgepacb.frames import Frame
from edgepacb.system.background import in_background
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee import attempts
from edgepacb_server.serving.guarantee.drift import DriftTest
from edgepacb_server.serving.guarantee.live_sample import LiveSample
from edgepacb_server.serving.guarantee.state import Standing, StateStore
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.session import AuditCase, Identity

logger = logging.getLogger(__name__)

OnDrift: TypeAlias = Literal["alert", "exact", "recalibrate"]
Phase: TypeAlias = Literal["certified", "uncertified", "exact", "gathering", "calibrating"]

_MAX_GAPS = 4096  # sensors whose last gathered frame is remembered
_WIDEST_GAP = 64.0


@dataclass(frozen=True)
class Orders:
    on_drift: OnDrift
    audit_rate: float | None  # None leaves it to the bundle
    audit_secret: bytes
    gather_gap: float | None  # seconds between one sensor's gathered frames; None widens it from 0 as needed


class Warden:
    """One for each bundle that the operator gives. `standing` never says more than the disk does."""

    def __init__(self, base: Bundle, state: StateStore, orders: Orders) -> None:
        self.base = base
        self._state, self._orders = state, orders
        goal = replace(base.goal, audit_rate=0).pack()  # a cold start's bundle is the same whatever its goal
        self._key = hashlib.sha256(msgpack.packb([base.id, goal])).hexdigest()[:16]
        self._exact = base if base.certificate is None else Bundle.exact(base.classifier, base.goal)
        self._audit_rate = base.goal.audit_rate if orders.audit_rate is None else orders.audit_rate
        self._gathering = LiveSample(state.folder, self._key, base.policy.spec)
        self._gathering.discard(others=True)
        self._gathered_at: dict[str, float] = {}
        self._job: Future[attempts.Finding] | None = None
        self._hindrances = ThrottledLog(logger)
        self.standing = state.standing(self._key) or Standing(self._detectors(), shares=attempts.expected_shares(base))
        self._latest = Bundle.load(state.bundle_path(self.standing.successor)) if self.standing.successor else base
        if not self._audit_rate:
            logger.warning("with --audit-rate 0, nothing checks that the certificate still holds")
        if self.standing.alarmed:
            logger.warning("audits showed before this start that certificate %s no longer holds", self._latest.id)

    @property
    def phase(self) -> Phase:
        if self._latest.certificate is None or (self.standing.alarmed and self._orders.on_drift == "recalibrate"):
            return "calibrating" if self._job else "gathering"
        if self.standing.alarmed:
            return "exact" if self._orders.on_drift == "exact" else "uncertified"
        return "certified"

    @property
    def bundle(self) -> Bundle:
        """The one that new sessions get."""
        return self._latest if self.phase in ("certified", "uncertified") else self._exact

    def vouches_for(self, bundle: Bundle) -> bool:
        return bundle.certificate is None or (bundle is self._latest and not self.standing.alarmed)

    def is_audited(self, identity: Identity) -> bool:
        """By a keyed hash, so that a sensor can neither foresee an audit nor escape it by sending the frame again."""
        draw = hashlib.blake2b(bytes(identity), digest_size=8, key=self._orders.audit_secret).digest()
        return int.from_bytes(draw) < self._audit_rate * 2**64

    def observe(self, batch: Batch) -> None:
        """Raises StorageError if what the batch shows could not be saved. It may then be offered again."""
        if batch.bundle is self._latest and (audits := batch.audits()):
            self._count(audits)
        elif batch.bundle is self._exact and self.phase == "gathering":
            with self._unhindered():
                self._begin_attempt()
                self._gather(batch)

    def tend(self) -> None:
        """Move a live calibration on."""
        with self._unhindered():
            if self.phase == "gathering":
                self._begin_attempt()
                if self.standing.gathered == self.standing.needed:
                    logger.info("calibrating on %s fresh frames", f"{self.standing.gathered:,}")
                    self._job = in_background(self._calibrate)
            elif self._job and self._job.done():
                self._conclude(self._job.result())
                self._job = None

    @contextmanager
    def _unhindered(self) -> Iterator[None]:
        """Exact frames need no certificate, so trouble with a live calibration holds no label back."""
        try:
            yield
        except EdgepacbError as error:
            self._hindrances.warn(f"the live calibration waits, and frames stay exact: {error}")

    @property
    def _gap(self) -> float:
        return self.standing.gap if self._orders.gather_gap is None else self._orders.gather_gap

    def _detectors(self) -> list[DriftTest]:
        return [DriftTest(eta) for eta in self.base.goal.limits.values()]

    @contextmanager
    def _amend(self) -> Iterator[tuple[Standing, Callable[[Identity], bool]]]:
        standing = copy.deepcopy(self.standing)
        with self._state.update(self._key, standing) as first_sight:
            yield standing, first_sight
        self.standing = standing

    def _count(self, audits: list[AuditCase]) -> None:
        tripped = None
        with self._amend() as (standing, first_sight):
            for audit in filter(lambda audit: first_sight(audit.identity), audits):
                for column, detector in zip(self.base.goal.limits, standing.detectors, strict=True):
                    if column is None or column == audit.original_column:
                        detector.observe(audit.flipped)
                        if not standing.alarmed and detector.alarms(len(standing.detectors)):
                            standing.alarmed, tripped = True, (column, detector)
        if tripped:
            column, detector = tripped
            among = "" if column is None else f" of class {printable(self.base.classifier.class_names[column])}"
            logger.error(
                "DRIFT: audits%s show more flips than η = %g (%d of %d so far), so certificate %s no longer holds. %s",
                *(among, detector.eta, detector.flips, detector.audits, self._latest.id),
                "Results are marked uncertified; calibrate on recent frames and replace the bundle"
                if self.phase == "uncertified"
                else "Sensors now send exact frames",
            )

    def _begin_attempt(self) -> None:
        """Unless one is under way, and its frames are still there."""
        if self.standing.needed and self._gathering.holds(self.standing.gathered):
            return
        with self._amend() as (standing, _):
            standing.attempts, standing.gathered = standing.attempts + 1, 0
            standing.needed = attempts.frames_of_attempt(self.base, standing.attempts, standing.shares)
        apart = f", {self._gap:g} s apart on each sensor (--gather-gap sets that)" if self._gap else ""
        logger.info("gathering %s exact frames for attempt %d%s", f"{standing.needed:,}", standing.attempts, apart)

    def _gather(self, batch: Batch) -> None:
        """Frames are chosen by their time alone, never by their content."""
        frames: list[tuple[str, Frame]] = []
        gathered_at = dict(self._gathered_at) if len(self._gathered_at) < _MAX_GAPS else {}
        with self._amend() as (standing, first_sight):
            for _, case, _ in batch.finals():
                sensor, captured_at = case.identity.sensor, case.opening.captured_ms / 1000
                spaced = abs(captured_at - gathered_at.get(sensor, -math.inf)) >= self._gap
                room = standing.gathered + len(frames) < standing.needed
                if room and spaced and case.frame.exact and first_sight(case.identity):
                    gathered_at[sensor] = captured_at
                    frames.append((sensor, case.frame.frame))
            if frames:
                self._gathering.extend(standing.gathered, frames)
                standing.gathered += len(frames)
        self._gathered_at = gathered_at

    def _calibrate(self) -> attempts.Finding:
        """On the background thread."""
        standing = self.standing
        may_widen = self._orders.gather_gap is None and standing.gap < _WIDEST_GAP
        try:
            sample = self._gathering.read(standing.gathered)
            return attempts.attempt(self.base, standing.attempts, *sample, may_widen=may_widen)
        except Exception as error:  # the server goes on with exact frames, whatever went wrong here
            return attempts.Finding(str(error) if isinstance(error, EdgepacbError) else repr(error), standing.shares)

    def _conclude(self, finding: attempts.Finding) -> None:
        outcome, former = finding.outcome, self.standing.successor
        if isinstance(outcome, Bundle):
            outcome.save(self._state.bundle_path(outcome.id))
        with self._amend() as (standing, _):
            standing.needed, standing.gathered, standing.shares = 0, 0, finding.shares
            if finding.too_alike:
                standing.gap = max(1.0, 8 * standing.gap)
            if isinstance(outcome, Bundle):
                standing.successor, standing.alarmed, standing.detectors = outcome.id, False, self._detectors()
        self._gathering.discard()
        if isinstance(outcome, Bundle) and outcome.certificate:
            self._latest = outcome
            logger.info("now serving %s\n%s", self._state.bundle_path(outcome.id), outcome.certificate.summary())
            if former and former != outcome.id:
                with suppress(OSError):
                    self._state.bundle_path(former).unlink()
        else:
            logger.warning("calibration attempt %d failed, and frames stay exact: %s", standing.attempts, outcome)
