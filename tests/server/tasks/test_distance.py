"""Any answer: the distances, masks from scores, and what is refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from edgepacb.cli import main
from edgepacb.errors import ProtocolError, UsageError
from edgepacb.frames import FrameSpec
from edgepacb.protocol.answers import Array, Mask, Text
from edgepacb_server import Bundle, CertificationError, ModelError, calibrate, evaluate
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.models import load_model
from edgepacb_server.tasks import distances
from edgepacb_server.tasks.options import TaskOptions
from tests import toy
from tests.server.models.graphs import save_echo

FRAMES, STREAM = toy.frames(120, seed=1), toy.frames(200, seed=2)


def predictor(model, frames=FRAMES, **options):
    return Predictor.of(load_model(model, values=True), FrameSpec.of(frames[0]), frames, TaskOptions(**options))


def pose(frames):
    """Four joints, which follow the brightness of the frame's eighths."""
    return frames.reshape(-1, 4, 2, 2, 4).mean(axis=(2, 4))


@pytest.mark.parametrize(
    ("distance", "served", "original", "expected"),
    [
        (distances.cosine, [3, 4], [4, 3], 0.04),
        (distances.cosine, [0, 0], [1, 0], 1),
        (distances.cosine, [0, 0], [0, 0], 0),
        (distances.iou, [0, 0, 0], [0, 0, 0], 0),
        (distances.iou, [0, 0, 1], [0, 0, 0], 1),
        (distances.iou, [1, 1, 0, 200, 0], [1, 0, 0, 200, 0], 0.25),
        (distances.iou, [1, 1, 2], [1, 1, 3], 2 / 3),
        (distances.equal, [1, 2], [1, 3], 1),
    ],
)
def test_the_built_in_distances(distance, served, original, expected):
    assert distance(np.array(served, np.uint8), np.array(original, np.uint8)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "form",
    [
        lambda mask: mask.astype(np.int64),
        lambda mask: mask[:, None].astype(np.float32),
        lambda mask: np.eye(3)[mask],
        lambda mask: np.eye(40)[mask].transpose(0, 3, 1, 2),  # more classes than pixels to a side
        list,
    ],
)
def test_every_form_of_a_mask_gives_the_same_one(form):
    frames = FRAMES[:, :6] + np.arange(8, dtype=np.uint8)
    answers, _ = predictor(lambda batch: form(batch % 3), frames, distance="iou", tolerance=0.1).decide(frames)
    assert np.array_equal([answer.value for answer in answers], frames % 3)


@pytest.mark.parametrize("score", [lambda frames: frames - 70.5, lambda frames: frames / 141])
def test_a_single_score_counts_from_even_odds(score):
    answers, _ = predictor(score, FRAMES.clip(0, 141), distance="iou", tolerance=0.1).decide(FRAMES.clip(0, 141))
    assert np.array_equal([answer.value for answer in answers], FRAMES > 70)


