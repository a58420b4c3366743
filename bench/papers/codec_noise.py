"""The right half of Table 1 of Abbas and Andreopoulos: MinCq under real codecs, beside the Gaussian prediction."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np

from bench.papers.output import parser_for, print_table, save, two_panels
from bench.papers.tasks import DELTA, PAPERS_MU, UNIT, Task, add_task_arguments, tasks_from
from edgepacb import compress, decompress
from edgepacb_server import bounds

# Quality: σ², bytes, η_S, η_T, B_η, R_T
PRINTED = {
    90: (0.016, 571, 0.001, 0.000, 0.060, 0.19),
    70: (0.022, 293, 0.002, 0.008, 0.064, 0.23),
    50: (0.023, 254, 0.002, 0.007, 0.060, 0.26),
    30: (0.023, 208, 0.002, 0.026, 0.069, 0.26),
    10: (0.026, 194, 0.003, 0.064, 0.067, 0.27),
    5: (0.029, 188, 0.004, 0.069, 0.071, 0.28),
}
TARGETS = (0.016, 0.029, 0.06, 0.12)  # σ_t²; the first two are the ends of the paper's range
LOOP_ETA = 0.03

Channel = Callable[[np.ndarray], tuple[np.ndarray, int]]  # a frame to its decoded frame and its code length


class Result(NamedTuple):
    sigma2: float  # in the paper's units
    code_length: float
    eta_s: float
    flips: float
    b_eta: float
    risk: float
    predicted: float  # by Theorem 2, from each test frame's own σ_c²
    gain: float  # the error's mean square along w, over σ_c²; 1 for Gaussian noise
    inward: float  # the share of errors that point towards the boundary; ½ for Gaussian noise


def jpeg(quality: int) -> Channel:
    def channel(frame: np.ndarray) -> tuple[np.ndarray, int]:
        payload = imagecodecs.jpeg8_encode(frame, level=quality, optimize=True)
        return imagecodecs.jpeg8_decode(payload), len(payload)

    return channel


def driven(codec: str, sigma2: float) -> Channel:
    def channel(frame: np.ndarray) -> tuple[np.ndarray, int]:
        code = compress(frame, sigma2, codec=codec)
        return decompress(code), code.code_length

    return channel


def measure(task: Task, channel: Channel) -> Result:
    decoded, lengths = map(np.array, zip(*map(channel, task.test), strict=True))
    each = np.square(decoded.astype(float) - task.test).mean(axis=(1, 2))
    before, after, sigma2 = task.test_distances, task.distances(decoded), each.mean()
    return Result(
        sigma2=sigma2 / UNIT,
        code_length=lengths.mean(),
        eta_s=task.eta_s(sigma2),
        flips=task.flips(after),
        b_eta=task.b_eta_as_printed(sigma2),
        risk=task.error(after),
        predicted=task.eta_t(each),
        gain=np.mean(np.square(after - before)) / sigma2 if sigma2 else np.nan,
        inward=np.mean((after - before) * before < 0),
    )


def mean_result(tasks: list[Task], channel: Channel) -> Result:
    return Result(*np.mean([measure(task, channel) for task in tasks], axis=0))


def beside_printed(quality: int, ours: Result) -> dict[str, object]:
    formats = {"σ_c²": ".4f", "Bytes": ".0f", "η_S": ".4f", "η_T": ".4f", "B_η": ".3f", "R_T": ".3f"}
    cells = zip(formats.items(), ours, PRINTED[quality], strict=False)
    return {"Quality": quality} | {name: f"{value:{form}} ({printed:g})" for (name, form), value, printed in cells}


def jpeg_table(tasks: list[Task]) -> list[Result]:
    results = [mean_result(tasks, jpeg(quality)) for quality in PRINTED]
    rows = [beside_printed(*pair) for pair in zip(PRINTED, results, strict=True)]
    print_table("JPEG: means over the tasks; the paper's in brackets.", rows)
    return results


def against_gaussian(setting: str, ours: Result) -> dict[str, object]:
    return {
        "Codec": setting,
        "σ_c²": f"{ours.sigma2:.4f}",
        "Bytes": f"{ours.code_length:.0f}",
        "Predicted": f"{ours.predicted:.2%}",
        "Real flips": f"{ours.flips:.2%}",
        "B_η": f"{ours.b_eta:.2%}",
        "Error along w": f"{ours.gain:.1f}",
        "Inward": f"{ours.inward:.0%}",
    }


def run_the_papers_loop(tasks: list[Task]) -> None:
    """Figure 1: B_η on the training sample gives σ_t², and JPEG 2000 is driven to it."""
    eta = max(LOOP_ETA, 2 * bounds.b_eta(0.0, tasks[0].m, 0.0, DELTA))  # few samples cannot reach LOOP_ETA
    targets = [bounds.target_sigma2(task.training_distances, eta, task.kl, DELTA) for task in tasks]
    results = [measure(task, driven("jpeg2000", target)) for task, target in zip(tasks, targets, strict=True)]
    flips = np.array([result.flips for result in results])
    print(
        f"\nThe paper's loop with JPEG 2000 at B_η = {eta:.1%}: median σ_t² {np.median(targets) / UNIT:.3f}, "
        f"{np.mean([result.code_length for result in results]):.0f} bytes. Real flips: mean {flips.mean():.2%}, "
        f"worst {flips.max():.2%}, over B_η in {np.sum(flips > eta)} of {len(tasks)} tasks."
    )


def draw(results: dict[str, list[Result]], path: Path) -> None:
    figure, (left, right) = two_panels()
    for name, rows in results.items():
        column = Result(*np.transpose(rows))
        (line,) = left.plot(column.sigma2, 100 * column.flips, "o-", label=name)
        left.plot(column.sigma2, 100 * column.predicted, ":", color=line.get_color())
        right.plot(column.sigma2, column.gain, "o-", label=name)
    left.plot([], [], ":", color="grey", label="predicted by Theorem 2")
    right.axhline(1, linestyle=":", color="grey", label="Gaussian noise")
    left.set(ylabel="flips, %", title="Real flips and the Gaussian prediction")
    right.set(ylabel="mean square along w ÷ σ$_c^2$", title="How much of the error lies along the weights")
    for axes in (left, right):
        axes.set(xscale="log", xlabel="σ$_c^2$, for pixels in [−1, 1]", ylim=(0, None))
        axes.legend(fontsize="small")
    save(figure, path)


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__)
    add_task_arguments(parser, test_frames=300)  # JPEG 2000's search is slow
    args = parser.parse_args(argv)
    jpeg_table(tasks_from(args, PAPERS_MU))
    tasks = tasks_from(args)
    results = {"JPEG": jpeg_table(tasks)}
    settings = [f"JPEG, quality {quality}" for quality in PRINTED]
    for name, codec in ("JPEG 2000", "jpeg2000"), ("Embedded", "embedded"):
        results[name] = [mean_result(tasks, driven(codec, target * UNIT)) for target in TARGETS]
        settings += [f"{name}, σ_t² {target}" for target in TARGETS]
    rows = zip(settings, (row for rows in results.values() for row in rows), strict=True)
    print_table("Real flips beside Theorem 2.", [against_gaussian(*pair) for pair in rows])
    run_the_papers_loop(tasks)
    draw(results, args.figures / "codec-noise.png")


if __name__ == "__main__":
    main()
