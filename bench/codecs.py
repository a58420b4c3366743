"""Bytes and time at equal σ_c², against every contender, on one core: `python -m bench.codecs [--plot FILE]`."""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import data, peers
from bench.peers import LEARNED, ONE_CALL, OURS, Contender
from edgepacb import compress
from edgepacb.codecs import warm_up
from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.noise import sigma2
from edgepacb.frames import FrameSpec

_PASSES = 7
_SLOW_SECONDS = 1.5  # a contender whose pass takes longer gets only one
_PLOTTED = (
    OURS,
    LEARNED,
    "JPEG",
    "JPEG 4:4:4",
    "JPEG, no header",
    "JPEG 2000",
    "WebP",
    "AVIF",
    "JPEG XL",
    "ZFP",
    "SZ3",
)


class Case(NamedTuple):
    name: str
    frames: np.ndarray
    sample: np.ndarray  # other frames, to learn from
    target: float
    plotted_targets: tuple[float, ...]

    @property
    def spec(self) -> FrameSpec:
        return FrameSpec.of(self.frames[0])


class Score(NamedTuple):
    sizes: np.ndarray
    errors: np.ndarray
    encode_seconds: float  # for a frame, the search included
    decode_seconds: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_arguments(parser)
    parser.add_argument("--plot", type=Path, help="write bytes against σ² to this image")
    parser.add_argument("--count", type=int, default=40, help="photos to measure, and a tenth of the digits")
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    warm_up()
    cases, fields = _cases(args), []
    for case in cases:
        fields.append([*peers.embedded(case.spec, case.sample, case.target), *peers.standard(case.spec)])
        scores = race(fields[-1], case)
        print(f"### {case.name}: {len(case.frames)} frames of {case.spec}, σ² ≤ {case.target:g}\n")
        print(_table(scores, case.target), _findings(scores, case), sep="\n\n", end="\n\n", flush=True)
    print(_scaling(cases[1]))
    if args.plot:
        _plot(cases, fields, args.plot)


def _cases(args: argparse.Namespace) -> list[Case]:
    digits, photos = data.digits(args.digits, 10 * args.count + 1500), data.photos(args.photos, 2 * args.count)
    motion = data.motion(args.motion)
    return [
        Case("Digits", digits[1500:], digits[:1500], 300, (1000, 300, 100, 30)),
        Case("Photos", photos[::2], photos[1::2], 40, (300, 120, 40, 15)),
        Case("Motion", motion[1::2], motion[::2], 400, (10_000, 2500, 400, 150)),
    ]


def race(contenders: Sequence[Contender], case: Case) -> dict[str, Score]:
    """Contenders take turns, so that none gets a quieter machine, and each frame's best time counts."""
    scores: dict[str, Score] = {}
    times: dict[str, list[tuple[list[float], list[float]]]] = {contender.name: [] for contender in contenders}
    for _ in range(_PASSES):
        for name, encode, decode, size in contenders:
            if times[name] and sum(times[name][0][0]) > _SLOW_SECONDS:
                continue
            files, encoding = _timed(encode, case.frames, [case.target] * len(case.frames))
            decoded, decoding = _timed(decode, files, case.frames)
            times[name].append((encoding, decoding))
            errors = [sigma2(frame, result, case.spec) for frame, result in zip(case.frames, decoded, strict=True)]
            scores[name] = Score(
                np.array([*map(size, files)]), np.array(errors), *np.min(times[name], axis=0).mean(axis=1)
            )
    return scores


def _timed(function: Callable[..., object], *arguments: Sequence[object]) -> tuple[list, list[float]]:
    results, seconds = [], []
    for one in zip(*arguments, strict=True):
        start = time.process_time()
        results.append(function(*one))
        seconds.append(time.process_time() - start)
    return results, seconds


