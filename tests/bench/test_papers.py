"""Each of the papers' experiments runs to its table and figure, here on a little synthetic data."""

import numpy as np
import pytest
from scipy.stats import binom

from bench.papers import codec_noise, gaussian_noise, localisation, penalty
from bench.papers.tasks import pair_tasks


def bars(count, seed=0):
    labels = np.arange(count) % 10
    frames = np.random.default_rng(seed).normal(60 + 100 * np.eye(10)[labels, None], 30, (count, 10, 10))
    return frames.clip(0, 255).astype(np.uint8), labels


def saved(path, frames, labels):
    np.savez(path, x=frames, y=labels)
    return str(path)


def test_the_45_tasks_share_no_frame_and_leave_none_out():
    tasks = list(pair_tasks(*bars(1800), seed=0))
    assert len({tuple(task.vote.classes_) for task in tasks}) == 45
    assert sum(task.m + len(task.test) for task in tasks) == 1800
    assert len({frame.tobytes() for task in tasks for frame in task.test}) == 900


@pytest.mark.parametrize(("experiment", "rows"), [(gaussian_noise, 6 + 6), (codec_noise, 6 + 6 + 14)])
def test_table_1(experiment, rows, tmp_path, capsys):
    digits = saved(tmp_path / "digits.npz", *bars(1800))
    experiment.main(["--digits", digits, "--test-frames", "1", "--figures", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("| ") and line.count(".") > 3 for line in lines) == rows
    assert len(list(tmp_path.glob("*.png"))) == 1


def test_the_penalty_table(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(penalty, "CASES", penalty.CASES[:1])
    monkeypatch.setattr(penalty, "PENALTIES", (1000,))
    parts = [saved(tmp_path / f"{seed}.npz", *bars(count, seed)) for seed, count in enumerate((200, 1500, 200))]
    penalty.main(["--digits", *parts, "--figures", str(tmp_path)])
    assert "| 3 and 5, linear | 1,000 | 0.0% |" in capsys.readouterr().out
    assert (tmp_path / "penalty.png").exists()


def test_localisation_bounds_the_exact_rejection_rate(tmp_path, capsys):
    rng = np.random.default_rng(0)
    trial = localisation.Trial.draw(rng, false=False)
    low, high = binom.interval(0.999, 50_000, trial.rejection_rate())
    assert low <= np.sum(trial.labels(trial.controls(rng, 50_000)) < 0) <= high
    localisation.main(["--trials", "10", "--figures", str(tmp_path)])
    assert "The bound fails in 0 trials" in capsys.readouterr().out
    assert (tmp_path / "localisation.png").exists()
