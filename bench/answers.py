"""Bytes and flips of embeddings, masks and texts, beside JPEG at its lowest fixed quality that passes the same test.

Run `python -m bench.answers`. Each case runs only if its model is given. The originals' answers and the flips are
worked out here, with none of edgepacb's code.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import av
import numpy as np
import onnx
import onnxruntime
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from bench import data
from bench.cases import IMAGENET
from edgepacb_server import calibrate, evaluate
from edgepacb_server.calibration.baseline import certified_jpeg
from edgepacb_server.inference.jpeg import jpeg_lengths, through_jpeg

ETA = 0.05
_LINES = 240
_LETTERS = list("ABCDEFGHJKLMNPQRSTUVWXYZ0123456789")

Model = Callable[[np.ndarray], Any]


def network(path: Path, prepare: Callable[[np.ndarray], np.ndarray]) -> Model:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, settings)
    name = session.get_inputs()[0].name
    return lambda frames: [session.run(None, {name: prepare(each)[None].astype("f4")})[0][0] for each in frames]


def print_row(title: str, model: Model, halves: list[np.ndarray], kept: Callable, *, jpeg: bool, **options) -> None:
    """`kept` says whether an answer still stands for the original's."""
    sample, stream = halves
    bundle = calibrate(model, sample, eta=ETA, **options)
    result, originals = evaluate(bundle, stream), model(stream)

    def flips(answers: list[Any]) -> str:
        return f"{sum(not kept(*pair) for pair in zip(answers, originals, strict=True))} of {len(stream)}"

    peer = " | "
    if jpeg and (found := certified_jpeg(bundle.predictor, sample, bundle.goal)):
        decoded = [through_jpeg(frame, found.quality, found.sampling) for frame in stream]
        peer = f"{jpeg_lengths(stream, found.quality, found.sampling)[0]:,.0f} | {flips(model(decoded))}"
    figures = f"{result.mean_code_length:,.0f} | {result.mean_rounds:.2f} | {flips(result.answers)}"
    print(f"| {title} | {bundle.policy.codec_name} | {figures} | {peer} |", flush=True)


def similar(one: np.ndarray, other: np.ndarray) -> bool:
    return one @ other >= 0.95 * np.linalg.norm(one) * np.linalg.norm(other)


def embeddings(classifier: Path, photos: Path, jpeg: bool) -> None:
    """The features are what the classifier's last layer takes."""
    graph, (mean, std) = onnx.load(classifier).graph, IMAGENET.values()
    with tempfile.TemporaryDirectory() as folder:
        ends = [graph.input[0].name], [graph.node[-1].input[0]]
        onnx.utils.extract_model(classifier, path := Path(folder, "features.onnx"), *ends, check_model=False)
        model = network(path, lambda frame: ((frame / 255 - mean) / std).transpose(2, 0, 1))
    halves = [data.photos(photos / half) for half in ("calibrate", "stream")]
    print_row("Features, cosine 0.95", model, halves, similar, jpeg=jpeg, distance="cosine", tolerance=0.05)


def masks(segmenter: Path, clips: Path, jpeg: bool) -> None:
    """On every second frame of the room, as separate pictures."""

    def overlapping(one: np.ndarray, other: np.ndarray) -> bool:
        one, other = one.squeeze() > 0.5, other.squeeze() > 0.5
        return np.sum(one & other) >= 0.9 * np.sum(one | other)

    def read(path: Path) -> np.ndarray:
        with av.open(path) as clip:
            return np.array([each.to_image().resize((256, 256)) for at, each in enumerate(clip.decode()) if at % 2])

    model = network(segmenter, lambda frame: frame / 255)
    halves = [read(clips / f"room-{half}.mkv") for half in ("calibrate", "stream")]
    print_row("A person's mask, IoU 0.9", model, halves, overlapping, jpeg=jpeg, distance="iou", tolerance=0.1)


def texts(reader: Path, jpeg: bool) -> None:
    letters = ["", *{each.key: each.value for each in onnx.load(reader).metadata_props}["character"].splitlines(), " "]
    steps = network(reader, lambda frame: (frame / 127.5 - 1).transpose(2, 0, 1))

    def read(frames: np.ndarray) -> list[str]:
        best = [scores.argmax(axis=1) for scores in steps(frames)]
        return ["".join(letters[at] for at in each[np.diff(each, prepend=-1) != 0]).strip() for each in best]

    halves = [printed_codes(seed) for seed in (0, 1)]
    print_row("Printed codes, equal", read, halves, str.__eq__, jpeg=jpeg, distance="equal")


def printed_codes(seed: int) -> np.ndarray:
    """Simulated photographs of six letters and digits: tilted, blurred and noisy, in varied ink on varied paper."""
    random, frames = np.random.default_rng(seed), []
    for _ in range(_LINES):
        paper, ink = (tuple(random.integers(*ends, 3).tolist()) for ends in ((150, 240), (0, 100)))
        picture, font = Image.new("RGB", (160, 48), paper), ImageFont.load_default(random.integers(22, 33))
        ImageDraw.Draw(picture).text((80, 24), "".join(random.choice(_LETTERS, 6)), ink, font, "mm")
        picture = picture.rotate(random.uniform(-4, 4), Image.Resampling.BICUBIC, fillcolor=paper)
        picture = picture.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.2)))
        frames.append((picture + random.normal(0, 5, (48, 160, 3))).clip(0, 255).astype(np.uint8))
    return np.array(frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--features", nargs=2, type=Path, metavar=("ONNX", "PHOTOS"), help="an ImageNet classifier, and its photos")
    add("--masks", nargs=2, type=Path, metavar=("ONNX", "CLIPS"), help="MediaPipe's selfie segmenter, and the clips")
    add("--texts", type=Path, metavar="ONNX", help="PP-OCRv4's recogniser")
    add("--no-jpeg", dest="jpeg", action="store_false")
    args = parser.parse_args()
    print("| η = 5% | Codec | Bytes | Rounds | Flips | JPEG's bytes | Its flips |\n|---|---|--:|--:|--:|--:|--:|")
    if args.features:
        embeddings(*args.features, args.jpeg)
    if args.masks:
        masks(*args.masks, args.jpeg)
    if args.texts:
        texts(args.texts, args.jpeg)


if __name__ == "__main__":
    main()
