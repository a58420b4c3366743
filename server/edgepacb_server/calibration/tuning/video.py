"""The plan for video: the gate's level, the base's codec, colour sampling and quality, and a ladder over them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from edgepacb.codecs.video import VideoCodec, VideoParams, contrast_of, gate_passes
from edgepacb.codecs.video.params import DAYLIGHT, Sampling
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy
from edgepacb_server.arrays import Floats
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.stop_rule import Signs, StopRule
from edgepacb_server.bundle.video import cautious, finer_base, video_codec, video_policy
from edgepacb_server.calibration.fixed_sequence import Stage
from edgepacb_server.calibration.tuning.forecast import logistic
from edgepacb_server.calibration.tuning.ladder import TAUS
from edgepacb_server.inference.replay import Trace
from edgepacb_server.inference.subset import Subset

# The likeliest first, since a search stops replaying whatever already costs more than the best so far.
_FAMILIES: tuple[tuple[str, Sampling], ...] = (
    *(("h265", "444"), ("vp9", "444"), ("h264", "444")),
    *(("h265", "420"), ("vp9", "420"), ("h264", "420")),
)
_FAMILIES_TRIED = 3
FINEST_QUALITY = 8
_CHEAP = 150  # bytes a frame, under which no other family saves enough to be worth its replays
_GATES = (150.0, 50.0, 15.0, 5.0)  # a higher level could hide a small intruder that calibration never saw
_MARGINS = (3, 6)  # steps of the quantiser; the second is for a base that has had bad luck at the first
_GATE_SHARE = 1 / 3  # of the budget
_REFINED_SHARE = 0.15  # of frames, at the safest τ; beyond that a finer base is cheaper
_HEADROOM = 0.5  # of τ under the most doubtful frame seen, where no frame is to be refined
_LEARNING_FRAMES = 40
_CONTRAST_FRAMES = 32


class Base(NamedTuple):
    """A base that stayed within the budgets, and the tuning frames' trace under it."""

    policy: Policy
    trace: Trace


def video_plan(tuning: Subset, goal: Goal, budgets: dict[int | None, float], *, held_out: bool) -> list[Stage]:
    """Where other frames will test the plan, it starts with finer bases, since those frames may need one."""
    best = BaseSearch(tuning, goal, budgets, certifying=held_out).cheapest(FINEST_QUALITY)
    if best is None:  # only refinement, to the exact frame if need be, can keep this model's answers
        spec = tuning.predictor.spec
        codec, _ = _families(spec, goal)[0]
        policy = video_policy(spec, codec, replace(cautious(codec), gate=0.0))
        stage = _refining(
            tuning, goal, Base(policy, tuning.trace(policy, StopRule(vote=True), "replaying a fine base"))
        )
        return [replace(stage, taus=TAUS)]
    stage = _refining(tuning, goal, best)
    boldest = replace(stage, taus=stage.taus[-1:])
    if held_out:
        return [*(replace(boldest, policy=finer_base(stage.policy, steps)) for steps in (12, 6, 3)), stage]
    return [boldest]


