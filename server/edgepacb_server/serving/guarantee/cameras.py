"""One model's cameras: what each is shown of a batch, their saved state, and their tuning in the background."""

import logging
import random
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from itertools import accumulate
from typing import NamedTuple, cast

import msgpack

from edgepacb.codecs.video.stillness import Motion
from edgepacb.frames import Frame
from edgepacb.protocol.answers import Answer, Class
from edgepacb.system.background import in_background
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import Verdict
from edgepacb_server.bundle.video import describe_base
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.state import State
from edgepacb_server.steering.camera import SteeredCamera
from edgepacb_server.steering.sight import Instant
from edgepacb_server.steering.tuning import Tuning, learn

logger = logging.getLogger(__name__)

_FAR_TOO_COARSE = 2  # octaves, from which a frame is sent again rather than answered
_MOST_ABSENT = 16  # cameras without a session that keep their pictures and recordings


class LateVisit(NamedTuple):
    """A visit that was not reported as it happened, and that an audit found."""

    feed: Feed
    identity: Identity
    bundle: Bundle
    visitor: Class
    captured_at: float
    frame: Frame  # the original, as the model takes it
    answer: Answer  # to that, as users get it


class Cameras:
    """The video feeds of one bundle. What they learn is kept under its `key`; their visits outlast it."""

    def __init__(self, bundle: Bundle, key: str, state: State, *, audits: bool) -> None:
        self._bundle, self._key, self._database = bundle, key, state.database
        self._new = partial(SteeredCamera, bundle, random.SystemRandom().random, audits=audits)
        self.by_feed: dict[str, SteeredCamera] = {}
        self._feeds: dict[str, Feed] = {}  # of those
        self._job: tuple[str, Future[Tuning | None]] | None = None
        with self._database.transaction() as sql:
            rows = sql.execute("SELECT feed, bundle, camera FROM cameras").fetchall()
        self._saved = {feed: (packed, under == key) for feed, under, packed in rows}

    def of(self, feed: Feed) -> SteeredCamera:
        self._feeds[feed.name] = feed
        if (camera := self.by_feed.get(feed.name)) is None:
            camera = self.by_feed[feed.name] = self._new()
            if saved := self._saved.pop(feed.name, None):
                camera.restore(msgpack.unpackb(saved[0]), course=saved[1])
        return camera

    def find(self, feed: Feed) -> SteeredCamera | None:
        """The feed's camera, even if it has not connected since the server started. Any thread may ask."""
        if (camera := self.by_feed.get(feed.name)) is None and (saved := self._saved.get(feed.name)):
            (camera := self._new()).restore(msgpack.unpackb(saved[0]), course=saved[1])
        return camera

    def steer(self, frames: Sequence[IncomingFrame]) -> None:
        """Take a judged batch. From a frame whose base proves far too coarse, its session's lose their outcomes."""
        withdrawn = set()
        for each in frames:
            verdict, frame = each.outcome, each.frame
            if each.carrier in withdrawn:
                each.outcome = None
            elif isinstance(verdict, Verdict) and frame.rounds == 1 and not each.audit and self._steers(each):
                camera = self.of(each.feed)
                camera.see(_instants(each)[-1], _motion(each), each.opening.part.payload, frame, verdict)
                if camera.steering.course.octaves >= each.octaves + _FAR_TOO_COARSE and camera.policy != frame.policy:
                    each.outcome = None
                    withdrawn.add(each.carrier)

    def note(self, frames: Sequence[IncomingFrame]) -> None:
        """Take that batch again, once the ledgers have booked it."""
        for each in frames:
            if not each.frame.policy.video:
                continue
            camera, motion, (first, *repeats) = self.of(each.feed), _motion(each), _instants(each)
            if isinstance(each.outcome, str) and motion.tick and not motion.still:
                camera.lose_ticks(1, first.at)
            elif isinstance(each.outcome, Verdict) and each.answered:
                if each.audit and each.audit.length:
                    camera.audited(each.frame, each.outcome, each.audit.length, flipped=each.audit.flipped)
                camera.answered(first, motion, each.served, original=each.opening.original)
                for repeat in repeats:
                    camera.answered(repeat, motion._replace(tick=False), each.served, original=False)

    def fetched(self, incoming: IncomingFrame) -> list[LateVisit]:
        """Take what an errand brought."""
        camera, errand, verdict = self.of(incoming.feed), incoming.errand, incoming.outcome
        assert errand is not None
        if not isinstance(verdict, Verdict):
            camera.give_up(errand)
            return []
        at, frame = errand.moment.at, incoming.frame.frame
        if errand.picture is not None:
            incoming.feed.last_pair = round(at * 1000), errand.picture, frame
        found, predictor = camera.fetched(errand, incoming.frame, verdict), incoming.bundle.predictor
        columns = sorted(predictor.task.groups(verdict.answer)) if None in found else cast(list[int], found)
        visit = partial(LateVisit, incoming.feed, incoming.identity, incoming.bundle)
        return [visit(predictor.classes(column), at, frame, incoming.served) for column in columns]

    def save(self) -> None:
        if unsaved := {feed: camera for feed, camera in self.by_feed.items() if camera.unsaved}:
            with self._database.transaction() as sql:
                rows = ((feed, self._key, msgpack.packb(camera.pack())) for feed, camera in unsaved.items())
                sql.executemany("REPLACE INTO cameras VALUES (?, ?, ?)", rows)
            for camera in unsaved.values():
                camera.unsaved = False

    def poll(self) -> None:
        """Tune one camera at a time, which bounds the memory, the disk and the CPU that tuning takes."""
        self._put_away()
        if self._job and self._job[1].done():
            (feed, job), self._job = self._job, None
            if error := job.exception():
                logger.warning("%s could not be tuned, and keeps its base: %s", printable(feed), printable(str(error)))
            self.by_feed[feed].adopt(tuning := None if error else job.result())
            if tuning:
                base = describe_base(tuning.codec, tuning.params)
                logger.info("%s is tuned to %s: about %.0f bytes a frame", printable(feed), base, tuning.code_length)
        for feed, camera in self.by_feed.items():
            if not self._job and camera.recording and camera.recording.full:
                logger.info("tuning %s on its own frames", printable(feed))
                self._job = feed, in_background(partial(learn, self._bundle, camera.recording))

    def _put_away(self) -> None:
        """Keep no more of the cameras that left first than a restart would."""
        absent = [feed for feed in self._feeds.values() if not feed.counters.sessions]
        for feed in sorted(absent, key=lambda feed: -feed.counters.last_heard)[_MOST_ABSENT:]:
            if not (self.by_feed[feed.name].unsaved or (self._job and self._job[0] == feed.name)):
                self._saved[feed.name] = msgpack.packb(self.by_feed[feed.name].pack()), True
                del self.by_feed[feed.name], self._feeds[feed.name]

    def _steers(self, incoming: IncomingFrame) -> bool:
        """Whether it shows how the policy does now. A backlog is old, and a budget's pictures may be coarser."""
        opening, current = incoming.opening, incoming.bundle is self._bundle and not incoming.backlog
        return current and (opening.original or (opening.still and not opening.part.payload))


def _instants(incoming: IncomingFrame) -> list[Instant]:
    """One for each frame of its run."""
    (_, stream, first), opening = incoming.identity, incoming.opening
    times = accumulate(opening.steps, initial=opening.captured_ms)
    return [Instant(stream.hex(), seq, at / 1000) for seq, at in enumerate(times, first)]


def _motion(incoming: IncomingFrame) -> Motion:
    return Motion(incoming.opening.still, incoming.opening.tick)
