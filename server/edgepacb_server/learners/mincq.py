"""MinCq (Germain et al., 2015), the learner of Abbas and Andreopoulos, with a penalty for sensitivity to noise."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import piqp
from numpy.typing import ArrayLike

from edgepacb.errors import InputError
from edgepacb_server import bounds
from edgepacb_server.arrays import Floats
from edgepacb_server.errors import ModelError
from edgepacb_server.learners.base import Gibbs, PairwiseClassifier, Training, require_positive
from edgepacb_server.learners.kernels import KERNELS, KernelName
from edgepacb_server.learners.votes import Indices, KernelVotes, LinearVotes, Votes, duels, pairs

_DEFAULT_MU_SHARE = {"linear": 0.05, "rbf": 0.03}
_TOLERANCE = 1e-7
_RIDGE = 1e-9  # just enough to make the solution unique
_POSTERIOR_LENGTHS = [2 ** (step / 3) for step in range(-3, 28)]


class MinCq(PairwiseClassifier):
    """The weighted majority vote with the least C-bound at a given mean margin. Several classes vote one against one.

    The voters are hⱼ(x) = yⱼK(xⱼ, x) for n training samples xⱼ, and their negations. The vote f = Σⱼ vⱼhⱼ solves

        minimise mean f² + noise_penalty · mean ‖∇f‖²   subject to   mean y·f = μ,  |vⱼ| ≤ 1/n.

    Features need no scaling: the kernel centres each and divides it by its range.

    Parameters
    ----------
    kernel : "linear" or "rbf"
    mu : The mean margin. A larger one regularises more. The default is a small share of the largest that the voters
        can reach, so it is always feasible.
    noise_penalty : The variance of the noise that the vote should withstand, in the data's own units squared. For a
        linear vote the objective is then exactly the mean of f² under that noise.
    length_scale : L of the kernel exp(−‖x − x′‖²/2L²), in the data's own units. The default comes from the data.
    max_voters : The most samples that become voters between two classes, half from each. All samples weigh them.
    random_state : Picks the voters, and the samples that set the kernel.

    Attributes
    ----------
    mu_, kl_ : For each pair of classes, μ, and the KL divergence of the voters' weights from uniform ones.

    >>> MinCq().fit([[0, 5], [1, 6], [8, 5], [9, 6]], ["off", "off", "on", "on"]).predict([[7, 5]]).tolist()
    ['on']
    """

    def __init__(
        self,
        *,
        kernel: KernelName = "linear",
        mu: float | None = None,
        noise_penalty: float = 0.0,
        length_scale: float | None = None,
        max_voters: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.mu = mu
        self.noise_penalty = noise_penalty
        self.length_scale = length_scale
        self.max_voters = max_voters
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._check_parameters()
        training = self._training(X, y, self.kernel)
        classes = len(self.classes_)
        chosen = [np.flatnonzero(training.columns == each)[: self.max_voters // 2] for each in range(classes)]
        anchors = np.sort(np.concatenate(chosen))
        alphas = np.zeros((len(anchors), len(pairs(classes))))
        self.mu_, self.kl_ = np.zeros((2, alphas.shape[1]))
        for pair, (first, second) in enumerate(pairs(classes)):
            voters = np.isin(training.columns[anchors], (first, second))
            alphas[voters, pair], self.mu_[pair], self.kl_[pair] = self._fit_pair(
                training, anchors[voters], first, second
            )
        expansion = KernelVotes(training.kernel, training.samples[anchors], alphas)
        votes = expansion.collapsed() if self.kernel == "linear" else expansion
        self.gibbs_ = _best_gibbs(votes, training, classes)
        self.votes_ = votes.as_distances() if isinstance(votes, LinearVotes) else votes
        return self

    def _fit_pair(self, training: Training, voters: Indices, first: int, second: int) -> tuple[Floats, float, float]:
        """The vote's coefficients, its μ and its KL. The box is symmetric, so each voter's sign yⱼ goes into vⱼ."""
        rows, labels = training.pair(first, second)
        kernel = training.kernel
        points, anchors = kernel.points(training.samples[rows]), kernel.points(training.samples[voters])
        outputs = kernel.gram(points, anchors)
        margins = labels @ outputs / len(rows)
        # A constant vote earns a margin when one class is the commoner; the default μ must not count that.
        signal = np.abs(margins - labels.mean() * outputs.mean(axis=0)).mean()
        reach = np.abs(margins).mean()
        if min(signal, reach) <= 1e-12 * np.abs(outputs).mean():
            raise self._inseparable(first, second)
        mu = self.mu or _DEFAULT_MU_SHARE[self.kernel] * float(min(signal, reach))
        if mu >= reach:
            raise InputError(
                f"mu is {mu:g}, but between classes {self.classes_[first]} and {self.classes_[second]} no vote has a "
                f"margin above {reach:.3g}; lower mu or leave it out"
            )
        moments = outputs.T @ outputs / len(rows)
        if self.noise_penalty:
            moments += self.noise_penalty * kernel.gradient_gram(points, anchors)
        weights = solve(moments, margins, mu)
        length = math.sqrt(weights @ kernel.gram(anchors, anchors) @ weights)
        return weights / length, mu, bounds.aligned_kl(weights)

    def _check_parameters(self) -> None:
        if self.kernel not in KERNELS:
            raise InputError(f"kernel must be 'linear' or 'rbf', not {self.kernel!r}")
        if self.kernel == "linear" and self.length_scale is not None:
            raise InputError("the linear kernel has no length_scale; leave it out, or use kernel='rbf'")
        if self.mu is not None:
            require_positive(mu=self.mu)
        if not (isinstance(self.noise_penalty, Real) and 0 <= float(self.noise_penalty) < math.inf):
            raise InputError(f"noise_penalty must be a finite variance, 0 or more, not {self.noise_penalty!r}")
        if not (isinstance(self.max_voters, Integral) and int(self.max_voters) >= 2):
            raise InputError(f"max_voters must be a whole number of at least 2, not {self.max_voters!r}")


def solve(moments: Floats, margins: Floats, mu: float) -> Floats:
    """The v that minimises vᵀ·moments·v, subject to margins·v = μ and |vⱼ| ≤ 1/n."""
    n = len(margins)
    # In terms of n·v and f/μ the box and the constraint are near 1, whatever the voters' scale. The solver's own
    # rescaling undoes that, and then it stalls on the nearly singular moments of smooth voters.
    objective = moments / (n * mu) ** 2
    objective += _RIDGE * objective.diagonal().mean() * np.eye(n)
    solver = piqp.DenseSolver()
    settings = solver.settings
    settings.preconditioner_iter = 0
    settings.eps_abs = settings.eps_rel = settings.eps_duality_gap_abs = settings.eps_duality_gap_rel = _TOLERANCE
    solver.setup(
        P=np.asfortranarray(objective),
        c=np.zeros(n),
        A=np.asfortranarray(margins[None] / (n * mu)),
        b=np.ones(1),
        x_l=-np.ones(n),
        x_u=np.ones(n),
    )
    status = solver.solve()
    if status != piqp.PIQP_SOLVED:
        raise ModelError(f"MinCq's solver stopped with {status.name} at mu = {mu:.3g}; try another mu")
    weights: Floats = np.clip(solver.result.x, -1, 1) / n
    return weights


def _best_gibbs(votes: Votes, training: Training, classes: int) -> Gibbs:
    """The posterior is the prior moved along each vote. All lengths give the same classifier, so take the best.

    `votes` have length 1 in the kernel's feature space, so a move of length c costs c²/2 of KL for each pair.
    """
    samples, columns = training.samples[training.spent :], training.columns[training.spent :]
    deviations = np.sqrt(training.kernel.diagonal(training.kernel.points(samples)))
    margins = duels(votes(samples), classes)[np.arange(len(samples)), columns] / deviations[:, None]
    posteriors = (Gibbs.of(length * margins, len(pairs(classes)) * length**2 / 2) for length in _POSTERIOR_LENGTHS)
    return min(posteriors, key=lambda gibbs: gibbs.bound(delta=0.05))
