"""Fitting the embedded code's parameters to sample frames. Nothing here sees a model.

Each candidate transform gets its own priors, and the one that codes held-out frames in the fewest bytes is kept.
Effort is counted in samples, not seconds, so that the same frames give the same parameters.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.embedded import contexts
from edgepacb.codecs.embedded.coding import EmbeddedEncoder
from edgepacb.codecs.embedded.header import Headers
from edgepacb.codecs.embedded.params import MAX_SORTED, PRIOR_BITS, STRENGTHS, TURN, Params, default_params
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.embedded.transforms import rotations
from edgepacb.codecs.jit import Array
from edgepacb.codecs.noise import is_narrow
from edgepacb.frames import Frame, FrameSpec

_MOST_SAMPLES = 5_000_000
_MOST_FRAMES = 4000
_MOST_TRIALS = 150
_FEWEST_FOR_BASIS = 40
_HELD_OUT = 8  # one frame in this many
_BLOCKS = (16, 32, 64, 128, 256)
_RUNGS = 4
_FIRST_RATE, _LAST_RATE = 300, 10
_RATES = (16, 64, 160, 400)
_EVIDENCE = 50  # coefficients that weigh as much as a point's old value
_MOST_TURNS = 3000
_MOST_TURNED = 640  # coefficients, those that vary most
_TURNS_AT_ONCE = 32
_LEAST_EVIDENCE = 12.0  # samples × correlation², of which chance alone gives about 1


class TrainingSet(NamedTuple):
    """Frames, and the falling targets to code them to."""

    spec: FrameSpec
    frames: Sequence[Frame]
    targets: Sequence[float]


def learn(spec: FrameSpec, frames: Sequence[Frame], max_sigma2: float) -> Params | None:
    """None if the frames teach nothing, as when they are constant or beyond what float64 can square."""
    count = min(max(_MOST_SAMPLES // spec.size, 1), _MOST_FRAMES, len(frames))
    sample = [frames[i * len(frames) // count] for i in range(count)]
    start = _with_ranges(spec, default_params(spec)[0], sample)
    _, weights = _analyse(spec, start, sample)
    if not (len(weights) and 0 < (targets := _targets(spec, sample, max_sigma2))[-1] <= targets[0] < math.inf):
        return None
    trial = TrainingSet(spec, sample[::_HELD_OUT][:_MOST_TRIALS], targets)
    training = TrainingSet(spec, [frame for i, frame in enumerate(sample) if i % _HELD_OUT] or sample, targets)
    if spec.kind == "window":
        tones = replace(default_params(spec)[1], centres=start.centres, exponent=start.exponent)
        cosines = [replace(tones, block=block) for block in _BLOCKS if block < 2 * spec.shape[0]]
        start = min([start, *cosines], key=lambda params: _cost(trial, _with_strengths(trial, params)))
    candidates = [start, _fitted(training, _with_strengths(training, start))]
    if Plan(spec, start).coefficients <= MAX_SORTED and len(weights) >= _FEWEST_FOR_BASIS:
        candidates.append(_fitted(training, _with_basis(training, start)))
    best = min(candidates, key=lambda params: _cost(trial, params))
    best = min((replace(best, rate=rate) for rate in _RATES), key=lambda params: _cost(trial, params))
    return with_ratio(trial, best)


def _with_ranges(spec: FrameSpec, params: Params, frames: Sequence[Frame]) -> Params:
    """With the centres and the exponent that make a usual wide frame's header shortest."""
    if is_narrow(spec):
        return params
    tables = [frame.reshape(-1, spec.channels).astype(np.float64) for frame in frames]
    means = [(table / len(table)).sum(axis=0) for table in tables]
    params = replace(params, centres=np.nan_to_num(np.quantile(means, 0.5, axis=0, method="lower")))
    headers = Headers(spec, params)
    changes = [header.exponent for frame in frames if (header := headers.of(frame))]
    return replace(params, exponent=params.exponent + int(np.median(changes or [0])))


