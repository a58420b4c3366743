"""When the server has seen enough of a frame."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from edgepacb_server.decision import Floats, Ints

_TINY = 1e-30


class Signs(NamedTuple):
    """What the server knows of frames after a round."""

    rungs: Ints  # from 0
    noise: Floats  # σ_c² as the wire carried it; under a relative policy, the rung's target
    code_lengths: Ints
    columns: Ints
    margins: Floats
    earlier_columns: Ints  # a round ago; −1 on the first rung
    earlier_margins: Floats  # 0 on the first rung


@dataclass(frozen=True)
class StopRule:
    """Stop when confidence ≥ τ. Confidence is the log-odds against a flip, plus the log of the cost of going on."""

    tau: float = math.inf
    weights: tuple[float, ...] = (0.0, 0.0, 0.0, 1.0, -0.5, 0.0, 0.0, 0.0, 0.0)  # these give log(margin / σ_c)
    margin_unit: float = 1.0
    noise_unit: float = 1.0
    protected: tuple[int, ...] = ()
    fixed_costs: tuple[float, ...] = (1.0,)
    growths: tuple[float, ...] = (0.0,)

    def features(self, signs: Signs) -> list[Floats]:
        margin = signs.margins / self.margin_unit
        level = np.log(signs.noise / self.noise_unit + _TINY)
        later = signs.earlier_columns >= 0
        held = signs.columns == signs.earlier_columns
        earlier = np.where(held, 1, -1) * np.log1p(signs.earlier_margins / self.margin_unit)
        alarm = np.isin(signs.columns, self.protected) if self.protected else np.zeros(len(margin))
        return [
            np.ones(len(margin)),
            margin,
            margin * np.exp(-level.clip(-12, 12) / 4),
            np.log(margin + 1e-6),
            level,
            later.astype(np.float64),
            (later & ~held).astype(np.float64),
            earlier,
            alarm.astype(np.float64),
        ]

    def odds_against(self, signs: Signs) -> Floats:
        odds = np.zeros(len(signs.rungs))
        for weight, feature in zip(self.weights, self.features(signs), strict=True):
            odds += weight * feature
        return odds

    def log_cost(self, signs: Signs) -> Floats:
        fixed, growth = (np.take(values, signs.rungs, mode="clip") for values in (self.fixed_costs, self.growths))
        cost: Floats = np.log(fixed + growth * signs.code_lengths)
        return cost

    def confidence(self, signs: Signs) -> Floats:
        return self.odds_against(signs) + self.log_cost(signs)

    def pack(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in packed.items()}
        return cls(**fields)
