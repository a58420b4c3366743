"""Calibration on live frames, after an alarm or from a cold start."""

import logging
import math
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from edgepacb.errors import EdgepacbError
from edgepacb.frames import Frame
from edgepacb.system.background import in_background
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee.attempts import AttemptResult, attempt, frames_of_attempt
from edgepacb_server.serving.guarantee.live_sample import LiveSample
from edgepacb_server.serving.guarantee.standing import SavedStanding
from edgepacb_server.serving.incoming import IncomingFrame

logger = logging.getLogger(__name__)

_MAX_FEEDS = 4096  # whose last gathered frame is remembered
_WIDEST_GAP = 64.0


class Recalibration:
    """Gathers exact frames and certifies on them in the background, one attempt after another."""

    def __init__(self, base: Bundle, saved: SavedStanding, gap: float | None) -> None:
        self._base, self._saved, self._fixed_gap = base, saved, gap
        self._sample = LiveSample(saved.folder, saved.key, base.policy.spec)
        self._gathered_at: dict[str, float] = {}
        self.job: Future[AttemptResult] | None = None

    def successor(self) -> Bundle | None:
        """The latest bundle that was certified live."""
        latest = self._saved.standing.successor
        return Bundle.load(self._path(latest)) if latest else None

    def gather(self, batch: Sequence[IncomingFrame]) -> None:
        """Frames are chosen by their time alone, never by their content."""
        self._begin_attempt()
        frames: list[tuple[str, Frame]] = []
        gathered_at = dict(self._gathered_at) if len(self._gathered_at) < _MAX_FEEDS else {}
        with self._saved.update() as (standing, is_new):
            for incoming in batch:
                feed, captured_at = incoming.feed.name, incoming.opening.captured_ms / 1000
                spaced = abs(captured_at - gathered_at.get(feed, -math.inf)) >= self._gap
                room = standing.gathered + len(frames) < standing.needed
                if room and spaced and incoming.frame.exact and is_new(incoming.identity):
                    gathered_at[feed] = captured_at
                    frames.append((feed, incoming.frame.frame))
            if frames:
                self._sample.extend(standing.gathered, frames)
                standing.gathered += len(frames)
        self._gathered_at = gathered_at

    def poll(self) -> Bundle | None:
        """Take the next step that is due. Gives the bundle, if an attempt has just certified one."""
        if self.job is None:
            self._begin_attempt()
            if self._saved.standing.gathered == self._saved.standing.needed:
                logger.info("calibrating on %s fresh frames", f"{self._saved.standing.gathered:,}")
                self.job = in_background(self._calibrate)
        elif self.job.done():
            bundle, self.job = self._end_attempt(self.job.result()), None
            return bundle
        return None

    def abandon(self) -> None:
        """Free the frames that were gathered, since another bundle takes over."""
        self._sample.discard()

    @property
    def _gap(self) -> float:
        return self._saved.standing.gap if self._fixed_gap is None else self._fixed_gap

    def _path(self, bundle_id: str) -> Path:
        return self._saved.folder / f"{bundle_id}.bundle"

    def _begin_attempt(self) -> None:
        """Unless one is under way, and its frames are still there."""
        if self._saved.standing.needed and self._sample.holds(self._saved.standing.gathered):
            return
        with self._saved.update() as (standing, _):
            standing.attempts, standing.gathered = standing.attempts + 1, 0
            standing.needed = frames_of_attempt(self._base, standing.attempts, standing.shares)
        apart = f", {self._gap:g} s apart on each feed (--gather-gap sets that)" if self._gap else ""
        logger.info("gathering %s exact frames for attempt %d%s", f"{standing.needed:,}", standing.attempts, apart)

    def _calibrate(self) -> AttemptResult:
        """On the background thread."""
        standing = self._saved.standing
        may_widen = self._fixed_gap is None and standing.gap < _WIDEST_GAP
        try:
            return attempt(self._base, standing.attempts, *self._sample.read(standing.gathered), may_widen=may_widen)
        except Exception as error:  # the server goes on with exact frames, whatever went wrong here
            return AttemptResult(str(error) if isinstance(error, EdgepacbError) else repr(error), standing.shares)

    def _end_attempt(self, result: AttemptResult) -> Bundle | None:
        outcome, former, path = result.outcome, self._saved.standing.successor, self._path
        if isinstance(outcome, Bundle):
            outcome.save(path(outcome.id))
        with self._saved.update() as (standing, _):
            standing.needed, standing.gathered, standing.shares = 0, 0, result.shares
            if result.too_alike:
                standing.gap = max(1.0, 8 * standing.gap)
            if isinstance(outcome, Bundle):
                standing.successor, standing.alarmed = outcome.id, False
        self._sample.discard()
        if isinstance(outcome, str) or not outcome.certificate:
            logger.warning("calibration attempt %d failed, and frames stay exact: %s", standing.attempts, outcome)
            return None
        logger.info("now serving %s\n%s", path(outcome.id), outcome.certificate.summary())
        if former and former != outcome.id:
            with suppress(OSError):
                path(former).unlink()
        return outcome
