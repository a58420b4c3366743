"""The tuning frames coded at many σ² targets, once, so that any ladder among them can be judged with no model call."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgepacb.codecs import codec_class
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb_server.arrays import Flags, Floats, Ints
from edgepacb_server.bundle.stop_rule import Signs, StopRule
from edgepacb_server.inference.replay import Trace
from edgepacb_server.inference.subset import CompressedFrameError, Subset

logger = logging.getLogger(__name__)

_PILOT_STEPS = 4.0 ** -np.arange(20)
_USELESS_FLIPS = 0.6  # a target that flips more is no rung
_USELESS_LENGTH = 0.65  # nor is one that takes more of the exact frame's bytes
_LEARNING_SAMPLES = 1 << 23
_SIZED_FRAMES = 32
_FINER = 64.0  # the factor by which a capped rung's target falls, so that it ends the rung only for a very plain frame


class Rounds(NamedTuple):
    """What one ladder would do if no frame stopped early: a row for each frame and a column for each rung."""

    signs: Signs  # flattened
    flipped: Flags
    lossy: Flags


@dataclass(frozen=True)
class Survey:
    """The tuning frames' trace at many targets, numbered from the coarsest. The number after the last is exact."""

    policy: Policy
    trace: Trace
    originals: Subset
    exact_lengths: Ints
    grain: float
    protected: tuple[int, ...] = ()  # the protected classes
    _known_moves: dict[tuple[int, int], Floats] = field(default_factory=dict)

    @property
    def exact_rung(self) -> int:
        return len(self.policy.ladder)

    def policy_for(self, rungs: Sequence[int]) -> Policy:
        targets = (*self.policy.ladder, 0.0)
        caps = tuple(self.policy.caps[rung] for rung in rungs if rung < len(self.policy.caps))
        return replace(self.policy, ladder=tuple(targets[rung] for rung in rungs), caps=caps)

    def rounds(self, rungs: Sequence[int]) -> Rounds:
        def at_rungs(lossy: NDArray[Any], exact: object) -> NDArray[Any]:
            taken = lossy[:, np.minimum(rungs, self.exact_rung - 1)]
            if rungs[-1] == self.exact_rung:
                taken[:, -1] = exact
            return taken

        sigma2, exact = at_rungs(self.trace.sigma2, 0), at_rungs(self.trace.exact, True)
        noise = np.broadcast_to(self.policy_for(rungs).ladder, sigma2.shape) if self.policy.relative else sigma2
        moves = [self._moves(earlier, rung) for earlier, rung in pairwise((-1, *rungs))]
        signs = Signs(
            rungs=np.tile(np.arange(len(rungs)), len(sigma2)),
            noise=noise.ravel(),
            code_lengths=self._code_lengths(at_rungs(self._lengths_alone(), 0), sigma2, exact).ravel(),
            protected=at_rungs(self._protected, 0).ravel(),
            margins=at_rungs(self.trace.margins, self.originals.margins).ravel(),
            moves=np.column_stack(moves).ravel(),
        )
        return Rounds(signs, at_rungs(self.flipped, False), sigma2 > 0)

    @cached_property
    def flipped(self) -> Flags:
        return self.originals.losses(self.trace.answers)

    def lost(self, column: int) -> Flags:
        """As `flipped`, for the losses that count against a class."""
        rows, lost = np.flatnonzero(self.originals.members(column)), np.zeros(self.trace.answers.shape, bool)
        lost[rows] = self.originals[rows].losses(self.trace.answers[rows], column)
        return lost

    @cached_property
    def _protected(self) -> Floats:
        counts = StopRule(protected=self.protected).protected_in(self.trace.answers.ravel().tolist())
        return counts.reshape(self.trace.answers.shape)

    def _moves(self, earlier: int, rung: int) -> Floats:
        task, answers = self.originals.predictor.task, self.trace.answers
        if earlier < 0 or rung == self.exact_rung or not task.tracks_moves:
            return np.full(len(answers), np.nan)
        if (earlier, rung) not in self._known_moves:
            self._known_moves[earlier, rung] = np.array(list(map(task.moved, answers[:, rung], answers[:, earlier])))
        return self._known_moves[earlier, rung]

    def _lengths_alone(self) -> Ints:
        """The bytes that each target takes as a frame's first."""
        if self.policy.codec.embedded:
            return self.trace.code_lengths
        return np.maximum.accumulate(np.diff(self.trace.code_lengths, prepend=0), axis=1)

    def _code_lengths(self, alone: Ints, sigma2: Floats, exact: Flags) -> Ints:
        pieces = np.diff(alone, prepend=0) if self.policy.codec.embedded else alone
        pieces = np.where(exact, self.exact_lengths[:, np.newaxis], pieces)
        repeated = np.diff(sigma2, prepend=-1) == 0  # the rung before met this target too
        return np.cumsum(np.where(repeated, 0, pieces), axis=1)


