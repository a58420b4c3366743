"""scikit-learn estimators, and whatever follows their conventions."""

import copy
import importlib
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames import Frame
from edgepacb.result import Label
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import Scores
from edgepacb_server.models.inputs.preprocessing import PREPROCESSING_OPTIONS, Preprocessor
from edgepacb_server.models.options import ModelOptions
from edgepacb_server.models.python.objects import PythonModel
from edgepacb_server.models.traits import Traits

logger = logging.getLogger(__name__)

_TINY = 1e-9
_VALUE_METHODS = ("decision_function", "score_samples", "predict")  # an anomaly detector's `predict` is only ±1


class Cutoff(NamedTuple):
    """The score from which a FixedThresholdClassifier or TunedThresholdClassifierCV chooses its positive class."""

    column: int
    level: float
    on_margins: bool  # else the score is a probability


def is_estimator(target: object) -> bool:
    """A Keras model has `predict` too, but it gives scores, and is called like a function."""
    scoring = any(hasattr(target, method) for method in ("predict_proba", "decision_function", "score_samples"))
    return scoring or (hasattr(target, "predict") and not callable(target))


def cuts_margins(estimator: object) -> bool:
    """Whether the estimator decides by a threshold of its own on `decision_function`."""
    cutoff = _cutoff(estimator)
    return bool(cutoff and cutoff.on_margins)


