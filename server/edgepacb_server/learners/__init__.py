"""The two papers' classifiers, as scikit-learn estimators."""

from edgepacb_server.learners.gaussian_process import GaussianProcess
from edgepacb_server.learners.mincq import MinCq

__all__ = ["GaussianProcess", "MinCq"]