def test_the_manuals_own_distance_is_calibrated_saved_and_kept(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs/tasks.md").read_text()
    flags, code = re.search(r"give `(--distance poses:.*?)`:\s+```python\n(.*?)```", manual, re.DOTALL).groups()
    assert len(code.splitlines()) == 5
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("poses.py").write_text(code)
    np.save("frames.npy", FRAMES)
    arguments = [f"{__name__}:pose", "frames.npy", *flags.split(), "--eta", "0.1", "-o", "b", "--report", "r.html"]
    assert main(["calibrate", *arguments]) == 0
    assert "poses:worst puts it over 3" in capsys.readouterr().out
    result = evaluate("b", STREAM)
    flipped = np.hypot(*(np.array(result.answers) - pose(STREAM)).T).max(axis=0) > 3
    assert flipped.tolist() == result.flipped.tolist()
    assert 0 < flipped.sum() <= binom.isf(0.001, len(STREAM), 0.1)
    assert result.mean_code_length < 0.7 * Bundle.load("b").certificate.mean_exact_length
    assert main(["evaluate", "b", "frames.npy", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["frames"] == len(FRAMES)


def test_a_network_gives_its_array_and_is_known_by_it(tmp_path):
    graph = save_echo(tmp_path / "echo.onnx", ["n", 1, 8, 8])
    found = predictor(graph, distance="cosine", tolerance=0.01)
    assert found.decide(FRAMES).answers[3].value == pytest.approx(FRAMES[3].ravel() / 255)
    Predictor.unpack(found.pack()).verify()


@pytest.mark.parametrize("name", toy.DISTANCES)
def test_a_model_that_has_changed_is_noticed(name):
    (model, options), shift = toy.DISTANCES[name], [0]
    found = predictor(lambda frames: model(np.roll(frames, shift[0], axis=2)), **options)
    found.verify()
    shift[0] = 4
    with pytest.raises(ModelError, match="have changed"):
        found.verify()


def differing(outcome):
    return lambda served, original: 0 if np.array_equal(served, original) else outcome()


@pytest.mark.parametrize(
    ("model", "options", "error", "words"),
    [
        (pose, {"distance": differing(lambda: 1 / 0)}, ModelError, "failed .ZeroDivisionError"),
        (pose, {"distance": differing(lambda: np.nan)}, ModelError, "gave nan"),
        (pose, {"distance": differing(lambda: -1)}, ModelError, "gave -1"),
        (pose, {"distance": np.subtract}, ModelError, "must give one number"),
        (pose, {"distance": lambda *_: 1}, UsageError, "1 from itself"),
        (pose, {"distance": "cosin"}, UsageError, "choose from cosine"),
        (pose, {"distance": "tests.toy:absent"}, ModelError, "cannot find the distance"),
        (pose, {"distance": "tests.toy:POISON"}, UsageError, "is no function"),
        (pose, {"tolerance": None}, UsageError, "how far an answer may move"),
        (pose, {"protect": {1: 0.1}}, UsageError, "no class to --protect"),
        (toy.reading, {}, UsageError, "gives texts"),
        (lambda frames: [np.ones(2 + each.max() % 2) for each in frames], {}, ModelError, "shape must not change"),
        (lambda frames: [{"x": 1}] * len(frames), {}, ModelError, "one array of numbers, or one text"),
        (lambda frames: pose(frames) * np.nan, {}, ModelError, "NaN"),
        (lambda frames: pose(frames)[:1], {}, ModelError, "one for each frame"),
        (lambda frames: np.ones((len(frames), 8, 8, 8)), {"distance": "iou"}, ModelError, "which axis"),
        (lambda frames: -frames.astype(int), {"distance": "iou"}, ModelError, "whole numbers from 0"),
        (lambda frames: ["same"] * len(frames), {"distance": "equal"}, CertificationError, "the same answer"),
        (lambda frames: frames * 0, {"distance": "iou"}, CertificationError, "the same answer"),
        (pose, {"tolerance": 0.95}, CertificationError, "0.05 means a similarity of 0.95"),
    ],
)
def test_what_is_refused(model, options, error, words):
    with pytest.raises(error, match=words):
        calibrate(model, FRAMES[:40], eta=0.1, **{"distance": "cosine", "tolerance": 1e-4} | options)


def test_a_distance_with_no_name_serves_but_is_not_saved_and_a_servers_doubt_is_a_flip():
    found = predictor(pose, distance=differing(lambda: np.nan), tolerance=1)
    one, other = found.decide(FRAMES[:2]).answers
    assert (found.task.flipped(one, other), found.task.flipped(one, one)) == (True, False)
    assert found.identity()
    with pytest.raises(ModelError, match="cannot be saved"):
        found.pack()


def test_an_answer_is_packed_small_and_unpacked_warily():
    mask = Mask.of(np.tri(256, dtype=np.uint8))
    assert len(mask.pack()) < 1500
    for answer in (mask, Array.of(np.float16(2)), Array.of(np.array([2**60] * 99)), Text("é")):
        assert type(answer).unpack(answer.pack()) == answer
    assert Array.of(np.array([2**60] * 99)).value[0] == 2**60
    bomb = Array.of(np.zeros(3 << 20, np.uint8))
    for bad in (bomb, Array("uint8", (9,), bomb.content), Array("O", (1,), bytes(8)), Array.of(np.array([np.nan]))):
        with pytest.raises(ProtocolError):
            Array.unpack(bad.pack())