class EstimatorModel(PythonModel):
    """A fitted scikit-learn estimator. It gets float64 samples, in the frames' own units unless options scale them."""

    def __init__(self, estimator: Any, reference: str | None, options: ModelOptions, traits: Traits) -> None:
        options.allow_only((*PREPROCESSING_OPTIONS, "model_batch"), "a scikit-learn estimator")
        super().__init__(estimator, reference, options, traits)
        self.classes = self._read_classes()
        self._features: int | None = getattr(estimator, "n_features_in_", None)
        self._column_names = getattr(estimator, "feature_names_in_", None)
        self._shaped = Preprocessor(None, "float64", options, unit_range=False)
        flat = replace(options, layout="nf")
        self._flat = Preprocessor((None, self._features), "float64", flat, unit_range=False)
        self._wants_flat = False

        self._method: Callable[[Any], object]
        self.output = "margins"
        self._cutoff = _cutoff(estimator)
        if traits.shifted_margins:
            self._method = self._margins_from_cutoff
        elif traits.values and not self.classes:
            self._method = next(getattr(estimator, name) for name in _VALUE_METHODS if hasattr(estimator, name))
        elif hasattr(estimator, "predict_proba"):
            self.output, self._method = "probabilities", self._probabilities
        elif hasattr(_last_step(estimator), "decision_function_shape") and len(self.classes or ()) > 2:
            self._pairwise = copy.deepcopy(estimator)
            _last_step(self._pairwise).decision_function_shape = "ovo"
            self._method = self._worst_pairwise_margins
        elif hasattr(estimator, "decision_function"):
            self._method = estimator.decision_function
        elif self.classes:
            logger.warning(
                "%s gives labels but no scores, so doubtful frames look like sure ones and more bytes are needed; "
                "a classifier with predict_proba or decision_function does better",
                self.name,
            )
            self._method = self._hard_scores
        else:
            raise ModelError(
                f"{self.name} has no classes_; give a classifier, and fit it first. For a regressor or an anomaly "
                "score, give --task value, with --tolerance, --alarm-above or --alarm-below"
            )

    def scores(self, frames: Frame) -> Scores:
        """An estimator that does not count its features is tried with whole frames, and then with flat ones."""
        try:
            return super().scores(frames)
        except ModelError as error:
            if self._features or self.options.layout or self._columns or self._wants_flat:
                raise
            self._wants_flat = True
            try:
                return super().scores(frames)
            except ModelError:
                self._wants_flat = False
                raise error from error.__cause__

    @property
    def thresholds(self) -> dict[int, float]:
        if self._cutoff is None or self._cutoff.on_margins:
            return {}
        return {self._cutoff.column: min(max(self._cutoff.level, _TINY), 1 - _TINY)}

    def own_columns(self, frames: Frame) -> NDArray[np.int64] | None:
        if not (self.classes and hasattr(self._target, "predict")):
            return None
        if not len(frames):
            return np.empty(0, np.int64)
        if not self._columns:
            self.scores(frames[:1])  # which settles whether it takes flat frames
        answers = self._answers(frames, lambda tensor: self._call(self._hard_scores, tensor))
        return np.concatenate([chosen.argmax(axis=1) for chosen, _, _ in answers])

    def _read_classes(self) -> tuple[Label, ...] | None:
        classes = getattr(self._target, "classes_", None)
        if classes is None:
            return None
        if np.ndim(classes[0]):
            if not (hasattr(self._target, "predict_proba") and all(list(each) == [0, 1] for each in classes)):
                raise ModelError(
                    f"{self.name} predicts several outputs, and not each with a probability of 1 against 0; "
                    "wrap it in a function that gives one output's scores, or one score for each label"
                )
            return tuple(range(len(classes)))
        values = (value.item() if isinstance(value, np.generic) else value for value in classes)
        return tuple(value if isinstance(value, int | float | str) else str(value) for value in values)

    def _preprocessor_for(self, shape: tuple[int, ...] | None) -> Preprocessor:
        if self.options.layout not in (None, "nf"):
            return self._shaped
        if self._wants_flat or self.options.layout or not shape:
            return self._flat
        # An estimator fitted on whole frames counts their first axis as its features.
        whole = self._features is None or self._features == shape[0] != math.prod(shape)
        return self._shaped if whole else self._flat

    def _run(self, tensor: NDArray[Any]) -> object:
        return self._call(self._method, tensor)

    def _call(self, method: Callable[[Any], object], tensor: NDArray[Any]) -> object:
        inputs = tensor
        if self._column_names is not None:  # it was fitted on a table, and may pick columns by name
            inputs = importlib.import_module("pandas").DataFrame(tensor, columns=self._column_names)
        with self._lock:
            return method(inputs)

    def _probabilities(self, inputs: Any) -> object:
        """A multi-label estimator may give a table for each label. Where that is tied, `predict` leaves it out."""
        tables = self._target.predict_proba(inputs)
        if not (isinstance(tables, list) and np.ndim(tables[0]) == 2):
            return tables
        present = np.array(tables)[..., 1].T
        return np.where(present == 0.5, 0.5 - _TINY, present)

    def _hard_scores(self, inputs: Any) -> Scores:
        predicted = self._target.predict(inputs)
        if math.prod(np.shape(predicted)[1:]) > 1:
            raise ModelError(
                f"{self.name} predicts several labels a frame; give --task labels, which needs its predict_proba or "
                "decision_function"
            )
        chosen: NDArray[np.bool_] = np.reshape(predicted, (-1, 1)) == self._target.classes_
        if not chosen.any(axis=1).all():
            raise ModelError(f"{self.name} predicted a value that is not in its classes_; it must be a classifier")
        return chosen.astype(np.float64)

    def _margins_from_cutoff(self, inputs: Any) -> Scores:
        """The second class's margin, which is 0 at the estimator's threshold. A tie goes to the positive class."""
        column, level, _ = self._cutoff or (1, 0.0, True)
        sign = 1 if column else -1
        excess = sign * self._target.decision_function(inputs) - level
        margins: Scores = sign * np.where(excess == 0, _TINY, excess)
        return margins

    def _worst_pairwise_margins(self, inputs: Any) -> Scores:
        """Each class's smallest margin against another. Unlike a count of votes, it shrinks near a boundary."""
        margins = self._pairwise.decision_function(inputs)
        count = len(self._target.classes_)
        first, second = np.triu_indices(count, 1)
        duels = np.full((len(margins), count, count), np.inf)
        duels[:, first, second], duels[:, second, first] = margins, -margins
        scores: Scores = duels.min(axis=2)
        # Where no class wins all its duels, the estimator's own choice leads, by a margin that calls for refinement.
        undecided = scores.max(axis=1) <= 0
        if undecided.any():
            chosen = self._hard_scores(inputs[undecided]).argmax(axis=1)
            scores[undecided, chosen] = scores[undecided].max(axis=1) + 1e-6
        return scores


def _cutoff(estimator: Any) -> Cutoff | None:
    last = _last_step(estimator)
    if not (hasattr(last, "response_method") and hasattr(last, "classes_")):
        return None
    on_margins = last.response_method == "decision_function" or not hasattr(last, "predict_proba")
    if hasattr(last, "best_threshold_"):  # only its scorer knows the positive class
        level, positive = last.best_threshold_, last._curve_scorer._get_pos_label()
    elif hasattr(last, "threshold"):
        level, positive = last.threshold, last.pos_label
    else:
        return None
    if level == "auto":
        level = 0.0 if on_margins else 0.5
    return Cutoff(1 if positive is None else list(last.classes_).index(positive), float(level), on_margins)


def _last_step(estimator: Any) -> Any:
    """The classifier itself, inside any pipelines and parameter searches."""
    if hasattr(estimator, "best_estimator_"):
        return _last_step(estimator.best_estimator_)
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator
