"""Bytes for simulated bearing vibration, against lossless, with absolute and with relative σ² targets.

Run `python -m bench.vibration`. Loud and quiet machines differ a hundredfold in amplitude, a fault is rare, and the
model is a forest on spectral features.
"""

import argparse
import zlib
from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from edgepacb.codecs.exact import encode_exact
from edgepacb.frames import FrameSpec
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration import Goal
from edgepacb_server.calibration.certifying import examine
from edgepacb_server.inference.evaluation import evaluate
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models import load_model

SPEC = FrameSpec((1024, 3), "int16", "window")
RATE = 4096  # samples a second
FAULT_SHARE = 0.03

_BAND_EDGES = np.array([2, 6, 12, 20, 32, 48, 72, 104, 144, 192, 248, 312, 384, 448])  # in bins of 4 Hz


def simulate(count: int, seed: int, fault_share: float = FAULT_SHARE) -> tuple[np.ndarray, np.ndarray]:
    """Three-axis windows, each from a machine of its own, and their labels."""
    random = np.random.default_rng(seed)
    faulty = random.random(count) < fault_share
    return np.array([_window(random, fault) for fault in faulty]), np.where(faulty, "fault", "healthy")


def _window(random: np.random.Generator, fault: bool) -> np.ndarray:
    """A shaft's harmonics and broadband noise. A faulty bearing adds knocks that ring at a resonance."""
    time = np.arange(SPEC.shape[0])[:, np.newaxis] / RATE
    shaft = random.uniform(20, 50)
    signal = random.normal(0, random.uniform(0.04, 0.1), SPEC.shape)
    for order in range(1, 7):
        phases = random.uniform(0, 2 * np.pi, 3)
        signal += random.uniform(0.3, 1, 3) / order * np.sin(2 * np.pi * order * shaft * time + phases)
    if fault:
        since_knock = (time + random.random()) % (1 / (3.57 * shaft))
        ringing = np.exp(-600 * since_knock) * np.sin(2 * np.pi * random.uniform(900, 1300) * since_knock)
        signal += random.uniform(0.1, 0.8) * random.uniform(0.5, 1, 3) * ringing
    loudness = random.choice([40, 4000]) * random.uniform(0.6, 1.5)
    return np.rint(loudness * signal + random.normal(0, 1, SPEC.shape)).astype(np.int16)


def spectral_features(rows: np.ndarray) -> np.ndarray:
    """The log of each band's share of the power, over all axes, and each band's contrast with the band before."""
    windows = rows.reshape(-1, *SPEC.shape) * np.hanning(SPEC.shape[0])[:, np.newaxis]
    power = np.square(np.abs(np.fft.rfft(windows, axis=1))).sum(axis=2)
    bands = np.add.reduceat(power, _BAND_EDGES, axis=1) + 1e-9
    shares = np.log(bands / bands.sum(axis=1, keepdims=True))
    return np.hstack([shares, np.diff(shares, axis=1)])


def fit_pipeline(count: int = 1500, trees: int = 100) -> Pipeline:
    """Trained with faults far commoner than in the field, as a user's would be."""
    windows, labels = simulate(count, seed=0, fault_share=0.3)
    forest = RandomForestClassifier(trees, random_state=0)
    return make_pipeline(FunctionTransformer(spectral_features), forest).fit(windows.reshape(count, -1), labels)


def _rows(bundles: dict[str, Bundle], stream: np.ndarray) -> Iterator[str]:
    lossless = np.mean([len(encode_exact(window, SPEC)) for window in stream])
    yield f"| raw int16 | {SPEC.nbytes:,} | {SPEC.nbytes / lossless:.3f} | 1 | | |"
    zipped = np.mean([len(zlib.compress(window.tobytes(), 9)) for window in stream])
    yield f"| zlib, level 9 | {zipped:,.0f} | {zipped / lossless:.3f} | 1 | | |"
    yield f"| edgepacb's exact frame | {lossless:,.0f} | 1 | 1 | | |"
    for title, bundle in bundles.items():
        result = evaluate(bundle, stream)
        faults = result.original_labels == "fault"
        yield (
            f"| {title} | {result.mean_code_length:,.0f} | {result.mean_code_length / lossless:.3f} "
            f"| {result.mean_rounds:.2f} | {result.flips} of {result.frames:,} "
            f"| {np.sum(result.labels[faults] != 'fault')} of {faults.sum()} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=4000, help="to calibrate on, and again to report on")
    parser.add_argument("--eta", type=float, default=0.01)
    parser.add_argument("--protect", type=float, default=0.05, help="η among the windows labelled as faults")
    args = parser.parse_args()

    frames, stream = (simulate(args.windows, seed)[0] for seed in (1, 2))
    predictor = Predictor.of(load_model(fit_pipeline()), SPEC, frames)
    protected = Goal(args.eta, protect=predictor.classes.by_column({"fault": args.protect}, "--protect"))
    whole = Subset.whole(predictor, frames)
    bundles = {
        "faults protected by default": examine(whole, Goal(args.eta)).bundle,
        f"faults protected at {args.protect:.0%}": examine(whole, protected).bundle,
    }
    print(f"Simulated vibration, {SPEC}: η = {args.eta:.0%}.\n")
    print("| | Payload bytes | ÷ lossless | Rounds | Flips | Faults lost |\n|---|--:|--:|--:|--:|--:|")
    print("\n".join(_rows(bundles, stream)))


if __name__ == "__main__":
    main()
