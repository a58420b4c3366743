"""A fitted learner as a model that can be saved, calibrated and served."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgpack
import numpy as np
from numpy.typing import ArrayLike

from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.result import Label
from edgepacb.storage.files import FileFormat
from edgepacb_server import bounds
from edgepacb_server.arrays import Floats
from edgepacb_server.errors import ModelError
from edgepacb_server.learners.base import PairwiseClassifier
from edgepacb_server.learners.kernels import Kernel
from edgepacb_server.learners.votes import KernelVotes, LinearVotes, Votes, class_margins, duels
from edgepacb_server.models.base import Model, Scores

MODEL_FILE = FileFormat("model", 1)

_STORED_TYPES = ("u1", "<i2", "<f4", "<f8")  # narrowest first


class TrainedModel(Model):
    """A `MinCq` or `GaussianProcess` that was fitted on flattened frames of `spec`. Only its votes are kept."""

    output = "margins"
    classes: tuple[Label, ...]

    def __init__(self, estimator: PairwiseClassifier, spec: FrameSpec) -> None:
        if not hasattr(estimator, "votes_"):
            raise ModelError("the estimator is not a fitted MinCq or GaussianProcess; call its fit method first")
        if estimator.n_features_in_ != spec.size:
            raise ModelError(f"the estimator takes {estimator.n_features_in_} features, but a {spec} has {spec.size}")
        self.spec = spec
        self.classes = tuple(np.array(estimator.classes_.tolist()).tolist())  # plain values, also from object arrays
        self.kl = float(estimator.kl_.max())  # of the pair of classes that has the largest
        self._votes = estimator.votes_

    @property
    def linear(self) -> bool:
        return isinstance(self._votes, LinearVotes)

    def scores(self, frames: Frame) -> Scores:
        """Each class's smallest margin over another class. For linear votes it is a distance in the frames' units."""
        scores = class_margins(self._vote(frames), len(self.classes))
        if not np.isfinite(scores).all():
            raise ModelError("the model's scores are not finite; check the frames for NaN or huge values")
        return scores

    def distances(self, frames: Frame) -> Floats:
        """For linear votes, each frame's distance from each boundary of its winning class: (frames, classes − 1)."""
        if not isinstance(self._votes, LinearVotes):
            raise ModelError("Theorem 2 holds only for linear votes; train with --learner mincq --kernel linear")
        votes = self._vote(frames)
        winners = class_margins(votes, len(self.classes)).argmax(axis=1)
        distances: Floats = duels(votes, len(self.classes))[np.arange(len(votes)), winners]
        return distances

    def gaussian_flips(self, frames: Frame, sigma2: ArrayLike) -> Floats:
        """For linear votes, Theorem 2's chance that Gaussian noise flips each frame. `sigma2` may be one for each.

        With several classes it is the sum over the winner's pairs, capped at 1. That is an upper bound wherever the
        winner beats every rival, and only an estimate on the few frames where no class does.
        """
        flips: Floats = bounds.flip_probability(self.distances(frames), np.reshape(sigma2, (-1, 1))).sum(axis=1)
        return np.minimum(1, flips)

    def spec_for(self, sample: FrameSpec | None) -> FrameSpec:
        return self.spec

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgpack.packb(self.pack())).hexdigest()

    def pack(self) -> dict[str, Any]:
        return {
            "type": "trained",
            "spec": self.spec.pack(),
            "classes": list(self.classes),
            "kl": self.kl,
            "votes": _pack_votes(self._votes),
        }

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        try:
            model.spec = FrameSpec.unpack(packed["spec"])
            model.classes = tuple(packed["classes"])
            model.kl = float(packed["kl"])
            model._votes = _unpack_votes(packed["votes"], model.spec.size, len(model.classes))
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"the trained model is malformed ({error}); train it again") from None
        return model

    def save(self, path: str | Path) -> None:
        MODEL_FILE.save(Path(path), self.pack())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.unpack(MODEL_FILE.load(Path(path)))

    def _vote(self, frames: Frame) -> Floats:
        if frames.shape[1:] != self.spec.shape:
            raise InputError(f"the model takes a batch of frames of shape {self.spec.shape}, not {frames.shape[1:]}")
        return self._votes(frames.reshape(len(frames), self.spec.size).astype(np.float64))


def _pack_votes(votes: Votes) -> dict[str, Any]:
    if isinstance(votes, LinearVotes):
        name, arrays = "linear", {"weights": votes.weights, "biases": votes.biases}
    else:
        name, kernel = "rbf", votes.kernel
        arrays = {"centre": kernel.centre, "scale": kernel.scale, "anchors": votes.anchors, "alphas": votes.alphas}
    return {"kernel": name} | {key: _pack_array(array) for key, array in arrays.items()}


def _unpack_votes(packed: dict[str, Any], features: int, classes: int) -> Votes:
    def array(key: str, *shape: int) -> Floats:
        dtype, content = packed[key]
        if dtype not in _STORED_TYPES:
            raise ValueError(f"{key} has the type {dtype!r}")
        return np.frombuffer(content, dtype).astype(np.float64).reshape(shape)

    count = classes * (classes - 1) // 2
    if packed["kernel"] == "linear":
        return LinearVotes(array("weights", features, count), array("biases", count))
    if packed["kernel"] != "rbf":
        raise ValueError(f"its kernel is {packed['kernel']!r}")
    anchors = array("anchors", -1, features)
    kernel = Kernel("rbf", array("centre", features), array("scale", features))
    return KernelVotes(kernel, anchors, array("alphas", len(anchors), count))


def _pack_array(array: Floats) -> list[Any]:
    """In the narrowest type that loses nothing, since anchors are mostly 8-bit frames."""
    with np.errstate(invalid="ignore", over="ignore"):
        dtype = next(dtype for dtype in _STORED_TYPES if np.array_equal(array.astype(dtype), array))
    return [dtype, array.astype(dtype).tobytes()]
