"""The left half of Table 1, and Figure 2, of Abbas and Andreopoulos: MinCq under Gaussian noise."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.papers.output import parser_for, print_table, save, two_panels
from bench.papers.tasks import DELTA, PAPERS_MU, UNIT, Task, add_task_arguments, tasks_from
from edgepacb_server import bounds

DRAWS = 5


class Row(NamedTuple):
    eta_s: float
    eta_t: float
    b_eta: float
    risk: float


PRINTED = {
    0.01: Row(0.046, 0.013, 0.162, 0.24),
    0.1: Row(0.180, 0.275, 0.333, 0.29),
    0.25: Row(0.235, 0.348, 0.400, 0.32),
    0.5: Row(0.294, 0.392, 0.455, 0.36),
    0.75: Row(0.315, 0.411, 0.488, 0.39),
    1.0: Row(0.338, 0.470, 0.501, 0.44),
}


def measure(task: Task, sigma2: float, rng: np.random.Generator) -> Row:
    """η_T and the risk are counted under real draws of the noise."""
    noisy = np.array([task.distances(rng.normal(task.test, np.sqrt(sigma2))) for _ in range(DRAWS)])
    return Row(task.eta_s(sigma2), task.flips(noisy), task.b_eta_as_printed(sigma2), task.error(noisy))


def table_row(tasks: list[Task], sigma2: float, rng: np.random.Generator) -> dict[str, object]:
    each = [measure(task, sigma2 * UNIT, rng) for task in tasks]
    ours, printed = Row(*np.mean(each, axis=0)), PRINTED[sigma2]
    return {
        "σ²": sigma2,
        "η_S": f"{ours.eta_s:.3f} ({printed.eta_s:.3f})",
        "η_T": f"{ours.eta_t:.3f} ({printed.eta_t:.3f})",
        "η_T by Theorem 2": f"{np.mean([task.eta_t(sigma2 * UNIT) for task in tasks]):.3f}",
        "B_η": f"{ours.b_eta:.3f} ({printed.b_eta:.3f})",
        "B_η − η_T": f"{ours.b_eta - ours.eta_t:.3f} ({printed.b_eta - printed.eta_t:.3f})",
        "R_T": f"{ours.risk:.3f} ({printed.risk:.2f})",
        "Tasks with η_T > B_η": sum(row.eta_t > row.b_eta for row in each),
    }


def draw_figure_2(tasks: list[Task], papers_tasks: list[Task], path: Path) -> None:
    figure, (left, right) = two_panels()
    levels = np.linspace(0, 1, 26) ** 2
    curves = {
        "b_eta": (r"$B_\eta$", Task.b_eta_as_printed),
        "eta_t": (r"$\eta_T$", Task.eta_t),
        "eta_s": (r"$\eta_S$", Task.eta_s),
    }
    for colour, (field, (name, curve)) in zip(("C0", "C1", "C2"), curves.items(), strict=True):
        for group, style, label in (tasks, "-", name), (papers_tasks, "--", None):
            means = [np.mean([curve(task, sigma2 * UNIT) for task in group]) for sigma2 in levels]
            left.plot(levels, means, style, color=colour, label=label)
        left.plot(list(PRINTED), [getattr(row, field) for row in PRINTED.values()], "o", color=colour, fillstyle="none")
    for style, label in ("-", "default μ"), ("--", "the paper's μ"), ("o", "as printed"):
        left.plot([], [], style, color="grey", fillstyle="none", label=label)
    left.set(xlabel="σ², for pixels in [−1, 1]", ylabel="flip rate", title="Noise invariance", ylim=(0, None))
    left.legend(ncols=2, fontsize="small", loc="lower right", bbox_to_anchor=(1, 0.2))

    grid, contours = np.linspace(0, 0.5, 26), np.arange(1, 9) / 10
    points = np.meshgrid(grid, grid)
    holds = right.contour(*points, np.vectorize(bounds.noisy_risk)(*points), contours, colors="C0")
    right.contour(*points, np.vectorize(bounds.noisy_risk_as_printed)(*points), contours, colors="C1", linestyles="--")
    right.clabel(holds, fontsize="small")
    right.plot([], [], "C0", label="R + B, which holds")
    right.plot([], [], "C1--", label="R + B − RB, as printed; the two meet on the axes")
    right.set(xlabel="risk on clean inputs, R", ylabel=r"$B_\eta$", title="Risk after compression, $B_R$")
    right.legend(fontsize="small", loc="upper right", framealpha=1)
    save(figure, path)


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__)
    add_task_arguments(parser)
    args = parser.parse_args(argv)
    groups, rng = [], np.random.default_rng(args.seed)
    for mu in (None, PAPERS_MU):
        groups.append(tasks_from(args, mu))
        print_table("Means over the tasks; the paper's in brackets.", [table_row(groups[-1], s, rng) for s in PRINTED])
    print()
    for m in (100, 500):
        gaps = [bounds.b_eta(row.eta_s, m, 0.0, DELTA) - row.b_eta for row in PRINTED.values()]
        print(
            f"The paper's η_S gives its B_η to within {np.sqrt(np.mean(np.square(gaps))):.3f} RMS at m = {m}, KL = 0."
        )
    draw_figure_2(*groups, args.figures / "gaussian-noise.png")


if __name__ == "__main__":
    main()
