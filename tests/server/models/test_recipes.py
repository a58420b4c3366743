"""The input that a model gets where its files or its frames say how it was trained."""

import json
import wave

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb.frames.fitting import fit
from edgepacb_server import calibrate
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.errors import ModelError
from edgepacb_server.models import ModelOptions, load_model
from edgepacb_server.tasks.options import TaskOptions
from tests.server.models.graphs import random_frames, repacked, save_echo, save_graph

PHOTO = random_frames(1, (32, 48, 3))[0]
SOUND = FrameSpec((16,), "int16", "window", rate=8000)
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}


def beside(tmp_path, config, dims=("n", 3, "h", "w"), name="preprocessor_config.json"):
    (tmp_path / "onnx").mkdir()
    (tmp_path / name).write_text(json.dumps(config))
    return save_echo(tmp_path / "onnx" / "m.onnx", dims)


def seen(path, image, **options):
    """The image as the model gets it, with its channels last."""
    model = load_model(path)
    spec = Predictor.of(model, model.spec_for(FrameSpec.of(image)), options=TaskOptions(**options)).spec
    tensor = repacked(model).scores(fit(image, spec)[None])
    return tensor.reshape(3, *[round((tensor.size / 3) ** 0.5)] * 2).transpose(1, 2, 0)


def resized(image, height, width, resample=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(image).resize((width, height), resample))


CROPPED = resized(PHOTO[:, 8:40], 16, 16)[1:15, 1:15]
STRETCHED = resized(PHOTO, 14, 14)


@pytest.mark.parametrize("dims", [("n", 3, "h", "w"), ("n", 3, 14, 14)])
@pytest.mark.parametrize(
    ("config", "pixels"),
    [
        ({"size": 14}, STRETCHED),
        ({"size": {"height": 14, "width": 14}}, STRETCHED),
        ({"size": 14, "crop_pct": 0.875, "feature_extractor_type": "ConvNextFeatureExtractor"}, CROPPED),
        ({"size": {"shortest_edge": 16}, "do_center_crop": True, "crop_size": {"height": 14, "width": 14}}, CROPPED),
        (
            {"size": 16, "do_center_crop": True, "crop_size": 14, "image_processor_type": "DeiTImageProcessor"},
            resized(PHOTO, 16, 16)[1:15, 1:15],
        ),
    ],
)
def test_a_classifier_follows_its_image_processor(tmp_path, dims, config, pixels):
    np.testing.assert_allclose(
        seen(beside(tmp_path, config | HALVES, dims), PHOTO), (pixels / 255 - 0.5) * 4, atol=1e-5
    )


def test_a_small_image_travels_as_it_is_and_is_enlarged_with_the_models_filter(tmp_path):
    timm = {"input_size": [3, 14, 14], "crop_pct": 0.875, "interpolation": "bicubic", "mean": [0], "std": [1]}
    path, small = beside(tmp_path, {"pretrained_cfg": timm}, name="config.json"), PHOTO[:8, :8]
    assert [load_model(path).spec_for(each).shape for each in (FrameSpec.of(small), None)] == [(8, 8, 3), (16, 16, 3)]
    expected = resized(small, 16, 16, Image.Resampling.BICUBIC)[1:15, 1:15]
    np.testing.assert_allclose(seen(path, small), expected / 255, atol=1e-5)


def test_a_processor_may_flip_channels_and_the_users_options_replace_it(tmp_path):
    path = beside(tmp_path, {"size": 16, "do_center_crop": True, "crop_size": 14, "do_flip_channel_order": True})
    np.testing.assert_allclose(seen(path, PHOTO), CROPPED[..., ::-1] / 255, atol=1e-5)
    model = load_model(path, ModelOptions(shape=(32, 48, 3), input_divisor=1))
    np.testing.assert_array_equal(model.scores(PHOTO[None]), PHOTO.transpose(2, 0, 1).reshape(1, -1))


@pytest.mark.parametrize("config", [{"size": {"shortest_edge": 8}, "crop_pct": 2}, {"size": "big"}, {"resample": 77}])
def test_a_processor_that_cannot_be_followed_is_refused(tmp_path, config):
    with pytest.raises(ModelError, match=r"cannot follow the model's preprocessor_config\.json"):
        load_model(beside(tmp_path, config))


def test_ultralytics_classifiers_get_the_centre_unless_the_user_says_otherwise(tmp_path):
    nodes, metadata = [make_node("Flatten", ["x"], ["y"])], {"task": "classify", "imgsz": [14, 14]}
    path = save_graph(tmp_path / "m.onnx", nodes, [1, 3, 14, 14], metadata=metadata)
    np.testing.assert_allclose(seen(path, PHOTO), resized(PHOTO[:, 8:40], 14, 14) / 255, atol=1e-5)
    np.testing.assert_allclose(seen(path, PHOTO, fit="stretch"), STRETCHED / 255, atol=1e-5)


def test_a_network_gets_sound_from_minus_one_to_one(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-30000, 30000, 16 * 40, np.int16).tobytes())
    path, loud = save_echo(tmp_path / "m.onnx", ["n", 16]), np.full((1, 16), -16384, np.int16)
    bundle = calibrate(path, tmp_path / "a.wav", eta=0.3, window=16)
    assert (repacked(bundle.predictor.model).scores(loud) == -0.5).all()
    for options, sample in ((ModelOptions(input_divisor=1), SOUND), (ModelOptions(), FrameSpec.of(loud[0]))):
        model = load_model(path, options)
        model.spec_for(sample)
        assert (model.scores(loud) == -16384).all()


@pytest.mark.parametrize(("divisor", "level"), [(None, -0.5), (32768, -0.5), (1, -16384)])
def test_a_cold_start_takes_sound_as_calibration_does(tmp_path, divisor, level):
    model = load_model(save_echo(tmp_path / "m.onnx", ["n", 1, 32]), ModelOptions(input_divisor=divisor))
    frame = fit(np.full(32, -16384, np.int16), model.spec_for(None), rate=8000)
    assert (model.scores(frame[None]) == level).all()


def test_a_sound_processor_gives_the_rate_and_standardises(tmp_path):
    model = load_model(beside(tmp_path, {"feature_size": 1, "sampling_rate": 16000, "do_normalize": True}, ["n", 16]))
    assert str(model.spec_for(SOUND)) == "16 int16 window at 16000 Hz"
    np.testing.assert_allclose(repacked(model).scores(np.int16([[9000, 1000] * 8])), [[1, -1] * 8], atol=1e-4)


def test_16_bit_images_become_8_bit_for_a_model_of_photos_and_else_the_user_is_asked(tmp_path):
    path, deep = save_echo(tmp_path / "m.onnx", ["n", 3, 6, 6]), FrameSpec((6, 6, 3), "uint16", "image")
    with pytest.raises(UsageError, match=r"--dtype uint8.*--input-divisor 65535.*--input-divisor 1"):
        load_model(path).spec_for(deep)
    for options, dtype in [
        ({"input_mean": 0.5}, "uint8"),
        ({"input_mean": 3e4}, "uint16"),
        ({"input_divisor": 1}, "uint16"),
    ]:
        assert load_model(path, ModelOptions(**options)).spec_for(deep).dtype == dtype