def _targets(spec: FrameSpec, frames: Sequence[Frame], max_sigma2: float) -> list[float]:
    """From a coarse first rung down to the finest, since refinement ends most frames early."""
    with np.errstate(all="ignore"):
        tables = (frame.reshape(-1, spec.channels) / np.array(spec.scales or 1.0) for frame in frames[:_MOST_TRIALS])
        coarsest = max(float(np.median([table.var(axis=0).mean() for table in tables])) / 6, max_sigma2)
        finest = max(max_sigma2, coarsest * 1e-6, sys.float_info.min)
    return [finest * (coarsest / finest) ** (rung / (_RUNGS - 1)) for rung in reversed(range(_RUNGS))]


def _analyse(spec: FrameSpec, params: Params, frames: Sequence[Frame]) -> tuple[Array, Array]:
    """Each frame's coefficients, times their gains, and the σ² that their unit stands for."""
    plan = Plan(spec, params)
    gains = np.zeros(plan.coefficients, np.float32)
    for band in plan.bands:
        gains[band.places()] = band.gain
    rows, weights = [], []
    for frame in frames:
        encoder = EmbeddedEncoder(plan, frame)
        if encoder.lossy(sys.float_info.max) and np.isfinite(row := encoder.values[: gains.size] * gains).all():
            rows.append(row)
            weights.append(encoder.weight)
    return np.array(rows).reshape(-1, gains.size), np.array(weights)


def _strengths(variances: Array) -> Array:
    return np.clip(np.rint(np.log2(variances + 1e-12)), STRENGTHS[0], STRENGTHS[-1]).astype(np.int8)


def _with_strengths(training: TrainingSet, params: Params) -> Params:
    coefficients, _ = _analyse(training.spec, params, training.frames)
    if not len(coefficients):
        return params
    bands = Plan(training.spec, params).bands
    variances = [np.median(np.square(coefficients[:, band.places()]).mean(axis=1)) for band in bands]
    return replace(params, strengths=_strengths(np.array(variances)))


def _with_basis(training: TrainingSet, params: Params) -> Params:
    coefficients, weights = _analyse(training.spec, params, training.frames)
    floor = training.targets[1] / max(float(np.median(weights)), sys.float_info.min)
    mean, turns, turned = _fit_basis(coefficients.astype(np.float64), floor)
    return replace(params, mean=mean, turns=turns, strengths=_strengths(np.square(turned).mean(axis=0)))


def _fitted(training: TrainingSet, params: Params) -> Params:
    return with_weights([training], with_points([training], params))


