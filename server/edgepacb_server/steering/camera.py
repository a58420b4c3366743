"""A camera as the server runs it: frames and fetched ticks go in, and a policy and errands come out."""

import math
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from edgepacb.codecs.video import VideoParams
from edgepacb.codecs.video.stillness import Motion
from edgepacb.frames import Frame, FrameSpec
from edgepacb.policy import Policy
from edgepacb.protocol.answers import Answer
from edgepacb.protocol.messages import Wanted
from edgepacb.protocol.ticks import LOOK_BYTES, MOST_TICKS
from edgepacb_server.bounds.ledger import MAX_SLACK, default_slack
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import BaseAnswer, OpenFrame, Verdict
from edgepacb_server.bundle.video import cautious, tighter, video_policy
from edgepacb_server.steering.allowance import Allowance
from edgepacb_server.steering.recording import FineRecording
from edgepacb_server.steering.sight import Instant, Sight
from edgepacb_server.steering.steering import Steering
from edgepacb_server.steering.tuning import Tuning
from edgepacb_server.steering.visits import DEFAULT_AIM, Suspect, Visits, Watched, month_of

_SETTLED_SECONDS = 10.0  # for which an answer with boxes or doubt may stand unchecked
_QUIET_SECONDS = 1800.0  # between looks at a scene that gives no other cause for one
_RECORDING_GATE = 10.0  # which no tuning has, so that a recording always begins with a change, and so a keyframe
_PICTURES = 4
_REFINING_LEVEL = 3
_MISFIT = 600  # frames that no tuning suits, after which the camera is tuned again
# A recording is made only once the camera has sent this many times its bytes since the last: for a misfit, and anyway.
_PAID_FOR_MISFIT, _PAID_ANYWAY = 4, 30
_USUAL_RECORDING = 1_500_000  # bytes


class Served(NamedTuple):
    """What was made of a tick's base."""

    answer: Answer
    doubt: float
    sigma2: float
    policy: Policy
    base: BaseAnswer | None


@dataclass(eq=False)
class Errand:
    """A request for a look at a tick, or for its exact frame."""

    moment: Instant
    served: Served | None
    what: Wanted = "look"
    chance: float = 0.0  # at which the tally drew it
    watched: list[Watched] = field(default_factory=list)  # the classes whose audits wait for it
    picture: Frame | None = None  # its base
    returned: bool = False  # its reply has come, and waits for the model


