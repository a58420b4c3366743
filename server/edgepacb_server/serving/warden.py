"""Keeps the guarantee alive: counts audits, raises the alarm, and chooses the bundle that is served."""

import copy
import hashlib
import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, TypeAlias

import msgpack

from edgepacb.errors import EdgepacbError, InputError, StorageError
from edgepacb.frames import Frame
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.calibration import certify
from edgepacb_server.serving import attempts
from edgepacb_server.serving.background import in_background
from edgepacb_server.serving.batch import Batch
from edgepacb_server.serving.drift import Detector
from edgepacb_server.serving.session import AuditCase, Identity
from edgepacb_server.serving.state import Standing, State

logger = logging.getLogger(__name__)

OnDrift: TypeAlias = Literal["alert", "exact", "recalibrate"]
Phase: TypeAlias = Literal["certified", "uncertified", "exact", "gathering", "calibrating"]

_MAX_GAPS = 4096


@dataclass(frozen=True)
class Orders:
    on_drift: OnDrift
    audit_rate: float
    audit_secret: bytes
    gather_gap: float  # seconds between the frames that a live calibration takes from one sensor


class Warden:
    """One for each bundle that the operator gives. `standing` never says more than the disk does."""

    def __init__(self, base: Bundle, state: State, orders: Orders) -> None:
        self.base = base
        self._state, self._orders = state, orders
        self._key = hashlib.sha256(msgpack.packb([base.id, base.goal.pack()["protect"], base.goal.eta])).hexdigest()[
            :16
        ]
        self._exact = base if base.certificate is None else Bundle.exact(base.classifier, base.goal)
        self._job: Future[tuple[Bundle | str, list[float]]] | None = None
        self._gathered_at: dict[str, float] = {}
        self.standing = state.standing(self._key) or Standing(self._detectors(), shares=attempts.expected_shares(base))
        self._latest = Bundle.load(state.bundle_path(self.standing.successor)) if self.standing.successor else base
        if not state.holds_sample(self._key, self.standing.gathered * base.policy.spec.nbytes):
            self.standing.needed = self.standing.gathered = 0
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
        return int.from_bytes(draw) < self._orders.audit_rate * 2**64

    def observe(self, batch: Batch) -> None:
        """Raises StorageError if what the batch shows could not be saved. It may then be offered again."""
        if batch.bundle is self._latest and (audits := batch.audits()):
            self._count(audits)
        elif batch.bundle is self._exact and self.phase == "gathering":
            self._begin_attempt()
            self._gather(batch)

    def tend(self) -> None:
        """Move a live calibration on. Raises StorageError if its progress could not be saved."""
        if self.phase == "gathering":
            self._begin_attempt()
            if self.standing.gathered == self.standing.needed:
                logger.info("calibrating on %s fresh frames", f"{self.standing.gathered:,}")
                frames = self._state.sample(self._key, self.standing.gathered, self.base.policy.spec)
                self._job = in_background(lambda: self._calibrate(frames))
        elif self._job and self._job.done():
            self._conclude(*self._job.result())
            self._job = None

    def _detectors(self) -> list[Detector]:
        return [Detector(eta) for eta in self.base.goal.limits.values()]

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
        if not self.standing.needed:
            with self._amend() as (standing, _):
                standing.attempts += 1
                standing.needed = attempts.frames_of_attempt(self.base, standing.attempts, standing.shares)
            logger.info(
                "gathering %s exact frames for calibration attempt %d", f"{standing.needed:,}", standing.attempts
            )

    def _gather(self, batch: Batch) -> None:
        """Frames are chosen by their time alone, never by their content."""
        frames: list[Frame] = []
        gathered_at = dict(self._gathered_at) if len(self._gathered_at) < _MAX_GAPS else {}
        with self._amend() as (standing, first_sight):
            for _, case, _ in batch.finals():
                sensor, captured_at = case.identity.sensor, case.opening.captured_ms / 1000
                spaced = abs(captured_at - gathered_at.get(sensor, -math.inf)) >= self._orders.gather_gap
                room = standing.gathered + len(frames) < standing.needed
                if room and spaced and case.frame.exact and first_sight(case.identity):
                    gathered_at[sensor] = captured_at
                    frames.append(case.frame.frame)
            if frames:
                self._state.extend_sample(self._key, standing.gathered, frames)
                standing.gathered += len(frames)
        self._gathered_at = gathered_at

    def _calibrate(self, frames: Frame) -> tuple[Bundle | str, list[float]]:
        """On the background thread. Gives the new bundle or why there is none, and the protected classes' shares."""
        classifier, shares = self.base.classifier, self.standing.shares
        goal = attempts.goal_of_attempt(self.base.goal, self.standing.attempts)
        try:
            shares = attempts.seen_shares(classifier, goal, frames)
            return certify(classifier, frames, goal), shares
        except Exception as error:  # the server goes on with exact frames, whatever went wrong here
            return str(error) if isinstance(error, EdgepacbError) else repr(error), shares

    def _conclude(self, outcome: Bundle | str, shares: list[float]) -> None:
        former = self.standing.successor
        if isinstance(outcome, Bundle):
            try:
                outcome.save(self._state.bundle_path(outcome.id))
            except InputError as error:
                raise StorageError(str(error)) from None
        with self._amend() as (standing, _):
            standing.needed, standing.gathered, standing.shares = 0, 0, shares
            if isinstance(outcome, Bundle):
                standing.successor, standing.alarmed, standing.detectors = outcome.id, False, self._detectors()
        if isinstance(outcome, Bundle) and outcome.certificate:
            self._latest = outcome
            logger.info("now serving %s\n%s", self._state.bundle_path(outcome.id), outcome.certificate.summary())
        else:
            logger.warning("calibration attempt %d failed, and frames stay exact: %s", standing.attempts, outcome)
        with suppress(OSError):
            self._state.discard_sample(self._key)
            if former and former != standing.successor:
                self._state.bundle_path(former).unlink()
