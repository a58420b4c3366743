"""The base of both learners: one-vs-one votes behind scikit-learn's interface, and a PAC-Bayes bound on their risk.

The bound. The prior draws each pair's function from a Gaussian process with the learner's kernel. The posterior is
Gaussian too, and centred on the learned votes. A draw loses on a sample unless the true class beats every rival. Where
the classifier errs, the true class fails to beat some rival, so a draw loses at least half the time: the risk is at
most twice the Gibbs risk. PAC-Bayes-kl bounds that for every posterior at once, so voters and weights may depend on all
the data. The kernel may not, being part of the prior. It is set by a few samples, which the bound then leaves out.
"""

import math
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from edgepacb.errors import InputError
from edgepacb_server import bounds
from edgepacb_server.arrays import Floats
from edgepacb_server.learners.kernels import Kernel, KernelName
from edgepacb_server.learners.votes import Indices, Votes, class_margins

MAX_CLASSES = 50  # the work grows with the number of pairs

_KERNEL_SAMPLES = 256  # or a quarter of the samples, if that is fewer
_LARGEST = 1e100  # so that squares cannot overflow


class Training(NamedTuple):
    """The training samples, shuffled, and the kernel that the first `spent` of them set."""

    samples: Floats
    columns: Indices  # each sample's class, as a position in `classes_`
    kernel: Kernel
    spent: int

    def pair(self, first: int, second: int) -> tuple[Indices, Floats]:
        """The rows of two classes, and their labels: −1 for the first class, +1 for the second."""
        rows = np.flatnonzero((self.columns == first) | (self.columns == second))
        return rows, np.where(self.columns[rows] == second, 1.0, -1.0)


class Gibbs(NamedTuple):
    """A posterior's Gibbs risk on the samples and its KL from the prior, which give the PAC-Bayes bound."""

    risk: float
    samples: int
    kl: float

    @classmethod
    def of(cls, margins: Floats, kl: float) -> Self:
        """From each sample's true-class margin over each rival, in the posterior's standard deviations."""
        return cls(float(1 - ndtr(margins).prod(axis=1).mean()), len(margins), kl)

    def bound(self, delta: float) -> float:
        return bounds.gp_bound(self.risk, self.samples, self.kl, delta)


class PairwiseClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn classifier with one vote for each pair of classes."""

    length_scale: float | None
    random_state: Any

    classes_: NDArray[Any]
    kl_: Floats
    votes_: Votes
    gibbs_: Gibbs

    @abstractmethod
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self: ...

    def decision_function(self, X: ArrayLike) -> Floats:
        """Each class's smallest normalised margin over another class; with two classes, only the second's."""
        margins = self._margins(X)
        return margins[:, 1] if len(self.classes_) == 2 else margins

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class with the largest margin."""
        columns: Indices = self._margins(X).argmax(axis=1)
        return self.classes_[columns]

    def risk_bound(self, delta: float = 0.05) -> float:
        """A PAC-Bayes bound on the true error rate of `predict`, which holds with probability 1 − `delta`.

        It assumes independent training samples from the distribution that will be met, with every class among them,
        and a `length_scale` and `variance` that were not tuned on them.
        """
        check_is_fitted(self)
        return min(1.0, 2 * self.gibbs_.bound(delta))

    def _margins(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return class_margins(self.votes_(validate_data(self, X, dtype=np.float64, reset=False)), len(self.classes_))

    def _training(self, X: ArrayLike, y: ArrayLike, kernel: KernelName) -> Training:
        samples, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, columns = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"the data has only one class, {self.classes_[0]}; give samples of at least two")
        if len(self.classes_) > MAX_CLASSES:
            raise InputError(f"the data has {len(self.classes_)} classes and the limit is {MAX_CLASSES}; choose fewer")
        if (largest := max(samples.max(), -samples.min())) > _LARGEST:
            raise InputError(f"the data holds a value of size {largest:.3g}; scale it to within ±{_LARGEST:g}")
        order = check_random_state(self.random_state).permutation(len(samples))
        samples, columns = samples[order], columns[order]
        if self.length_scale is not None:
            require_positive(length_scale=self.length_scale)
            return Training(samples, columns, Kernel.rbf(self.length_scale, samples.shape[1]), spent=0)
        spent = min(_KERNEL_SAMPLES, max(len(samples) // 4, min(len(samples) - 1, 8)))
        return Training(samples, columns, Kernel.for_samples(kernel, samples[:spent]), spent)

    def _inseparable(self, first: int, second: int) -> InputError:
        return InputError(
            f"nothing in the samples tells class {self.classes_[first]} from class {self.classes_[second]}; "
            "check the labels, or try another kernel"
        )


def require_positive(**values: object) -> None:
    for name, value in values.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise InputError(f"{name} must be a finite number above 0, not {value!r}")