def with_points(trainings: Sequence[TrainingSet], params: Params) -> Params:
    """Put a newly significant coefficient at the mean of those like it."""
    sums, counts = _EVIDENCE * params.points / 256, np.full(contexts.HEADROOMS, float(_EVIDENCE))
    for spec, frames, _ in trainings:
        coefficients, _ = _analyse(spec, params, frames[: max(_MOST_SAMPLES // 4 // spec.size, 1)])
        for band in Plan(spec, params).bands:
            values = coefficients[:, band.places()]
            fractions, exponents = np.frexp(np.abs(values[values != 0]))
            rooms = np.clip(contexts.NO_HEADROOM + band.strength - 2 * (exponents - 1), 0, contexts.HEADROOMS - 1)
            sums += np.bincount(rooms, 2 * fractions - 1, contexts.HEADROOMS)
            counts += np.bincount(rooms, minlength=contexts.HEADROOMS)
    return replace(params, points=np.minimum(np.rint(256 * sums / counts), 255).astype(np.uint8))


def with_weights(
    trainings: Sequence[TrainingSet], params: Params, epochs: int = 1, first_rate: int = _FIRST_RATE
) -> Params:
    """Coding a frame is a run of gradient descent on the weights. Here each run goes on from the last, ever slower."""
    plans = [Plan(training.spec, params) for training in trainings]
    weights = plans[0].trees.priors
    count = max(len(training.frames) for training in trainings)
    for step, rate in enumerate(np.geomspace(first_rate, _LAST_RATE, epochs * count)):
        for plan, (_, frames, targets) in zip(plans, trainings, strict=True):
            plan.trees = plan.trees._replace(priors=weights, rate=round(rate))
            encoder = EmbeddedEncoder(plan, frames[step % len(frames)])
            if encoder.lossy(targets[-1 - (step + step // count) % len(targets)]):
                weights = encoder.state.weights.copy()
    return replace(params, weights=np.clip(np.rint(weights / (1 << PRIOR_BITS)), -127, 127).astype(np.int8))


def with_ratio(training: TrainingSet, params: Params) -> Params:
    plan, ratios = Plan(training.spec, params), []
    for frame in training.frames:
        encoder = EmbeddedEncoder(plan, frame)
        if encoder.lossy(training.targets[0]) and 0 < encoder.weight < math.inf:
            ratios.append(float(encoder.state.walk["ratio"][0]) * plan.coefficients / encoder.weight)
    return replace(params, ratio=float(np.clip(np.median(ratios or [1.0]), 0.1, 10.0)))


def _cost(training: TrainingSet, params: Params) -> float:
    """Each target counts alike: the sum of the logarithms of the bytes that they take."""
    plan, totals = Plan(training.spec, params), np.ones(len(training.targets))
    for frame in training.frames:
        encoder = EmbeddedEncoder(plan, frame)
        totals += np.cumsum([len(encoder.advance(target).payload) for target in training.targets])
    return float(np.log(totals).sum())


# A basis fitted to small frames: the mean of each coefficient, and plane rotations that decorrelate them.


def _fit_basis(coefficients: Array, floor: float) -> tuple[Array, Array, Array]:
    """For one row a frame: the mean, the turns, and the rows once turned. Variance under `floor` is seldom coded.

    Rotating the most correlated pair, again and again, tends to the Karhunen-Loève transform (Cao and Bouman's sparse
    matrix transform). Stopped early, it needs fewer samples, bytes and operations, and it is orthogonal at every step.
    """
    mean = coefficients.mean(axis=0).astype(np.float16)
    columns = np.ascontiguousarray((coefficients - mean).T)
    chosen = np.argsort(-columns.var(axis=1), kind="stable")[:_MOST_TURNED]
    covariance = columns[chosen] @ columns[chosen].T / len(coefficients)
    turns = [np.zeros(0, TURN)]
    while sum(map(len, turns)) < _MOST_TURNS:
        batch = _best_turns(covariance, floor, _LEAST_EVIDENCE / len(coefficients))
        if not batch.size:
            break
        _turn(covariance, batch)
        _turn(covariance.T, batch)
        batch["first"], batch["second"] = chosen[batch["first"]], chosen[batch["second"]]
        _turn(columns, batch)
        turns.append(batch)
    return mean, np.concatenate(turns), columns.T


def _best_turns(covariance: Array, floor: float, least: float) -> Array:
    """Those of the pairs that are each other's best match. No two share a coefficient, so their order is free."""
    variances = covariance.diagonal()
    weights = 1 / np.sqrt(variances + floor)
    likeness = np.abs(covariance * weights)
    np.fill_diagonal(likeness, 0)
    own, partner = np.arange(len(covariance)), likeness.argmax(axis=1)
    squares = np.square(likeness[own, partner] * weights)
    first = np.flatnonzero((partner[partner] == own) & (own < partner) & (squares > max(least, squares.max() / 4)))
    first = first[np.argsort(-squares[first], kind="stable")[:_TURNS_AT_ONCE]]
    second = partner[first]
    angles = np.arctan2(2 * covariance[first, second], variances[first] - variances[second]) / 2
    angles -= np.pi / 2 * np.rint(angles / (np.pi / 2))
    turns = np.zeros(first.size, TURN)
    turns["first"], turns["second"], turns["tangent"] = first, second, np.rint(256 * np.tan(angles / 2))
    return turns.compress(turns["tangent"] != 0)


def _turn(rows: Array, turns: Array) -> None:
    table = rotations(turns)
    cosines, sines = table["cosine"][:, np.newaxis], table["sine"][:, np.newaxis]
    a, b = rows[table["first"]], rows[table["second"]]
    rows[table["first"]], rows[table["second"]] = cosines * a + sines * b, cosines * b - sines * a