class SteeredCamera:
    """One video feed's steering, tuning and visits.

    `see` each frame's base in order, and `answered` each final answer. Send the `errands`, and give what comes back to
    `fetched`. When `recording` is full, `learn` from it and `adopt` the result.
    """

    def __init__(self, bundle: Bundle, coin: Callable[[], float], *, audits: bool = True) -> None:
        """`coin` is uniform on [0, 1), and secret. Without `audits` there are no errands."""
        assert bundle.certificate is not None
        self.bundle, self._task, self._coin, self._audits = bundle, bundle.predictor.task, coin, audits
        self.steering = Steering(bundle.goal.eta, [Tuning.first(bundle)])
        self.visits = Visits(aims_of(bundle), bundle.goal.delta)
        self.allowance = Allowance(bundle.certificate.mean_exact_length)
        self.errands: list[Errand] = []
        self.slack = bundle.default_slack  # at which its ledger's audits fit the allowance
        self.level = 0  # its ledger's, which makes the base finer by so many steps
        self.unsaved = False
        self.tunings = 0  # learnt from its own frames
        self._paid, self._recording_cost = 0, _USUAL_RECORDING
        self._ticks: dict[Instant, Served] = {}  # the last ones
        self._pictures = deque[tuple[Instant, Frame]](maxlen=_PICTURES)  # the bases of the very last
        self._looked_at = -math.inf
        self._standing: tuple[BaseAnswer | None, float] = None, math.inf  # and since when it is unchecked
        self.recording = None if self.tuned else self._new_recording()

    @property
    def tuned(self) -> bool:
        assert self.bundle.certificate is not None
        return bool(self.tunings or self.bundle.certificate.frames)

    @property
    def base(self) -> tuple[str, VideoParams]:
        """The codec and the settings that steering wants, or a recording does."""
        if (recording := self.recording) and recording.wanted and not (self.level or (recording.full and self.tuned)):
            return recording.policy.codec_name, _params(recording.policy)
        return self.steering.tuning.codec, self.steering.params

    @property
    def policy(self) -> Policy:
        """It has rungs after the base only as a last resort, or where calibration found that no base is enough."""
        (codec, params), bundle = self.base, self.bundle
        assert bundle.certificate is not None
        if self.level >= _REFINING_LEVEL or bundle.certificate.mean_rounds > 1:
            params = replace(params, refinement=_params(bundle.policy).refinement)
            return _policy(bundle.policy.spec, codec, params, self.level, bundle.policy.ladder[1:])
        return _policy(bundle.policy.spec, codec, params, self.level)

    def see(self, moment: Instant, motion: Motion, payload: bytes, frame: OpenFrame, verdict: Verdict) -> None:
        """Take a frame that has had its first piece, which was `payload`."""
        task, answer = self._task, verdict.answer
        sight = Sight(moment, motion, payload, frame, answer, task.doubt(verdict.margin), task.is_empty(answer))
        self.allowance.earn(moment.at, len(payload))
        self._paid += len(payload)
        self.steering.see(sight)
        if self.recording:
            self.recording.add(sight)
        elif self._wants_tuning():
            self.recording = self._new_recording()
        if frame.base is not self._standing[0]:
            self._standing = frame.base, moment.at
        if motion.tick:
            self.unsaved |= sight.counts
            self._ticks[moment] = Served(answer, sight.doubt, frame.sigma2, frame.policy, frame.base)
            self._pictures.append((moment, frame.frame))
            if len(self._ticks) > MOST_TICKS:
                del self._ticks[next(iter(self._ticks))]
            self._consider_look(sight)

    def answered(self, moment: Instant, motion: Motion, served: Answer, *, original: bool = True) -> None:
        """Take what users get of a frame. Without its `original`, a tick cannot be audited."""
        changed_tick = motion.tick and not motion.still
        for suspect in self.visits.see(moment, self._among(served.classes), changed=changed_tick, kept=original):
            self._draw(suspect)
        self.unsaved |= changed_tick

    def audited(self, frame: OpenFrame, verdict: Verdict, length: int, *, flipped: bool) -> None:
        """Take the exact frame of one of the ledger's audits."""
        self.unsaved = True
        self._correct(frame.base, verdict)
        if frame.policy == self.policy:
            self.steering.weigh(flipped=flipped, doubt=self._task.doubt(verdict.margin))
        if self.allowance.ledger_audited(length) and not self.level:  # a low ledger is meant to spend more
            self.slack = min(2 * self.slack, MAX_SLACK)

    def fetched(self, errand: Errand, frame: OpenFrame, verdict: Verdict) -> list[Watched]:
        """Take an errand's look or exact frame. Gives the classes of which it shows a visit that was not reported."""
        if errand not in self.errands:
            return []
        self.errands.remove(errand)
        self.unsaved = True
        self._learn_from(errand, frame, verdict)
        if frame.exact:
            self.allowance.exact_length = frame.code_length
        return self._settle(errand, frame, verdict.answer) if errand.watched else []

    def give_up(self, errand: Errand) -> None:
        """Forget an errand whose tick cannot be had. Its tallies have counted it as a miss already."""
        if errand in self.errands:
            self.errands.remove(errand)
            self.allowance.spent = max(0.0, self.allowance.spent - self._cost(errand))

    def lose_ticks(self, count: int, at: float | None = None) -> None:
        """Count changed ticks that will never have an answer, in the month of `at` or of the last frame."""
        for tally in self.visits.tallies(self.allowance.now if at is None else at).values():
            tally.lose(count)
        self.unsaved = True

    def adopt(self, tuning: Tuning | None) -> None:
        """Take what was learnt from the recording. With nothing, a camera keeps its course until it records again."""
        assert self.recording is not None
        self._paid, self._recording_cost, self.recording = 0, self.recording.bytes, None
        self.unsaved = True
        if tuning:
            goal = self.bundle.goal
            slack = default_slack(goal.eta, goal.delta, tuning.code_length, self.allowance.exact_length)
            if not self.tunings and abs(math.log2(slack / self.slack)) > 1:
                self.slack = slack
            self.steering.adopt(tuning)
            self.tunings += 1

    def pack(self) -> dict[str, Any]:
        """Plain values for msgpack. A recording is not kept."""
        errands = [[each.moment, each.what, each.chance, each.watched] for each in self.errands]
        return {
            "proof": [self.visits.pack(), asdict(self.allowance), errands],
            "course": [self.steering.pack(), self.slack, self.tunings, self._paid, self._recording_cost],
        }

    def restore(self, packed: dict[str, Any], *, course: bool) -> None:
        """Without its `course`, the camera starts from its bundle again, and only its month's account goes on."""
        visits, allowance, errands = packed["proof"]
        self.visits.restore(visits)
        self.allowance = Allowance(**allowance)
        if course:
            self.errands = [Errand(Instant(*moment), None, *rest) for moment, *rest in errands]
            steering, self.slack, self.tunings, self._paid, self._recording_cost = packed["course"]
            self.steering = Steering.unpack(self.bundle.goal.eta, steering)
            self.recording = None if self.tuned else self.recording

    def _among(self, columns: Collection[int]) -> list[Watched]:
        """The watched classes that these show."""
        return [each for each in self.visits.aims if columns and (each is None or each in columns)]

    def _wants_tuning(self) -> bool:
        misfit = self.steering.course.misfit >= _MISFIT or not self.tuned
        return self._paid >= self._recording_cost * (_PAID_FOR_MISFIT if misfit else _PAID_ANYWAY)

    def _new_recording(self) -> FineRecording:
        codec = self.bundle.policy.codec_name
        params = replace(cautious(codec), gate=_RECORDING_GATE)
        return FineRecording(_policy(self.bundle.policy.spec, codec, params, 0), at_once=not self.tuned)

    def _consider_look(self, sight: Sight) -> None:
        at, (base, since) = sight.moment.at, self._standing
        self._looked_at = at if self._looked_at == -math.inf else self._looked_at
        steered = sight.policy == self.policy and not (self.recording and sight.policy == self.recording.policy)
        settled = sight.active and at - since >= _SETTLED_SECONDS
        due = abs(at - self._looked_at) >= _QUIET_SECONDS or (steered and sight.counts and self.steering.wants_look)
        if (due or settled) and self._audits and not self.allowance.half_spent:
            self._looked_at, self._standing = at, (base, math.inf if settled else since)
            self.steering.look_taken()
            self._send(Errand(sight.moment, self._ticks[sight.moment]))

    def _draw(self, suspect: Suspect) -> None:
        """The classes share one coin, at the highest chance that any of them needs."""
        tallies = [self.visits.tallies(suspect.moment.at)[each] for each in suspect.watched]
        chance = min(max(each.chance() for each in tallies), self.allowance.ration()) * (self._audits and suspect.kept)
        coin, self.unsaved = self._coin(), True
        for tally in tallies:
            tally.draw(chance, coin)
        if coin < chance:
            served = self._ticks.get(suspect.moment)
            self._send(Errand(suspect.moment, served, "look", chance, suspect.watched))

    def _settle(self, errand: Errand, frame: OpenFrame, answer: Answer) -> list[Watched]:
        """A look that may show a visitor calls for the exact frame. One whose visit is known by now counts as a hit."""
        at, visits = errand.moment.at, self.visits
        if month_of(at) not in visits.months:
            return []
        seen = self._among(self._task.groups(answer) if frame.exact else answer.classes)
        new = [each for each in errand.watched if each in seen and not visits.was_reported(each, at)]
        for each in errand.watched:
            if frame.exact or each not in new:
                visits.tallies(at)[each].settle(errand.chance, missed=each in seen)
        if new and not frame.exact:
            if errand.what == "look" and self.allowance.spent < self.allowance.total:  # else it stays counted as lost
                self._send(replace(errand, what="exact", watched=new, returned=False))
            return []
        self.allowance.suspect_audited(LOOK_BYTES + frame.code_length * frame.exact)
        for each in new:
            visits.report(each, at)
            visits.tallies(at)[each].late += 1
        return new

    def _send(self, errand: Errand) -> None:
        self.allowance.spent += self._cost(errand)
        errand.picture = dict(self._pictures).get(errand.moment, errand.picture)
        self.errands.append(errand)
        if len(self.errands) > MOST_TICKS:
            self.give_up(self.errands[0])

    def _cost(self, errand: Errand) -> float:
        return LOOK_BYTES if errand.what == "look" else self.allowance.exact_length

    def _learn_from(self, errand: Errand, frame: OpenFrame, verdict: Verdict) -> None:
        """A view that is finer than the base corrects the answer that stands, and is evidence against that base."""
        if (served := errand.served) is None or frame.sigma2 >= served.sigma2:
            return
        self._correct(served.base, verdict)
        if served.policy == self.policy:
            doubt = served.doubt + (0.0 if frame.exact else self._task.doubt(verdict.margin))
            self.steering.weigh(flipped=self._task.flipped(served.answer, verdict.answer), doubt=doubt)

    def _correct(self, base: BaseAnswer | None, verdict: Verdict) -> None:
        """The frames that the gate holds back get the better answer. If that is another, it is checked in its turn."""
        if base and base.decided:
            if base is self._standing[0] and self._task.flipped(base.decided[0], verdict.answer):
                self._standing = base, next(reversed(self._ticks)).at if self._ticks else math.inf
            base.decided = verdict.answer, verdict.margin


def aims_of(bundle: Bundle) -> dict[Watched, float]:
    """The watched classes, each with the misses that it may have for each visit reported."""
    task, protect = bundle.predictor.task, bundle.goal.protect
    aims: dict[Watched, float] = {column: protect.get(column, DEFAULT_AIM) for column in (*task.required, *protect)}
    return aims or ({None: DEFAULT_AIM} if bundle.predictor.model.head else {})


@lru_cache(maxsize=256)
def _policy(spec: FrameSpec, codec: str, params: VideoParams, level: int, rungs: tuple[float, ...] = ()) -> Policy:
    return tighter(video_policy(spec, codec, params, rungs), level)


def _params(policy: Policy) -> VideoParams:
    return VideoParams.unpack(policy.params)