def _table(scores: dict[str, Score], target: float) -> str:
    rows = [
        "| Codec | Bytes | edgepacb ÷ this | Mean σ_c² | Over target | Search and encode, ms | Decode, ms |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, (sizes, errors, encoding, decoding) in scores.items():
        share = scores[OURS].sizes.mean() / sizes.mean()
        rows.append(
            f"| {name} | {sizes.mean():,.1f} | {share:.3f} | {errors.mean():.1f} | {np.sum(errors > target)} "
            f"| {1000 * encoding:.3g} | {1000 * decoding:.3g} |"
        )
    return "\n".join(rows)


def _findings(scores: dict[str, Score], case: Case) -> str:
    ours = scores[OURS]
    jpegs = {name: scores[name] for name in ("JPEG", "JPEG 4:2:0", "JPEG 4:4:4") if name in scores}
    lines = [
        f"Search and encode: {score.encode_seconds / ours.encode_seconds:.2f}× as fast as {name}."
        for name, score in (jpegs | {name: scores[name] for name in [ONE_CALL] if name in scores}).items()
    ]
    if len(jpegs) > 1:
        best = np.min([np.where(s.errors <= case.target, s.sizes, np.inf) for s in jpegs.values()], axis=0).mean()
        lines.append(f"Bytes: {ours.sizes.mean() / best:.3f} of JPEG's, given the better sampling for each frame.")
    lines.append(f"Decoding takes {ours.decode_seconds / ours.encode_seconds:.2f} of the time of encoding.")
    lengths, shortest = np.array([_cut_and_shortest(frame, case) for frame in case.frames]).T
    excess = (lengths - shortest).mean()
    lines.append(f"The cut is {excess:.2f} bytes ({excess / shortest.mean():.2%}) past the shortest prefix.")
    return "\n".join(f"- {line}" for line in lines)


def _cut_and_shortest(frame: np.ndarray, case: Case) -> tuple[int, int]:
    """Every prefix is tried, from one whose error is far over the target: 4% shorter, and 60 bytes more."""
    piece = Embedded(case.spec).encoder(frame).advance(case.target)
    length, decoder = len(piece.payload), Embedded(case.spec).decoder()
    fed = 0
    for end in range(length if piece.exact else max(int(0.96 * length) - 60, 0), length):
        if sigma2(frame, decoder.feed(piece.payload[fed:end], False), case.spec) <= case.target:
            return length, end
        fed = end
    return length, length


def _scaling(photos: Case) -> str:
    large, passes = data.mosaic(photos.frames), []
    for _ in range(_PASSES):
        small_seconds = _timed(compress, photos.frames, [photos.target] * len(photos.frames))[1]
        passes.append([*small_seconds, *_timed(compress, [large], [photos.target])[1]])
    *small, big = 1e9 * np.min(passes, axis=0)
    small, big = np.mean(small) / (data.PHOTO_SIDE**2), big / (large.size / 3)
    return (
        f"### Size\n\nA pixel takes {small:.0f} ns at 224×224, and {big:.0f} ns ({big / small:.2f}×) "
        "in a 1080p mosaic of the same photos."
    )


def _plot(cases: Sequence[Case], fields: Sequence[Sequence[Contender]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(12, 4.4), layout="constrained")
    lines = {}
    for axes, case, field in zip(figure.subplots(1, len(cases)), cases, fields, strict=True):
        frames = case.frames[: max(len(case.frames) // 5, 8)]
        for name, encode, _, size in (contender for contender in field if contender.name in _PLOTTED):
            sizes = [np.mean([size(encode(frame, target)) for frame in frames]) for target in case.plotted_targets]
            label = name.removesuffix(" 4:4:4")
            style = {"color": f"C{[n for n in _PLOTTED if '4:4:4' not in n].index(label)}", "marker": "."}
            (lines[label],) = axes.loglog(case.plotted_targets, sizes, lw=2.5 if OURS in name else 1, **style)
        axes.set(title=f"{case.name} ({len(frames)} frames)", xlabel="target σ²", ylabel="mean bytes")
        axes.set_xticks(case.plotted_targets)
        axes.minorticks_off()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.0f}")
        axes.grid(alpha=0.25)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
