"""Calibration on live frames, after an alarm or from a cold start."""

import logging
import math
from concurrent.futures import Future
from contextlib import suppress

from edgepacb.errors import EdgepacbError
from edgepacb.frames import Frame
from edgepacb.system.background import in_background
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee import alarm
from edgepacb_server.serving.guarantee.attempts import AttemptResult, attempt, frames_of_attempt
from edgepacb_server.serving.guarantee.live_sample import LiveSample
from edgepacb_server.serving.guarantee.state import SavedState
from edgepacb_server.serving.sessions.batch import Batch

logger = logging.getLogger(__name__)

_MAX_SENSORS = 4096  # whose last gathered frame is remembered
_WIDEST_GAP = 64.0


class Recalibration:
    """Gathers exact frames and certifies on them in the background, one attempt after another."""

    def __init__(self, base: Bundle, saved: SavedState, gap: float | None) -> None:
        self._base, self._saved, self._fixed_gap = base, saved, gap
        self._sample = LiveSample(saved.store.folder, saved.key, base.policy.spec)
        self._sample.discard(others=True)
        self._gathered_at: dict[str, float] = {}
        self.job: Future[AttemptResult] | None = None

    def gather(self, batch: Batch) -> None:
        """Frames are chosen by their time alone, never by their content."""
        self._begin_attempt()
        frames: list[tuple[str, Frame]] = []
        gathered_at = dict(self._gathered_at) if len(self._gathered_at) < _MAX_SENSORS else {}
        with self._saved.update() as (state, is_new):
            for _, incoming, _ in batch.finals():
                sensor, captured_at = incoming.identity.sensor, incoming.opening.captured_ms / 1000
                spaced = abs(captured_at - gathered_at.get(sensor, -math.inf)) >= self._gap
                room = state.gathered + len(frames) < state.needed
                if room and spaced and incoming.frame.exact and is_new(incoming.identity):
                    gathered_at[sensor] = captured_at
                    frames.append((sensor, incoming.frame.frame))
            if frames:
                self._sample.extend(state.gathered, frames)
                state.gathered += len(frames)
        self._gathered_at = gathered_at

    def poll(self) -> Bundle | None:
        """Take the next step that is due. Gives the bundle, if an attempt has just certified one."""
        if self.job is None:
            self._begin_attempt()
            if self._saved.state.gathered == self._saved.state.needed:
                logger.info("calibrating on %s fresh frames", f"{self._saved.state.gathered:,}")
                self.job = in_background(self._calibrate)
        elif self.job.done():
            bundle, self.job = self._end_attempt(self.job.result()), None
            return bundle
        return None

    @property
    def _gap(self) -> float:
        return self._saved.state.gap if self._fixed_gap is None else self._fixed_gap

    def _begin_attempt(self) -> None:
        """Unless one is under way, and its frames are still there."""
        if self._saved.state.needed and self._sample.holds(self._saved.state.gathered):
            return
        with self._saved.update() as (state, _):
            state.attempts, state.gathered = state.attempts + 1, 0
            state.needed = frames_of_attempt(self._base, state.attempts, state.shares)
        apart = f", {self._gap:g} s apart on each sensor (--gather-gap sets that)" if self._gap else ""
        logger.info("gathering %s exact frames for attempt %d%s", f"{state.needed:,}", state.attempts, apart)

    def _calibrate(self) -> AttemptResult:
        """On the background thread."""
        state = self._saved.state
        may_widen = self._fixed_gap is None and state.gap < _WIDEST_GAP
        try:
            return attempt(self._base, state.attempts, *self._sample.read(state.gathered), may_widen=may_widen)
        except Exception as error:  # the server goes on with exact frames, whatever went wrong here
            return AttemptResult(str(error) if isinstance(error, EdgepacbError) else repr(error), state.shares)

    def _end_attempt(self, result: AttemptResult) -> Bundle | None:
        outcome, former, path = result.outcome, self._saved.state.successor, self._saved.store.bundle_path
        if isinstance(outcome, Bundle):
            outcome.save(path(outcome.id))
        with self._saved.update() as (state, _):
            state.needed, state.gathered, state.shares = 0, 0, result.shares
            if result.too_alike:
                state.gap = max(1.0, 8 * state.gap)
            if isinstance(outcome, Bundle):
                state.successor, state.alarmed, state.detectors = outcome.id, False, alarm.new_detectors(outcome)
        self._sample.discard()
        if isinstance(outcome, str) or not outcome.certificate:
            logger.warning("calibration attempt %d failed, and frames stay exact: %s", state.attempts, outcome)
            return None
        logger.info("now serving %s\n%s", path(outcome.id), outcome.certificate.summary())
        if former and former != outcome.id:
            with suppress(OSError):
                path(former).unlink()
        return outcome
