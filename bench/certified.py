"""Payload bytes at equal certified η: edgepacb against each standard codec at its lowest fixed quality that certifies.

Run `python -m bench.certified`. Every setting is chosen on the calibration frames, and its bytes are counted on the
stream. The standard codecs are flattered: each is tested on all the calibration frames, where edgepacb spends a
quarter on tuning, and pays nothing for trying many qualities.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import imagecodecs
import numpy as np

from bench.cases import Case, add_case_arguments, digit_case, photo_case
from edgepacb.codecs.standard import Avif, Jpeg2000, Webp
from edgepacb.frames import FrameSpec
from edgepacb_server import evaluate
from edgepacb_server.bundle.certificate import amount
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration import Goal, baseline
from edgepacb_server.inference.jpeg import jpeg_lengths
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models import ModelOptions, load_model

_QUALITIES = (1, 3, 6, 10, 20, 35, 50, 60, 70, 75, 80, 83, 86, 88, 90, 92, 94, 96, 98, 99)
_PSNRS = (*range(12, 24), 26, 29, 32, 34, *range(36, 51), 55, 60)
_DISTANCES = (25, 20, 15, 10, 6, 4, 3, 2, 1.5, 1.2, 1, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
_EDGEPACB = {
    "edgepacb": {},
    "edgepacb, `--round-cost 0`": {"round_cost": 0},
    "edgepacb, `--max-rounds 2`": {"max_rounds": 2},
    "edgepacb, `--max-rounds 1`": {"max_rounds": 1},
}


class Peer(NamedTuple):
    name: str
    setting: str  # a format for the level
    levels: Sequence[float]  # from coarse to fine
    write: Callable[[np.ndarray, float], bytes]
    read: Callable[[bytes], np.ndarray]

    def degrade(self, frame: np.ndarray, level: float) -> np.ndarray:
        return self.read(self.write(frame, level))


class Row(NamedTuple):
    name: str
    setting: str
    length: float
    rounds: float = 1
    flips: str = ""


def _peers(spec: FrameSpec) -> Iterator[Peer]:
    jpeg2000, webp, avif = Jpeg2000(spec), Webp(spec), Avif(spec)
    yield Peer("JPEG 2000", "{} dB", _PSNRS, lambda frame, psnr: jpeg2000.write(frame, 10 * psnr), jpeg2000.read)
    yield Peer("WebP", "quality {}", _QUALITIES, webp.write, webp.read)
    yield Peer("AVIF", "quality {}", _QUALITIES, avif.write, avif.read)
    yield Peer("JPEG XL", "distance {}", _DISTANCES, _jpeg_xl, imagecodecs.jpegxl_decode)


def _jpeg_xl(frame: np.ndarray, distance: float) -> bytes:
    return imagecodecs.jpegxl_encode(frame, distance=distance, lossless=False, usecontainer=False)


def standard_rows(case: Case) -> Iterator[Row]:
    """A codec that certifies at no setting has an infinite length."""
    spec, goal = FrameSpec.of(case.calibration[0]), Goal(case.eta)
    predictor = Predictor.of(load_model(case.model, ModelOptions(**case.options)), spec, case.calibration)
    if jpeg := baseline.certified_jpeg(predictor, case.calibration, goal):
        setting = f"quality {jpeg.quality}" + (f", {':'.join(jpeg.sampling)}" if spec.channels == 3 else "")
        whole, headerless = jpeg_lengths(case.stream, jpeg.quality, jpeg.sampling)
        yield from (Row("JPEG", setting, whole), Row("JPEG without its header", setting, headerless))
    else:
        yield Row("JPEG", "none certifies", np.inf)
    frames = Subset.whole(predictor, case.calibration)
    for peer in _peers(spec):
        passing = (each for each in peer.levels if baseline.certifies(frames, goal, partial(peer.degrade, level=each)))
        if (level := next(passing, None)) is None:
            yield Row(peer.name, "none certifies", np.inf)
        else:
            length = np.mean([len(peer.write(frame, level)) for frame in case.stream])
            yield Row(peer.name, peer.setting.format(level), length)


def edgepacb_row(case: Case, name: str) -> Row:
    bundle = case.calibrate(**_EDGEPACB[name])
    result = evaluate(bundle, case.stream)
    setting = f"{bundle.policy.codec_name}, ladder of {len(bundle.policy.ladder)}"
    flips = f"{result.flips} ({result.flips / result.frames:.2%})"
    return Row(name, setting, result.mean_code_length, result.mean_rounds, flips)


def print_table(title: str, case: Case, ours: Sequence[str]) -> None:
    counts = f"{len(case.calibration):,} frames to calibrate, {len(case.stream):,} in the stream"
    print(f"### {title}, η = {case.eta:.0%}: {counts}\n")
    print("| | Setting | Payload bytes | ÷ best standard | Rounds | Flips in the stream |\n|---|---|--:|--:|--:|--:|")
    standard = list(standard_rows(case))
    best = min(row.length for row in standard)
    for row in (*standard, *(edgepacb_row(case, name) for name in ours)):
        figures = f"{amount(row.length)} | {row.length / best:.2f} | {row.rounds:.2f}" if row.length < np.inf else "| |"
        print(f"| {row.name} | {row.setting} | {figures} | {row.flips} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--only", choices=("digits", "photos"))
    args = parser.parse_args()
    if args.only != "photos":
        print_table("Digits", digit_case(args), list(_EDGEPACB))
    if args.only != "digits":  # beside a photo's bytes the cost of a round is nothing, and calibration is slow
        print_table("Photos", photo_case(args), list(_EDGEPACB)[:1])


if __name__ == "__main__":
    main()
