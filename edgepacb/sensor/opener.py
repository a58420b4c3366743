"""How each frame enters a session: coded, or as one of a run, and with as much as the budget allows."""

import logging
import math
import time

from edgepacb.codecs.video import VideoCodec, VideoParams
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.placement import Size
from edgepacb.protocol.messages import Saving
from edgepacb.protocol.sensor import SensorEnd
from edgepacb.protocol.ticks import Ticks
from edgepacb.sensor.entry import Entry
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.pace import Pace
from edgepacb.sensor.preparing import Watcher
from edgepacb.sensor.purse import Purse

logger = logging.getLogger(__name__)

_STILLNESS_SECONDS = 2.0  # after which a change goes at once
_FRESH_SECONDS = 10.0  # since its capture, within which a frame is live, and is not worth waiting for the budget
_BLIND_SECONDS = 3.0  # of changes without a picture, which make a gap
_SAVING_SECONDS = 60.0  # for which something counts as given up


class Opener:
    """One lane's frames, session after session."""

    def __init__(self, lane: Lane, ticks: Ticks) -> None:
        self.is_backlog = False
        self.urgent = False  # a change after stillness has yet to be sent
        self._lane, self._ticks = lane, ticks
        self._watcher = Watcher()  # for frames that were accepted before the policy was known
        self._last_seq, self._changed_at = -2, -math.inf
        self._held_since: float | None = None  # the capture time since which the server's picture is out of date
        self._last_still: tuple[Entry, Frame, FrameSpec] | None = None  # the newest of the run that is being gathered
        self._holding_back = False  # the next frame's picture
        self._coarseness, self._quick, self._pace = 0, False, Pace()
        self._codec: VideoCodec | None = None  # where it is not the policy's
        self._saved_at = dict.fromkeys(Saving, -math.inf)
        self._said, self._video = Saving.NOTHING, False

    @property
    def saving(self) -> Saving:
        """The most that was given up lately."""
        since = time.monotonic() - _SAVING_SECONDS
        return max((each for each, at in self._saved_at.items() if at > since), default=Saving.NOTHING)

    def restart(self) -> None:
        """A session has begun, or has a new policy."""
        self._coarseness, self._quick, self._codec, self._last_still = 0, False, None, None

    def may_open(self, end: SensorEnd, purse: Purse, *, thins: bool) -> bool:
        """Whether a video's next frame can be paid for, or else do without its picture."""
        if purse.in_credit(end.unsent_bytes):
            self._holding_back = False
            return True
        entry = self._lane.peek() if thins and end.has_picture else None
        live = entry and (self._lane.queue.drops or abs(time.time() - entry.captured_at) < _FRESH_SECONDS)
        self._holding_back = bool(live)
        return self._holding_back

    def note_wait(self, frames: int) -> None:
        """So many wait for the budget."""
        if frames and not self.is_backlog:
            self._note(Saving.QUALITY if self._video else Saving.FRAMES)

    def open(self, end: SensorEnd, entry: Entry, frame: Frame, size: Size | None, original: bool, purse: Purse) -> None:
        assert end.policy is not None
        spec, self._video = end.policy.spec, end.policy.video
        audited = purse.can_spare(spec.nbytes)
        if not end.policy.video:
            self._note(Saving.NOTHING if audited else Saving.AUDITS)
            end.open(entry.seq, frame, entry.captured_at, entry.name, size, original=original and audited)
            return
        still, tick = entry.motion or self._watcher.see(entry, frame, spec)
        follows, self._last_seq = entry.seq == self._last_seq + 1, entry.seq
        if not still:
            self.urgent |= not 0 <= entry.captured_at - self._changed_at < _STILLNESS_SECONDS
            self._changed_at = entry.captured_at
        same = end.has_picture and follows and still and self._held_since is None
        if same and (end.shows_nothing or not original):
            if not self._repeat(end, entry, size, still=True, tick=original and not self.is_backlog):
                self._keep_last_still()
            self._last_still = (entry, frame, spec) if original else None
        elif self._holding_back:
            self._hold_back(entry, changed=not same)
            self._repeat(end, entry, size, still=still, tick=tick and not still)
        else:
            self._keep_last_still()
            settings, coarse = self._choose_codec(end, purse, entry.captured_at)
            self._note(Saving.QUALITY if coarse else Saving.NOTHING if audited else Saving.AUDITS)
            original &= audited and not coarse
            if tick and original:
                self._ticks.keep(entry.stream, entry.seq, frame, spec, still=still)
            flags = {"original": original, "still": still, "tick": tick, "repeats": same}
            began = time.monotonic()
            end.open(entry.seq, frame, entry.captured_at, entry.name, size, **flags)
            if settings.slow:
                self._pace.coded(entry.captured_at, time.monotonic() - began)
            self._held_since = None

    def sending(self) -> None:
        """What was opened is about to be sent."""
        self.urgent = False
        self._keep_last_still()

    def _keep_last_still(self) -> None:
        """A run ends, and the server may want a look at its last frame."""
        if self._last_still:
            entry, frame, spec = self._last_still
            self._ticks.keep(entry.stream, entry.seq, frame, spec, still=True)
        self._last_still = None

    def _repeat(self, end: SensorEnd, entry: Entry, size: Size | None, *, still: bool, tick: bool) -> bool:
        self._lane.rest(entry)
        return end.repeat(entry.seq, entry.captured_at, entry.name, size, still=still, tick=tick)

    def _hold_back(self, entry: Entry, *, changed: bool) -> None:
        self._note(Saving.FRAMES)
        if changed:
            since = self._held_since = entry.captured_at if self._held_since is None else self._held_since
            if entry.captured_at - since > _BLIND_SECONDS:
                self._lane.queue.note_gap(since, entry.captured_at, "budget")

    def _choose_codec(self, end: SensorEnd, purse: Purse, captured_at: float) -> tuple[VideoParams, bool]:
        """The settings that there are bytes and time for, and whether they are coarser than the policy's."""
        assert end.policy is not None
        codec = end.policy.codec
        assert isinstance(codec, VideoCodec)
        coarseness = purse.coarseness(end.policy.spec.nbytes)
        quick = codec.settings.slow and not self._pace.keeps_up(captured_at)
        if (coarseness, quick) != (self._coarseness, self._quick):
            chosen = codec.no_finer_than(coarseness + 0.5) if coarseness else codec
            chosen = chosen.quick() if quick else chosen
            if chosen.settings != (self._codec or codec).settings:
                end.code_with(chosen.stream())
            self._coarseness, self._quick, self._codec = coarseness, quick, None if chosen is codec else chosen
        settings = (self._codec or codec).settings
        return settings, settings.quality > codec.settings.quality

    def _note(self, saving: Saving) -> None:
        if saving or self._said:
            self._saved_at[saving] = time.monotonic()
            if (most := self.saving) != self._said and not self.is_backlog:
                logger.warning("%s", most.words(video=self._video) or "The budget no longer binds.")
            self._said = most
