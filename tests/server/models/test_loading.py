import argparse
from pathlib import Path

import msgpack
import numpy as np
import pytest

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.learners import GaussianProcess, MinCq
from edgepacb_server.models import ModelOptions, load_model, unpack_model
from edgepacb_server.models.options import add_model_arguments, model_options
from edgepacb_server.models.trained import TrainedModel
from tests.server.models.graphs import random_frames, repacked, save_echo
from tests.server.models.inference_server import InferenceServer

FROZEN = Path(__file__).parents[2] / "frozen" / "models-1.msgpack"
FRAMES = random_frames(40, (4, 5))
ROWS = FRAMES.reshape(40, -1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.joblib", b"\x80\x04", "edgepacb opens none.*skl2onnx"),
        ("model.PT", b"PK", "torch.onnx.export"),
        ("model.h5", b"\x89HDF", "tf2onnx"),
        ("model.py", b"pass", "module:name, without .py"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.onnx", b"<html>Not found</html>", "cannot read .* as ONNX"),
        ("model.onnx", b"", "is empty"),
        ("digits.npz", b"PK", "no model that edgepacb knows"),
    ],
)
def test_other_files_get_advice(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("model", "message"), [("absent.onnx", "does not exist"), (".", "is a folder"), ("model.py:score", "without .py")]
)
def test_slips_in_the_name_get_advice(model, message):
    with pytest.raises(ModelError, match=message):
        load_model(model)


def test_an_onnx_file_is_known_by_its_content(tmp_path):
    path = save_echo(tmp_path / "m.onnx", ["n", 20]).rename(tmp_path / "latest")
    assert load_model(path).scores(FRAMES).shape == (40, 20)


@pytest.mark.parametrize("learner", [MinCq, GaussianProcess])
def test_our_own_learners_are_kept_whole(tmp_path, learner):
    estimator, spec = learner(), FrameSpec.of(FRAMES[0])
    with pytest.raises(ModelError, match="not fitted"):
        load_model(estimator, sample=spec)
    estimator.fit(ROWS, ROWS[:, 0] > 127)
    with pytest.raises(UsageError, match="--shape"):
        load_model(estimator)
    assert load_model(estimator, ModelOptions(shape=(4, 5))).spec_for(None) == spec

    load_model(estimator, sample=spec).save(tmp_path / "model")
    model = repacked(load_model(tmp_path / "model"))
    assert isinstance(model, TrainedModel)
    assert load_model(model) is model
    np.testing.assert_array_equal(np.array(model.classes)[model.scores(FRAMES).argmax(axis=1)], estimator.predict(ROWS))
    with pytest.raises(UsageError, match="--input-std does not apply"):
        load_model(tmp_path / "model", ModelOptions(input_std=2))


def test_flags_become_options():
    parser = argparse.ArgumentParser()
    add_model_arguments(parser)
    assert model_options(parser.parse_args([])) == ModelOptions()
    flags = ["--shape", "8,6,3", "--layout", "NCHW", "--input-mean", "0.5, 0.4, 0.3", "--input-bgr", "--model-batch=4"]
    assert model_options(parser.parse_args(flags)) == ModelOptions(
        shape=(8, 6, 3), layout="nchw", input_mean=np.array([0.5, 0.4, 0.3]), input_bgr=True, model_batch=4
    )


def test_models_packed_by_the_first_version_still_run():
    frozen = msgpack.unpackb(FROZEN.read_bytes())
    frames = np.frombuffer(frozen["frames"], np.uint8).reshape(-1, 8, 6, 3)
    server = InferenceServer()
    try:
        frozen["models"]["remote"]["url"] = server.url
        for kind in ("onnx", "python", "remote"):
            model = unpack_model(frozen["models"][kind])
            np.testing.assert_allclose(model.scores(frames), np.reshape(frozen["scores"][kind], (1, -1)), atol=1e-5)
            assert model.pack() == frozen["models"][kind]
    finally:
        server.stop()
    with pytest.raises(ModelError, match="upgrade edgepacb"):
        unpack_model({"type": "from a later version"})
