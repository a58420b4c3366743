"""A basis fitted to small frames: the mean of each coefficient, and plane rotations that decorrelate them.

Rotating the most correlated pair, again and again, tends to the Karhunen-Loève transform (Cao and Bouman's sparse
matrix transform). Stopped early, it needs fewer samples, bytes and operations, and it is orthogonal at every step.
"""

import numpy as np

from edgepacb.codecs.embedded.params import TURN
from edgepacb.codecs.embedded.transforms import rotations
from edgepacb.codecs.jit import Array

_MOST_TURNS = 3000
_MOST_TURNED = 640  # coefficients, those that vary most
_TURNS_AT_ONCE = 32
_LEAST_EVIDENCE = 12.0  # samples × correlation², of which chance alone gives about 1


def fit_basis(coefficients: Array, floor: float) -> tuple[Array, Array, Array]:
    """For one row a frame: the mean, the turns, and the rows once turned. Variance under `floor` is seldom coded."""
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
