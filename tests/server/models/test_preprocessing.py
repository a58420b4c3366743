"""What reaches a model, seen through an ONNX graph that echoes its input."""

import numpy as np
import pytest

from edgepacb.errors import EdgepacbError, UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.models import ModelOptions, load_model
from tests.server.models.graphs import random_frames, repacked, save_echo

COLOUR = FrameSpec((30, 40, 3), "uint8", "image")
GREY = FrameSpec((30, 40), "uint8", "image")
THERMAL = FrameSpec((30, 40), "uint16", "image")
WINDOW = FrameSpec((64, 3), "int16", "window")
TRACE = FrameSpec((64,), "float32", "window")


@pytest.fixture
def echo(tmp_path):
    def load(dims, input_type="float32", batched=True, **options):
        return load_model(save_echo(tmp_path / "echo.onnx", dims, input_type, batched=batched), ModelOptions(**options))

    return load


@pytest.mark.parametrize(
    ("dims", "batched", "layout", "sample", "shape", "channels_first"),
    [
        (["n", 3, 20, 24], True, None, COLOUR, (20, 24, 3), True),
        (["n", 3, 20, 24], True, None, GREY, (20, 24, 3), True),
        (["n", 1, 20, 24], True, None, COLOUR, (20, 24), False),
        ([1, 20, 24, 3], True, None, COLOUR, (20, 24, 3), False),
        ([4, 20, 24, 1], True, None, GREY, (20, 24), False),
        (["n", 3, "h", "w"], True, None, COLOUR, (30, 40, 3), True),
        (["n", "h", "w", 3], True, None, GREY, (30, 40, 3), False),
        (["n", "c", 20, 24], True, None, COLOUR, (20, 24, 3), True),
        (["n", "c", "h", "w"], True, "NCHW", COLOUR, (30, 40, 3), True),
        (["n", 20, 20], True, None, COLOUR, (20, 20), False),
        ([3, 20, 24], False, None, COLOUR, (20, 24, 3), True),
        ([3, "h", "w"], False, None, GREY, (30, 40, 3), True),
        ([20, 24, 3], False, None, COLOUR, (20, 24, 3), False),
        ([20, 24], False, "hw", GREY, (20, 24), False),
        (["n", 3600], True, None, COLOUR, (30, 40, 3), False),
        ([1200], False, None, GREY, (30, 40), False),
        (None, True, None, COLOUR, (30, 40, 3), False),
        (None, True, "nchw", COLOUR, (30, 40, 3), True),
        (["n", 64, 3], True, None, WINDOW, (64, 3), False),
        (["n", 3, 64], True, None, WINDOW, (64, 3), True),
        ([2, 3, "t"], True, None, WINDOW, (64, 3), True),
        (["n", "c", "t"], True, "nct", WINDOW, (64, 3), True),
        (["n", 1, 64, 3], True, None, WINDOW, (64, 3), False),
        ([3, 64], False, None, WINDOW, (64, 3), True),
        (["n", 192], True, None, WINDOW, (64, 3), False),
        (["n", 1, 64], True, None, TRACE, (64,), False),
        (["n", 64, 1], True, None, TRACE, (64,), False),
        (["n", 40, 30], True, "nct", GREY, (30, 40), True),
    ],
)
def test_frames_are_arranged_as_the_graph_asks(echo, dims, batched, layout, sample, shape, channels_first):
    model = echo(dims, batched=batched, layout=layout, input_divisor=1)
    spec = model.spec_for(sample)
    assert (spec.shape, spec.dtype) == (shape, sample.dtype)
    assert model.spec_for(spec) == spec
    frames = random_frames(5, shape, spec.dtype)
    expected = np.moveaxis(frames, -1, 1) if channels_first else frames
    np.testing.assert_array_equal(repacked(model).scores(frames), expected.reshape(5, -1))


@pytest.mark.parametrize(
    ("dims", "input_type", "options", "spec"),
    [
        (["n", 3, 20, 24], "float32", {}, "20×24×3 uint8 image"),
        ([1, 8, 8, 1], "uint8", {}, "8×8 uint8 image"),
        (["n", 1, 64, 8], "float16", {"dtype": "uint16", "input_divisor": 1}, "64×8 uint16 image"),
        (["n", 28, 28], "float32", {}, "28×28 uint8 image"),
        ([3, 20, 24], "float32", {}, "20×24×3 uint8 image"),
        ([20, 20, 3], "float32", {}, "20×20×3 uint8 image"),
        (["n", 128, 3], "float32", {}, "128×3 float32 window"),
        ([1, 3, 128], "float64", {}, "128×3 float64 window"),
        (["n", 1, 128], "float32", {"dtype": "int16"}, "128 int16 window"),
        (["n", 32, 64], "float32", {"layout": "nct"}, "64×32 float32 window"),
        (["n", 784], "float32", {"shape": "28x28"}, "28×28 uint8 image"),
        (["n", 3, "h", "w"], "float32", {"shape": (48, 64, 3)}, "48×64×3 uint8 image"),
    ],
)
def test_a_cold_start_needs_no_sample(echo, dims, input_type, options, spec):
    model = echo(dims, input_type, **options)
    assert str(model.spec_for(None)) == spec
    assert str(model.spec_for(model.spec_for(None))) == spec


