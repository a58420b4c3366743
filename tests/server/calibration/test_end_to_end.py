"""Users' kinds of sensor, from calibration through a real server and agent."""

import json

import av
import numpy as np
import pytest
from scipy.stats import binom
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from bench import vibration
from edgepacb.cli import main
from edgepacb_server import calibrate, evaluate
from tests import toy
from tests.live import serving


@pytest.fixture
def streamed(tmp_path, capsys):
    """Streams a source under a bundle, checks the results against `evaluate`, and gives that evaluation."""

    def stream(bundle, source, **options):
        bundle.save(tmp_path / "bundle")
        flags = [f"--{name}={value}" for name, value in options.items()]
        with serving(tmp_path / "bundle") as live:
            assert main(["agent", str(source), "--server", live.url, "--json", *flags]) == 0
        results = sorted(map(json.loads, capsys.readouterr().out.splitlines()), key=lambda result: result["index"])
        expected = evaluate(bundle, source, **options)
        assert [(each["label"], each["code_length"], each["rounds"]) for each in results] == list(
            zip(expected.labels, expected.code_lengths, expected.rounds, strict=True)
        )
        assert binom.sf(expected.flips - 1, expected.frames, bundle.goal.eta) > 0.001
        return expected

    return stream


def test_vibration_from_loud_and_quiet_machines(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(vibration, "pipeline", vibration.fit_pipeline(count=200, trees=10), raising=False)
    windows, labels = vibration.simulate(150, seed=1, fault_share=0.25)
    bundle = calibrate("bench.vibration:pipeline", windows, eta=0.1, protect={"fault": 0.2}, labels=labels)
    np.save(tmp_path / "later.npy", vibration.simulate(60, seed=2, fault_share=0.25)[0])
    result = streamed(bundle, tmp_path / "later.npy")
    faults = result.labels[result.original_labels == "fault"]
    assert binom.sf(np.sum(faults != "fault") - 1, len(faults), 0.2) > 0.001
    assert result.mean_code_length < bundle.certificate.mean_exact_length / 2
    assert bundle.policy.relative
    assert bundle.certificate.error_rate.bound < 0.35


def test_windows_of_a_table_go_by_their_columns_names(streamed, tmp_path):
    samples = np.random.default_rng(0).normal(size=(1600, 2)).round(3)
    windows = samples.reshape(100, 32).astype(np.float32)
    model = LogisticRegression().fit(windows, windows[:, ::2].sum(axis=1) > 0)
    (tmp_path / "model.onnx").write_bytes(to_onnx(model, windows[:1]).SerializeToString())
    np.savetxt(tmp_path / "xy.csv", samples, "%.3f", ",", header="x,y", comments="")
    np.savetxt(tmp_path / "yx.csv", samples[:, ::-1], "%.3f", ",", header="y,x", comments="")
    bundle = calibrate(tmp_path / "model.onnx", tmp_path / "xy.csv", eta=0.1, window=16)
    swapped, plain = streamed(bundle, tmp_path / "yx.csv", window=16), evaluate(bundle, tmp_path / "xy.csv", window=16)
    assert np.array_equal([swapped.labels, swapped.code_lengths], [plain.labels, plain.code_lengths])


def test_a_video_thinned_by_time(streamed, tmp_path):
    with av.open(tmp_path / "clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 4, width=32, height=32, pix_fmt="gray")
        for frame in np.repeat(toy.frames(60, seed=0), 4, axis=0):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.repeat(4, 0).repeat(4, 1), "gray")))
        container.mux(stream.encode())
    bundle = calibrate(toy.model, tmp_path / "clip.mkv", eta=0.1, thin=1, shape=(8, 8))
    assert (bundle.certificate.frames, bundle.certificate.warnings) == (60, ())
    assert streamed(bundle, tmp_path / "clip.mkv", fps=1).frames == 60
