import json

import numpy as np
import pytest
from PIL import Image

from edgepacb.cli import main
from edgepacb.sources import open_source
from edgepacb_server.learners import sample
from edgepacb_server.models.trained import TrainedModel


def blobs(count, classes=3, side=6):
    labels = np.arange(count) * classes // count  # sorted, as many data sets are
    frames = np.random.default_rng(0).normal(60 + 120 * np.eye(side)[labels, None], 20, (count, side, side))
    return frames.clip(0, 255).astype(np.uint8), labels


@pytest.fixture
def data(tmp_path):
    frames, labels = blobs(600)
    np.savez(tmp_path / "data.npz", x=frames, y=labels)
    return tmp_path / "data.npz"


@pytest.fixture
def train(tmp_path, capsys):
    """Runs the command, and gives what it printed: an error's text if it must fail."""

    def run(source, *options, status=0):
        assert main(["train", str(source), "-o", str(tmp_path / "model"), *map(str, options)]) == status
        out, err = capsys.readouterr()
        assert status == 0 or not (tmp_path / "model").exists()
        return json.loads(out) if "--json" in options else " ".join((err if status else out).split())

    return run


@pytest.mark.parametrize("options", [[], ["--kernel", "rbf", "--noise-penalty", 100], ["--learner", "gp"]])
def test_trains_saves_and_bounds(train, data, tmp_path, options):
    result = train(data, "--classes", "0,2", "--samples", 300, "--json", *options)
    assert (result["classes"], result["frames"], result["samples"], result["held_out"]) == ([0, 2], 400, 300, 100)
    assert result["held_out_error"] < result["held_out_bound"] < result["risk_bound"] < 1
    assert result["vacuous"] == (result["risk_bound"] >= 0.5)
    model = TrainedModel.load(tmp_path / "model")
    assert (model.linear, model.spec.shape) == (not options, (6, 6))
    assert model.scores(blobs(3)[0][::2]).argmax(axis=1).tolist() == [0, 1]


def test_says_what_it_drew_and_when_the_bound_is_vacuous(train, data):
    words = train(data, "--samples", 20, "--seed", 7)
    assert "on 20 of 600 frames, drawn at random with seed 7" in words
    assert "PAC-Bayes risk bound: 100%" in words
    assert "vacuous" in words
    words = train(data)
    assert "on all 600 frames" in words
    assert "vacuous" not in words


def test_the_seed_fixes_the_model(train, data, tmp_path):
    contents = []
    for seed in (1, 1, 2):
        train(data, "--samples", 50, "--seed", seed)
        contents.append((tmp_path / "model").read_bytes())
    assert contents[0] == contents[1] != contents[2]


def test_a_folder_of_classes_with_a_shape(train, tmp_path):
    for number, (frame, label) in enumerate(zip(*blobs(30), strict=True)):
        folder = tmp_path / "photos" / ("7", "cat", "dog")[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).resize((12 + number, 12)).save(folder / f"{number}.png")
    result = train(tmp_path / "photos", "--shape", "6,6", "--json")
    assert (result["classes"], result["shape"], result["training_error"]) == (["7", "cat", "dog"], [6, 6], 0)


def test_overlapping_windows_get_no_bound(train, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal(3 * (row // 100)):.3f},{('idle', 'busy')[row // 100]}" for row in range(200)]
    (tmp_path / "log.csv").write_text("\n".join(["level,label", *rows]))
    assert train(tmp_path / "log.csv", "--window", 4, "--json")["risk_bound"] is not None
    assert "No risk bound holds" in train(tmp_path / "log.csv", "--window", 4, "--stride", 1, "--samples", 99)


@pytest.mark.parametrize(
    ("labels", "classes"), [([0.0, 1.0], [0, 1]), ([0.5, 1.0], ["0.5", "1.0"]), ([True, False], [False, True])]
)
def test_labels_of_any_type_and_missing_ones(train, tmp_path, labels, classes):
    frames, columns = blobs(40, classes=2)
    y = np.array(labels)[columns]
    if y.dtype.kind == "f":
        y[3] = np.nan
    np.savez(tmp_path / "odd.npz", x=frames, y=y)
    result = train(tmp_path / "odd.npz", "--json")
    assert repr(result["classes"]) == repr(classes)
    assert result["frames"] == np.sum(y == y)


def test_the_draw_is_uniform_and_held_out_frames_are_others(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_HELD_OUT", 100)
    np.savez(tmp_path / "ramp.npz", x=np.arange(4000.0)[:, None], y=np.arange(4000) % 2)
    drawn = sample.draw_sample(open_source(tmp_path / "ramp.npz"), 400, seed=0)
    assert len({*drawn.training.frames.ravel(), *drawn.held_out.frames.ravel()}) == 500
    assert np.array_equal(drawn.training.frames.ravel() % 2, drawn.training.labels)
    assert np.histogram(drawn.training.frames, 4, (0, 4000))[0] == pytest.approx([100] * 4, abs=30)


def test_large_frames_mean_fewer_of_them(train, data, monkeypatch, caplog):
    monkeypatch.setattr(sample, "MAX_VALUES", 36 * 10)
    assert "give a smaller --shape" in train(data, status=1)
    monkeypatch.setattr(sample, "MAX_VALUES", 36 * 50)
    assert train(data, "--json")["samples"] == 50
    assert "memory allows only 50 frames" in caplog.text


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--mu", "0"], 2, "--mu is 0.0"),
        (["--mu", "0.9"], 1, "lower mu"),
        (["--noise-penalty", "nan"], 2, "--noise-penalty is nan"),
        (["--samples", "0"], 2, "--samples is 0"),
        (["--samples", "2"], 1, "raise --samples"),
        (["--seed", "-1"], 2, "--seed is -1"),
        (["--learner", "gp", "--mu", "0.1"], 2, "for --learner mincq"),
        (["--classes", "1"], 1, "only one class"),
        (["--shape", "wide"], 2, "--shape cannot be"),
    ],
)
def test_bad_options_are_explained(train, data, options, status, words):
    assert words in train(data, *options, status=status)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": np.ones((9, 3))}, "has no labels"),
        ({"x": np.ones((60, 3)), "y": np.arange(60) / 7}, "over 50 labels"),
        ({"x": np.array([[1.0], [2.0], [np.nan]]), "y": [0, 1, 0]}, "frame 2: the frame holds NaN"),
        ({"x": np.array([[1e300], [-1e300], [1.7e308], [-1.7e308]]), "y": [0, 1, 0, 1]}, "scale"),
    ],
)
def test_bad_data_is_explained(train, tmp_path, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    assert words in train(tmp_path / "bad.npz", status=1)


def test_the_data_is_never_overwritten(train, data):
    before = data.read_bytes()
    assert "would destroy" in train(data, "-o", data, status=2)
    assert "a folder that exists" in train(data, "-o", data / "model", status=1)
    assert data.read_bytes() == before
