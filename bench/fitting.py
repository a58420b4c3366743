"""How near a video's fitted frames are to a model's own preprocessing: OpenCV's full-size RGB, and then its resize.

Run `python -m bench.fitting BUNDLE VIDEO ...`, with opencv-python-headless installed. BUNDLE stretches its frames.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from edgepacb.frames.fitting import fit
from edgepacb.sources import open_source
from edgepacb_server import Bundle
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.inference.subset import Subset

FILTERS = {"INTER_AREA": cv2.INTER_AREA, "INTER_LINEAR": cv2.INTER_LINEAR}


def compare(predictor: Predictor, video: Path) -> None:
    spec, capture, frames = predictor.spec, cv2.VideoCapture(str(video)), defaultdict(list)
    for item in open_source(video):
        frames["planes"].append(fit(item.content, spec))
        frames["RGB and Pillow"].append(fit(item.frame, spec))
        rgb = cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB)
        for name, how in FILTERS.items():
            frames[name].append(cv2.resize(rgb, spec.shape[1::-1], interpolation=how))
    judged = {name: Subset.whole(predictor, np.array(each)) for name, each in frames.items()}
    for own in (*FILTERS, "RGB and Pillow"):
        for ours in sorted({"planes", "RGB and Pillow"} - {own}):
            errors = np.array([_error(*pair) for pair in zip(frames[ours], frames[own], strict=True)]).mean(axis=0)
            flips = judged[own].losses(judged[ours].answers).sum()
            moved = np.mean(list(map(predictor.task.moved, judged[ours].answers, judged[own].answers)))
            print(
                f"{video.name}, from {ours}, against {own}: {flips:g} flips in {len(frames[own])}; "
                f"scores move by {moved:.4f}; the error's mean is {errors[0]:+.2f} and its deviation {errors[1]:.2f}."
            )


def _error(frame: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    errors = frame.astype(np.float32) - expected
    return errors.mean(), errors.std()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("videos", type=Path, nargs="+")
    args = parser.parse_args()
    for video in args.videos:
        compare(Bundle.load(args.bundle).predictor, video)


if __name__ == "__main__":
    main()
