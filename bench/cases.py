"""A model with frames to calibrate on and frames to report on: named on the command line, or made of pip's samples."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_sample_images

from bench import data
from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server import Bundle, MinCq, calibrate
from edgepacb_server.models.trained import TrainedModel

IMAGENET = {"input_mean": (0.485, 0.456, 0.406), "input_std": (0.229, 0.224, 0.225)}


class Case(NamedTuple):
    model: Path | str | TrainedModel
    options: dict[str, Any]  # of the model
    calibration: np.ndarray
    stream: np.ndarray
    eta: float

    def calibrate(self, **options: Any) -> Bundle:
        return calibrate(self.model, self.calibration, eta=self.eta, **self.options, **options)

    def model_path(self, folder: Path) -> Path | str:
        """The model as the command line takes it."""
        if not isinstance(self.model, TrainedModel):
            return self.model
        self.model.save(folder / "trained.model")
        return folder / "trained.model"


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    for name, data_form, default in (
        ("digits", "an .npz", "a MinCq vote, and mlxtend's digits"),
        ("photos", "a folder", "a stand-in model, and crops of scikit-learn's two photos"),
    ):
        add = parser.add_argument_group(f"{name}: give all three, or none for {default}").add_argument
        add(f"--{name}-model", type=Path, metavar="FILE", help="ONNX; for photos, with ImageNet's mean and std")
        add(f"--{name}-calibrate", type=Path, metavar="PATH", help=f"{data_form} to calibrate on")
        add(f"--{name}-stream", type=Path, metavar="PATH", help=f"{data_form} to report on")


def digit_case(args: argparse.Namespace) -> Case:
    if _given(args, "digits"):
        return Case(args.digits_model, {}, data.digits(args.digits_calibrate), data.digits(args.digits_stream), 0.01)
    digits, labels = data.labelled_digits()
    vote = MinCq().fit(digits[:1500].reshape(1500, -1), labels[:1500])
    return Case(TrainedModel(vote, FrameSpec.of(digits[0])), {}, digits[1500:4000], digits[4000:], 0.01)


def photo_case(args: argparse.Namespace) -> Case:
    if _given(args, "photos"):
        photos = data.photos(args.photos_calibrate), data.photos(args.photos_stream)
        return Case(args.photos_model, IMAGENET, *photos, 0.05)
    pictures, side = np.array(load_sample_images().images), data.PHOTO_SIDE
    corners = np.random.default_rng(0).integers(np.subtract(pictures.shape[:3], (0, side, side)), size=(400, 3))
    crops = np.array([pictures[which, top : top + side, left : left + side] for which, top, left in corners])
    return Case("bench.cases:roughest_band", {}, crops[:300], crops[300:], 0.05)


def roughest_band(frames: np.ndarray) -> np.ndarray:
    """Which of four bands, top to bottom, has the most fine detail. Like a network, it minds compression."""
    detail = np.abs(np.diff(frames[..., 1].astype(np.int16), axis=2))
    return detail.reshape(len(frames), 4, -1).mean(axis=2)


def _given(args: argparse.Namespace, name: str) -> bool:
    paths = [getattr(args, f"{name}_{part}") for part in ("model", "calibrate", "stream")]
    if any(paths) and not all(paths):
        raise UsageError(f"give --{name}-model, --{name}-calibrate and --{name}-stream together")
    return all(paths)
