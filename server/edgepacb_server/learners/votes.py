"""A fitted learner's votes, one between each pair of classes, and the score that they give each class.

Pairs stand in the order (0, 1), (0, 2), …, (1, 2), …, and a positive vote favours the pair's second class.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from edgepacb_server.arrays import Floats
from edgepacb_server.learners.kernels import Kernel

Indices: TypeAlias = NDArray[np.intp]

_BLOCK = 1024  # samples whose kernel values are held at once


@dataclass(frozen=True, eq=False)
class LinearVotes:
    """Linear votes: a hyperplane for each pair of classes."""

    weights: Floats  # (features, pairs)
    biases: Floats

    def __call__(self, samples: Floats) -> Floats:
        return samples @ self.weights + self.biases

    def as_distances(self) -> "LinearVotes":
        """The same boundaries, with each vote scaled to be the distance from its boundary in the data's units."""
        lengths = np.linalg.norm(self.weights, axis=0)
        return LinearVotes(self.weights / lengths, self.biases / lengths)


@dataclass(frozen=True, eq=False)
class KernelVotes:
    """Kernel votes: Σⱼ αⱼK(anchorⱼ, x) for each pair of classes, scaled to length 1 in the kernel's feature space."""

    kernel: Kernel
    anchors: Floats  # (anchors, features), in the data's own units
    alphas: Floats  # (anchors, pairs)

    @cached_property
    def _points(self) -> Floats:
        return self.kernel.points(self.anchors)

    def __call__(self, samples: Floats) -> Floats:
        blocks = np.split(samples, range(_BLOCK, len(samples), _BLOCK))
        return np.vstack([self.kernel.gram(self.kernel.points(block), self._points) @ self.alphas for block in blocks])

    def collapsed(self) -> LinearVotes:
        """The same votes without the anchors, for a linear kernel."""
        weights = self._points.T @ self.alphas / self.kernel.scale[:, None]
        biases = self.kernel.constant * self.alphas.sum(axis=0) - self.kernel.centre @ weights
        return LinearVotes(weights, biases)


Votes: TypeAlias = LinearVotes | KernelVotes


def pairs(classes: int) -> list[tuple[int, int]]:
    return list(combinations(range(classes), 2))


def duels(votes: Floats, classes: int) -> Floats:
    """From votes of shape (samples, pairs), each class's margin over each rival: (samples, classes, classes − 1)."""
    columns, signs = _duel_table(classes)
    return votes[:, columns] * signs


def class_margins(votes: Floats, classes: int) -> Floats:
    """Each class's margin over its closest rival. At most one class has a positive one."""
    margins: Floats = duels(votes, classes).min(axis=2)
    return margins


@cache
def _duel_table(classes: int) -> tuple[Indices, Floats]:
    members = np.array(pairs(classes))
    columns, sides = zip(*(np.nonzero(members == each) for each in range(classes)), strict=True)
    return np.array(columns), 2.0 * np.array(sides) - 1