@pytest.mark.parametrize(
    ("dims", "options", "sample", "message"),
    [
        (["n", 784], {}, None, "--shape"),
        (["n", 3, "h", "w"], {}, None, "--shape"),
        (None, {}, None, "--shape"),
        ([8, 128, 3], {}, None, "--layout"),
        (["n", "c", "h", "w"], {}, COLOUR, "--layout nchw or nhwc"),
        (["n", "c", "t"], {}, WINDOW, "--layout ntc or nct"),
        (["n", 40, 30], {}, GREY, "--layout nhw or nct"),
        (["n", 784], {}, COLOUR, "does not take frames of shape 30×40×3"),
        (["n", 128, 3], {}, WINDOW, "never resampled"),
        (["n", 3, 20, 24], {"shape": (30, 40, 3)}, COLOUR, "does not take"),
        (["n", 3, 20, 24], {"layout": "nct"}, COLOUR, "choose from nchw, nhwc"),
        (["n", 12, 20, 24], {}, COLOUR, "at most 4 channels"),
        (["n", 3, 8, 20, 24], {}, COLOUR, "1 to 4 axes"),
        (["n", 1, 20, 24], {"input_mean": (1, 2, 3)}, COLOUR, "--input-mean has 3 numbers"),
        (["n", 1, 20, 24], {"input_bgr": True}, GREY, "for colour images"),
        (["n", 1, 20, 24], {"model_timeout": 3}, GREY, "--model-timeout does not apply"),
    ],
)
def test_what_cannot_be_told_is_never_guessed(echo, dims, options, sample, message):
    with pytest.raises(EdgepacbError, match=message):
        echo(dims, **options).spec_for(sample)


@pytest.mark.parametrize("dims", [["n", 3, 30, 40], ["n", 30, 40, 3], ["n", 3600]])
@pytest.mark.parametrize(("input_type", "tolerance"), [("float32", 1e-6), ("float64", 1e-6), ("float16", 2e-3)])
def test_pixels_are_scaled_then_standardised_in_the_models_channel_order(echo, dims, input_type, tolerance):
    mean, std = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
    model = repacked(echo(dims, input_type, input_mean=mean, input_std=std, input_bgr=True))
    frames = random_frames(2, COLOUR.shape)
    expected = (frames[..., ::-1] / 255 - mean) / std
    expected = np.moveaxis(expected, -1, 1) if dims[1] == 3 else expected
    np.testing.assert_allclose(model.scores(frames), expected.reshape(2, -1), atol=tolerance)


def test_each_channel_of_a_window_has_its_own_mean(echo):
    frames = random_frames(2, WINDOW.shape, "int16")
    scores = echo(["n", 3, 64], input_mean=(1, 2, 3), input_std=2).scores(frames)
    np.testing.assert_array_equal(scores, ((frames - (1, 2, 3)) / 2).transpose(0, 2, 1).reshape(2, -1))


def test_an_integer_input_gets_integers(echo):
    frames = random_frames(2, GREY.shape)
    model = echo(["n", 30, 40, 1], "uint8")
    assert model.spec_for(THERMAL) == GREY
    np.testing.assert_array_equal(model.scores(frames), frames.reshape(2, -1))

    with pytest.raises(EdgepacbError, match="cannot hold uint8"):
        echo(["n", 30, 40, 1], "int8").spec_for(GREY)
    signed = echo(["n", 30, 40, 1], "int8", input_mean=128)
    np.testing.assert_array_equal(signed.scores(frames), frames.reshape(2, -1) - 128.0)


@pytest.mark.parametrize("divisor", [1, 65535])
def test_16_bit_images_keep_all_their_bits(echo, divisor):
    frames, model = random_frames(2, THERMAL.shape, "uint16") * 257, echo(["n", 1, 30, 40], input_divisor=divisor)
    assert model.spec_for(THERMAL) == THERMAL
    np.testing.assert_allclose(model.scores(frames), frames.reshape(2, -1) / divisor, rtol=1e-6)


def test_a_row_of_pixels_becomes_an_image_once_its_shape_is_given(echo):
    row = FrameSpec((1200,), "int32", "window")
    with pytest.raises(EdgepacbError, match="--shape"):
        echo(["n", 1, 30, 40]).spec_for(row)
    assert echo(["n", 1, 30, 40], shape=(30, 40)).spec_for(row) == GREY


def test_a_windows_scales_are_kept(echo):
    scaled = FrameSpec((64, 3), "int16", "window", (1.0, 2.0, 3.0))
    assert echo(["n", 3, 64]).spec_for(scaled) == scaled


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("shape", "28,a"),
        ("shape", "1,3,28,28"),
        ("shape", "28.5"),
        ("dtype", "bool"),
        ("layout", "whc"),
        ("input_mean", "nan"),
        ("input_mean", ""),
        ("input_std", "0.2,0,0.2"),
        ("input_divisor", 0),
        ("model_batch", "-1"),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(UsageError, match=f"--{name.replace('_', '-')} cannot be"):
        ModelOptions(**{name: value})
