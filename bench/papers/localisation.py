"""Gupta's section 6: the risk of taking a candidate for an agent's position, under noisy controls.

The report gives no parameters, so these are our own. All noise is isotropic Gaussian in the plane.
"""

import math
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from matplotlib.patches import Circle
from scipy.stats import chi2, ncx2

from bench.papers.output import parser_for, print_table, save, two_panels
from edgepacb_server import bounds
from edgepacb_server.learners.gaussian_process import Laplace
from edgepacb_server.learners.kernels import Kernel

CONTROL_SD, PROCESS_SD, MEASUREMENT_SD = 0.3, 0.2, 0.3
DISPLACEMENT = 0.75
GAIN = PROCESS_SD**2 / (PROCESS_SD**2 + MEASUREMENT_SD**2)  # Kalman's
RADIUS = math.sqrt(chi2.ppf(0.95, 2) * MEASUREMENT_SD**2 * GAIN)  # of the disc that holds 95% of a posterior

KERNEL, VARIANCE = Kernel.rbf(length_scale=0.5, features=2), 25.0
TRAINING, FRESH = 200, 2000
DELTA = 0.05
HIGH_RISK = 0.8

# Name: whether the risk is called high, whether the candidate is false, and the printed percentage
CASES = {
    "High risk, false position (TP)": (True, True, 32),
    "High risk, true position (FP)": (True, False, 27),
    "Low risk, false position (FN)": (False, True, 18),
    "Low risk, true position (TN)": (False, False, 23),
}


class Trial(NamedTuple):
    command: np.ndarray
    measurement: np.ndarray
    candidate: np.ndarray
    false: bool  # the candidate is displaced from the true position

    @classmethod
    def draw(cls, rng: np.random.Generator, *, false: bool) -> Self:
        command = rng.uniform(-1, 1, 2)
        position = rng.normal(command, math.hypot(CONTROL_SD, PROCESS_SD))
        angle = rng.uniform(0, 2 * math.pi)
        offset = false * DISPLACEMENT * np.array([math.cos(angle), math.sin(angle)])
        return cls(command, rng.normal(position, MEASUREMENT_SD), position + offset, false)

    def controls(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.normal(self.command, CONTROL_SD, (count, 2))

    def estimates(self, controls: np.ndarray) -> np.ndarray:
        """The mean of the Kalman posterior that each control gives."""
        return controls + GAIN * (self.measurement - controls)

    def labels(self, controls: np.ndarray) -> np.ndarray:
        """+1 where the candidate lies in the control's 95% disc."""
        return np.where(np.linalg.norm(self.estimates(controls) - self.candidate, axis=1) <= RADIUS, 1.0, -1.0)

    def rejection_rate(self) -> float:
        """The exact share of controls with label −1, which the score bounds."""
        spread = (CONTROL_SD * (1 - GAIN)) ** 2
        offset = np.square(self.candidate - self.estimates(self.command)).sum()
        return float(ncx2.sf(RADIUS**2 / spread, 2, offset / spread))


def risk_score(trial: Trial, rng: np.random.Generator) -> float:
    """The Gaussian process's Gibbs risk plus its rate of negative answers, each bounded at δ/2."""
    controls = trial.controls(rng, TRAINING)
    points, labels = KERNEL.points(controls), trial.labels(controls)
    gram = VARIANCE * KERNEL.gram(points, points)
    posterior = Laplace.fit(gram, labels)
    gibbs = bounds.gp_gibbs_risk(*posterior.at(gram, VARIANCE), labels)
    risk = bounds.gp_bound(gibbs, TRAINING, bounds.gp_kl(gram, posterior.alpha, posterior.precisions), DELTA / 2)

    cross = VARIANCE * KERNEL.gram(KERNEL.points(trial.controls(rng, FRESH)), points)
    negatives = bounds.gp_gibbs_risk(*posterior.at(cross, VARIANCE), np.ones(FRESH))
    return min(1.0, risk + bounds.kl_inv_upper(negatives, math.log(2 / DELTA) / FRESH))


def draw(trials: list[Trial], scores: np.ndarray, rng: np.random.Generator, path: Path) -> None:
    figure, (left, right) = two_panels()
    shown = min(trials, key=lambda trial: abs(trial.rejection_rate() - 0.5))
    controls = shown.controls(rng, 10)
    for centre, label in zip(shown.estimates(controls), shown.labels(controls), strict=True):
        left.add_patch(Circle(centre, RADIUS, fill=False, color="C2" if label > 0 else "C3"))
    left.plot([], [], "C2", label="holds the candidate")
    left.plot([], [], "C3", label="does not")
    left.plot(*shown.candidate, "k*", markersize=12, label="candidate")
    left.set(title="95% discs of ten controls", xlabel="x", ylabel="y")
    left.set_aspect("equal", adjustable="datalim")

    rates, false = np.array([(trial.rejection_rate(), trial.false) for trial in trials]).T
    for kind, name in (0, "true position"), (1, "false position"):
        right.plot(rates[false == kind], scores[false == kind], ".", label=name)
    right.plot([0, 1], [0, 1], ":", color="grey", label="a score below this line is violated")
    right.axhline(HIGH_RISK, linestyle="--", color="grey", label="high risk above")
    right.set(title="The score and what it bounds", xlabel="exact share of controls that reject", ylabel="score")
    left.legend(fontsize="small")
    right.legend(fontsize="small", loc="lower right")
    save(figure, path)


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--trials", type=int, default=400)
    args = parser.parse_args(argv)
    rng = np.random.default_rng(args.seed)
    trials = [Trial.draw(rng, false=bool(number % 2)) for number in range(args.trials)]
    scores = np.array([risk_score(trial, rng) for trial in trials])
    high, false = scores > HIGH_RISK, np.array([trial.false for trial in trials])
    rows = [
        {"Case": name, "Ours": f"{np.mean((high == is_high) & (false == is_false)):.1%}", "Printed": f"{printed}%"}
        for name, (is_high, is_false, printed) in CASES.items()
    ]
    print_table(f"{len(trials)} trials, half with a false position.", rows)
    slack = scores - [trial.rejection_rate() for trial in trials]
    print(f"\nAccuracy {np.mean(high == false):.1%}. The bound fails in {np.sum(slack < 0)} trials.")
    print(f"The lowest score is {scores.min():.2f}, and {np.mean(scores == 1):.0%} of scores are 1.")
    draw(trials, scores, rng, args.figures / "localisation.png")


if __name__ == "__main__":
    main()
