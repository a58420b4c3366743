"""Kernels that take their units from the data, so that the learners work on raw frames of any scale."""

import math
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from edgepacb_server.arrays import Floats

KernelName: TypeAlias = Literal["linear", "rbf"]

KERNELS = ("linear", "rbf")
_SELDOM = 0.1  # a feature that varies in a smaller share of the samples has not shown its range


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel on the points z = (x − centre)/scale: z·z′ + constant if linear, else exp(−‖z − z′‖²)."""

    name: KernelName
    centre: Floats
    scale: Floats
    constant: float = 0.0

    @classmethod
    def for_samples(cls, name: KernelName, samples: Floats) -> Self:
        """A kernel that weighs every feature by its range, and lies in [−1, 1] within those ranges."""
        centre, ranges = samples.mean(axis=0), _ranges(samples)
        spread = float(np.square((samples - centre) / ranges).sum(axis=1).mean()) or 1.0
        if name == "rbf":
            return cls(name, centre, ranges * math.sqrt(spread))
        largest = len(centre) + spread
        return cls(name, centre, ranges * math.sqrt(largest), constant=spread / largest)

    @classmethod
    def rbf(cls, length_scale: float, features: int) -> Self:
        """exp(−‖x − x′‖²/2L²) in the data's own units."""
        return cls("rbf", np.zeros(features), np.full(features, length_scale * math.sqrt(2)))

    def points(self, samples: Floats) -> Floats:
        return (samples - self.centre) / self.scale

    def gram(self, points: Floats, anchors: Floats) -> Floats:
        products = points @ anchors.T
        if self.name == "linear":
            return products + self.constant
        return np.exp(np.minimum(0, 2 * products - _squares(points)[:, None] - _squares(anchors)))

    def diagonal(self, points: Floats) -> Floats:
        return _squares(points) + self.constant if self.name == "linear" else np.ones(len(points))

    def gradient_gram(self, points: Floats, anchors: Floats) -> Floats:
        """G such that αᵀGα is the mean over `points` of ‖∇ Σⱼ αⱼK(anchorⱼ, x)‖², in the data's own units."""
        z, a = points / self.scale, anchors / self.scale
        if self.name == "linear":
            return a @ a.T
        # ∇K(aⱼ, x) = −2K·(z − aⱼ), and (z − aⱼ)·(z − aₖ) = (‖z‖²/2 − z·aⱼ) + (‖z‖²/2 − z·aₖ) + aⱼ·aₖ.
        k = self.gram(points, anchors)
        half = (k * (_squares(z)[:, None] / 2 - z @ a.T)).T @ k
        gradients: Floats = 4 * (half + half.T + (k.T @ k) * (a @ a.T)) / len(points)
        return gradients


def _squares(points: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", points, points)
    return squares


def _ranges(samples: Floats) -> Floats:
    """A pixel that is dark in nearly every sample must not be blown up, so it is given the usual feature's range."""
    ranges: Floats = np.ptp(samples, axis=0)
    seldom = np.mean(samples != np.median(samples, axis=0), axis=0) < _SELDOM
    usual = (ranges.max() or 1.0) if seldom.all() else np.median(ranges[~seldom])
    return np.where(seldom, np.maximum(ranges, usual), ranges)