def survey(tuning: Subset, policy: Policy, grain: float = 0.0) -> Survey:
    kind = "lengths" if policy.caps else "relative targets" if policy.relative else "targets"
    kind = "qualities" if policy.codec.by_quality else kind + ", scaled" * bool(policy.spec.scales)
    title = f"tuning: {len(policy.ladder)} {kind}, {policy.codec_name}"
    policy, trace = _usable_trace(tuning, policy, title, grain)
    return Survey(policy, trace, tuning, tuning.exact_lengths(), grain)


def learned_policy(tuning: Subset, spec: FrameSpec, codec: str, targets: Sequence[float], relative: bool) -> Policy:
    """A policy with the codec's parameters fitted to frames like these, coded to about these targets."""
    policy = Policy(spec, codec, tuple(map(float, targets)), current_version(codec), relative=relative)
    frames = list(tuning[: max(1, _LEARNING_SAMPLES // spec.size)].each())
    unit = float(np.median([policy.variance(frame) for frame in frames])) if relative else 1.0
    depth = unit * targets[len(targets) * 3 // 4]
    return replace(policy, params=codec_class(codec).learn(spec, frames, depth)) if depth > 0 else policy


def in_bytes(policy: Policy, tuning: Subset) -> Policy:
    """`policy` with each rung capped at the bytes that its target takes on average."""
    sample = tuning[:_SIZED_FRAMES]
    lengths = _mean_lengths(sample, policy, sample.exact_lengths().mean())
    caps, rungs = np.unique(np.maximum.accumulate(np.ceil(lengths)).clip(1).astype(int), return_index=True)
    return replace(policy, ladder=tuple(policy.ladder[rung] / _FINER for rung in rungs), caps=tuple(caps.tolist()))


def useful_targets(tuning: Subset, spec: FrameSpec, relative: bool, count: int) -> list[float]:
    """Falling targets from too coarse for the model to nearly as dear as the exact frame, even in the log of bytes."""
    pilot = tuning[: 12 if tuning.costly else min(100, 4 + len(tuning) // 4)]
    policy = Policy(spec, "embedded", (1.0,), current_version("embedded"), relative=relative)
    top = 1.0 if relative else 4 * min(_greatest_energy(pilot, policy), 1e36) or 1.0
    policy = replace(policy, ladder=tuple((top * _PILOT_STEPS).tolist()))
    exact_length = pilot.exact_lengths().mean()
    cheap = np.count_nonzero(_mean_lengths(pilot, policy, exact_length) < _USELESS_LENGTH * exact_length)
    policy, trace = _usable_trace(pilot, replace(policy, ladder=policy.ladder[: cheap + 1]), None)

    sizes = np.log(np.minimum(trace.code_lengths.mean(axis=0), exact_length) + 2)
    sizes += 0.03 * np.arange(1 - len(sizes), 1)  # so that targets which cost the same are still told apart
    flips = pilot.losses(trace.answers).mean(axis=0)
    coarsest = np.interp(-_USELESS_FLIPS, np.maximum.accumulate(-flips), sizes)
    finest = min(sizes[-1], np.log(_USELESS_LENGTH * exact_length + 2))
    wanted = np.linspace(min(coarsest, finest - 1), finest, count)
    targets = np.exp(np.interp(wanted, sizes, np.log(policy.ladder)))
    return sorted({float(f"{target:.3g}") for target in targets}, reverse=True)


def _greatest_energy(pilot: Subset, policy: Policy) -> float:
    """The σ² at which no frame needs more than the channels' usual levels."""
    spec = policy.spec
    levels = np.array([frame.reshape(-1, spec.channels).mean(axis=0, dtype=float) for frame in pilot.each()])
    offsets = np.square((levels - levels.mean(axis=0)) / (spec.scales or 1.0)).mean(axis=1)
    return float(np.max(offsets + [policy.variance(frame) for frame in pilot.each()]))


def _mean_lengths(pilot: Subset, policy: Policy, exact_length: float) -> Floats:
    """The mean code length at each rung, with no call of the model."""
    lengths = np.full((len(pilot), len(policy.ladder)), exact_length)
    for row, frame in zip(lengths, pilot.each(), strict=True):
        so_far = np.cumsum([len(piece.payload) for piece in policy.pieces(frame) if not piece.exact])
        row[: len(so_far)] = so_far
    means: Floats = lengths.mean(axis=0)
    return means


def _usable_trace(subset: Subset, policy: Policy, title: str | None, grain: float = 0.0) -> tuple[Policy, Trace]:
    """Without the coarse targets on which the model fails, as one that takes logs does on a frame of zeros."""
    while True:
        try:
            if (key := (policy.digest, grain, subset.positions.tobytes())) not in subset.surveyed:
                subset.surveyed[key] = subset.trace(policy, StopRule(grain=grain), title)
            return policy, subset.surveyed[key]
        except CompressedFrameError as error:
            if len(policy.ladder) == 1:
                raise
            logger.debug("leaving out σ² ≤ %.3g: %s", policy.ladder[0], error)
            policy = replace(policy, ladder=policy.ladder[1:], caps=policy.caps[1:])
