"""When the server has seen enough of a frame."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from edgepacb.protocol.answers import Answer
from edgepacb_server.arrays import Floats, Ints

_BARE_MARGIN = (0.0, 1.0, -0.5, 0.0, 0.0, 0.0, 0.0, 0.0)


class Signs(NamedTuple):
    """What the server knows of frames after a round."""

    rungs: Ints  # from 0
    noise: Floats  # σ_c² as the wire carried it; under a relative policy, the rung's target
    code_lengths: Ints
    protected: Floats  # how many of the protected classes the answer names
    margins: Floats
    moves: Floats  # how far the answer came in this round; NaN in the first


@dataclass(frozen=True)
class StopRule:
    """A threshold τ on confidence, which is the log of the odds against a flip times the cost of going on.

    If a flip is worth λ bytes, another round pays while λ × the odds of a flip exceeds its cost; τ is log λ. The
    default is the bare log(margin / σ_c). Saved rules were certified with exactly this arithmetic: never change it.
    """

    tau: float = math.inf
    weights: tuple[float, ...] = _BARE_MARGIN  # of the features, for the log-odds
    margin_unit: float = 1.0
    noise_unit: float = 1.0
    protected: tuple[int, ...] = ()
    # Going on from each rung is expected to cost this much, plus this share of the bytes so far.
    fixed_costs: tuple[float, ...] = (1.0,)
    growths: tuple[float, ...] = (0.0,)
    grain: float = 0.0  # of the frames that the model sees, as a share of σ_c; the weights were fitted with it
    vote: bool = False  # a video's lossy frames get the task's `estimate` of their originals' answers

    @property
    def heeds_moves(self) -> bool:
        return len(self.weights) > len(_BARE_MARGIN)

    def heeding_moves(self) -> Self:
        return replace(self, weights=(*_BARE_MARGIN, 0.0, 0.0, -1.0))

    def protected_in(self, answers: Sequence[Answer]) -> Floats:
        if not self.protected:
            return np.zeros(len(answers))
        return np.array([sum(column in answer.classes for column in self.protected) for answer in answers], float)

    def features(self, signs: Signs) -> list[Floats]:
        margin = np.minimum(signs.margins / self.margin_unit, 1e6)
        level = np.log(signs.noise / self.noise_unit + 1e-30)
        clarity = np.exp(-level.clip(-12, 12) / 4)  # σ_c^(−1/2): a network's scores move more slowly than σ_c
        features = [
            np.ones(len(margin)),
            np.log(margin + 1e-6),
            level,
            margin,
            margin * clarity,
            margin * clarity * clarity,  # what Theorem 2 uses for a linear vote
            np.log(signs.code_lengths + 1.0),  # a frame rich in detail minds a given σ_c less
            signs.protected,
        ]
        if self.heeds_moves:
            first, move = np.isnan(signs.moves), np.nan_to_num(signs.moves / self.margin_unit)
            features += [first * 1.0, np.log1p(10 * move), np.log1p(move / (margin + 1e-3))]
        return features

    def log_odds(self, signs: Signs) -> Floats:
        """Against a flip. A matrix product could round a frame's sum differently in another batch."""
        odds = np.zeros(len(signs.rungs))
        for weight, feature in zip(self.weights, self.features(signs), strict=True):
            odds += weight * feature
        return odds

    def log_cost(self, signs: Signs) -> Floats:
        fixed, growth = (np.take(values, signs.rungs, mode="clip") for values in (self.fixed_costs, self.growths))
        cost: Floats = np.log(fixed + growth * signs.code_lengths)
        return cost

    def confidence(self, signs: Signs) -> Floats:
        return self.log_odds(signs) + self.log_cost(signs)

    def pack(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in packed.items()}
        return cls(**fields)