@dataclass(frozen=True)
class BaseSearch:
    """The search for the cheapest base that keeps the tuning frames' losses within the budgets."""

    tuning: Subset
    goal: Goal
    budgets: dict[int | None, float]
    vote: bool = True
    certifying: bool = False  # a certificate must describe every sensor, and needs its margin under η

    def cheapest(self, finest: int, like: Base | None = None) -> Base | None:
        """Of those with a quantiser from `finest` up, if there is one. A base to be `like` names the only family."""
        params = self._gated(VideoParams("444", finest, 0.0, contrast=max(DAYLIGHT, least_contrast(self.tuning))))
        wide = self if self.certifying else replace(self, budgets=self.budgets | {None: self.goal.eta})
        own = like and [(like.policy.codec_name, VideoParams.unpack(like.policy.params).sampling)]
        best = None
        for codec, sampling in own or _families(self.tuning.predictor.spec, self.goal):
            if best is None or best.trace.code_lengths.mean() > _CHEAP:
                slow = video_codec(codec).format.has_slow and not self.certifying
                best = wide._coarsest(codec, replace(params, sampling=sampling, slow=slow), best)
        return wide._with_margin(best, finest) if best and not self.certifying else best

    def _gated(self, params: VideoParams) -> VideoParams:
        """With the highest level at which the answers that would stand use little of the budgets."""
        tuning = self.tuning
        for gated in (replace(params, gate=level) for level in _GATES):
            passed = np.fromiter(gate_passes(tuning.predictor.spec, gated, tuning.each()), bool)
            standing = tuning.answers[np.maximum.accumulate(np.where(passed, np.arange(len(tuning)), 0))]
            if all(tuning.losses(standing, column).sum() <= _GATE_SHARE * most for column, most in self._most()):
                return gated
        return params

    def _most(self) -> Iterator[tuple[int | None, float]]:
        """The losses that each budget allows among these frames."""
        for column, budget in self.budgets.items():
            yield column, budget * (len(self.tuning) if column is None else int(self.tuning.members(column).sum()))

    def _coarsest(self, codec: str, params: VideoParams, best: Base | None) -> Base | None:
        """Bisect one family's qualities, from that of `params` up, for a base that is cheaper than `best`."""
        low, high = params.quality, video_codec(codec).qualities[-1]
        while low <= high:
            quality = (low + high + 1) // 2
            policy = video_policy(self.tuning.predictor.spec, codec, replace(params, quality=quality))
            outcome = self._replayed(policy, math.inf if best is None else best.trace.code_lengths.sum())
            best = outcome if isinstance(outcome, Base) else best
            low, high = (low, quality - 1) if outcome == "too coarse" else (quality + 1, high)
        return best

    def _with_margin(self, coarsest: Base, finest: int) -> Base:
        """A little finer, since the coarsest of many bases to pass on one sample has had luck.

        If the finer ones flip more, the flips are ties in the model, which no bytes would mend.
        """
        room = VideoParams.unpack(coarsest.policy.params).quality - finest
        margins = sorted({min(steps, room) for steps in _MARGINS} - {0})
        finer = (self._replayed(finer_base(coarsest.policy, steps), math.inf) for steps in margins)
        return next((each for each in finer if isinstance(each, Base)), coarsest)

    def _replayed(self, policy: Policy, most_bytes: float) -> Base | Literal["too coarse", "too dear"]:
        """The replay ends as soon as the base has lost."""
        spare, traces, params = dict(self._most()), [], VideoParams.unpack(policy.params)
        title = f"tuning: {policy.codec_name} {':'.join(params.sampling)} at quantiser {params.quality}"
        for frames, trace in self.tuning.traces(policy, StopRule(vote=self.vote), title):
            traces.append(trace)
            spare = {column: left - frames.losses(trace.answers, column).sum() for column, left in spare.items()}
            if min(spare.values()) < -1e-9:
                return "too coarse"
            if (most_bytes := most_bytes - trace.code_lengths.sum()) <= 0:
                return "too dear"
        return Base(policy, Trace.joined(traces))


def least_contrast(tuning: Subset) -> float:
    some = tuning[:: len(tuning) // _CONTRAST_FRAMES + 1]
    return min(contrast_of(tuning.predictor.spec, frame) for frame in some.each())


def cautious_start(spec: FrameSpec, goal: Goal) -> tuple[Policy, StopRule]:
    """For a cold start: a fine base that is not refined until a ledger asks."""
    codec, _ = _families(spec, goal)[0]
    return video_policy(spec, codec, cautious(codec), (0.0,)), StopRule(tau=float(TAUS[-1]), vote=True)


def _families(spec: FrameSpec, goal: Goal) -> list[tuple[str, Sampling]]:
    """Those that are worth trying, and that this installation has."""
    found, trouble = [], None
    for codec, sampling in _FAMILIES:
        if goal.codec in (None, codec) and (spec.channels > 1 or sampling == "420"):
            try:
                video_policy(spec, codec, cautious(codec)).check_installation()
                found.append((codec, sampling))
            except InputError as error:
                trouble = trouble or error
    if trouble and not found:
        raise trouble
    return found[:_FAMILIES_TRIED]


def _refining(tuning: Subset, goal: Goal, base: Base) -> Stage:
    """The base under a ladder that ends exactly, and the τ from some frames refined down to none."""
    policy, trace = base
    codec, sigma2 = policy.codec, float(np.median(trace.sigma2)) or 1.0
    assert isinstance(codec, VideoCodec)
    targets = [*(float(f"{sigma2 / factor:.3g}") for factor in (2, 6)), 0.0][max(0, 4 - goal.max_rounds) :]
    examples = list(tuning[:_LEARNING_FRAMES].each())
    params = replace(codec.settings, refinement=codec.learn_refinement(examples, sigma2 / 4))
    stop, confidence = _fitted_rule(tuning, trace, sigma2)
    boldest = float(confidence.min(initial=TAUS[1])) - _HEADROOM
    taus = TAUS[(boldest < TAUS) & (np.quantile(confidence, _REFINED_SHARE) >= TAUS)]
    return Stage(video_policy(policy.spec, policy.codec_name, params, targets), stop, np.append(taus, boldest))


def _fitted_rule(tuning: Subset, trace: Trace, sigma2: float) -> tuple[StopRule, Floats]:
    """With each frame's confidence at its base. One base shows only how flips go with the margin."""
    stop = StopRule(margin_unit=float(np.median(tuning.margins)) or 1.0, noise_unit=sigma2, vote=True)
    nothing = np.zeros(len(tuning))
    signs = Signs(
        nothing.astype(int), trace.sigma2[:, 0], trace.code_lengths[:, 0], nothing, trace.margins[:, 0], nothing
    )
    weights, kept = np.array(stop.weights), ~tuning.losses(trace.answers[:, 0])
    weights[:2] = logistic(np.column_stack(stop.features(signs)[:2]), kept, nothing + 1, weights[:2])
    stop = replace(stop, weights=tuple(weights.tolist()))
    return stop, stop.confidence(signs)
