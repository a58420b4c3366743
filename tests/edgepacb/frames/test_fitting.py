import hashlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from edgepacb.errors import InputError
from edgepacb.frames import DTYPES, FrameSpec
from edgepacb.frames.fitting import FIT_VERSION, fit
from edgepacb.sources import Item, SourceOptions, open_source
from edgepacb_server.reading import with_units


def image(shape, dtype="uint8"):
    return FrameSpec(shape, dtype, "image")


def window(shape, dtype):
    return FrameSpec(shape, dtype, "window")


def pattern(shape, top=256):
    """Noise that no library's random generator can change."""
    return (np.arange(np.prod(shape), dtype=np.int64) ** 2 * 7919 // 13 % top).reshape(shape)


GOLDEN = {
    "shrink colour": (pattern((37, 53, 3)).astype("uint8"), image((16, 12, 3))),
    "enlarge grey to colour": (pattern((9, 7)).astype("uint8"), image((20, 21, 3))),
    "colour to grey": (pattern((37, 53, 3)).astype("uint8"), image((16, 16))),
    "alpha": (pattern((20, 20, 4)).astype("uint8"), image((10, 10, 3))),
    "thermal": (pattern((24, 32), 65536).astype("uint16"), image((11, 15), "uint16")),
    "thermal to 8 bits": (pattern((24, 32), 65536).astype("uint16"), image((11, 15, 1))),
    "floats to 8 bits": (pattern((24, 32, 3)) / 256, image((12, 12, 3))),
    "floats": (pattern((24, 32)) / 8 - 9, image((12, 16), "float32")),
    "signed": (pattern((24, 32), 4000).astype("int16") - 2000, image((12, 16), "int16")),
}


def test_fitted_values_are_pinned():
    """If this fails, frames are fitted differently from those that stored bundles certify: raise FIT_VERSION."""
    digests = {name: hashlib.sha256(fit(*case).tobytes()).hexdigest()[:12] for name, case in GOLDEN.items()}
    assert FIT_VERSION == 1
    assert digests == {
        "shrink colour": "eb85bcffaf5a",
        "enlarge grey to colour": "85d106f1f000",
        "colour to grey": "93270f61f25b",
        "alpha": "0532970fd056",
        "thermal": "b880388038d7",
        "thermal to 8 bits": "a32d6e382ef9",
        "floats to 8 bits": "5a538a7698bd",
        "floats": "82b3814a1372",
        "signed": "4191f2418282",
    }


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.data())
def test_an_image_gets_the_spec_and_then_fits_to_itself(data):
    shapes = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(0, 4)).map(lambda s: s if s[2] else s[:2])
    frame = pattern(data.draw(shapes)).astype(data.draw(st.sampled_from([*DTYPES, "int64", "float16", "bool"])))
    spec = image(data.draw(shapes), data.draw(st.sampled_from(DTYPES)))
    spec = replace(spec, full_scale=255) if "float" in spec.dtype else spec
    assume((frame.dtype, spec.dtype) != ("uint16", "int16"))  # its white is too high
    frame = frame * 257 if frame.dtype == "uint16" else frame
    fitted = fit(frame, spec)
    assert (fitted.shape, fitted.dtype, fitted.flags.carray) == (spec.shape, spec.dtype, True)
    assert fit(fitted, spec) is fitted


def test_resizing_is_pillows_bilinear():
    frame = pattern((40, 30, 3)).astype("uint8")
    assert np.array_equal(fit(frame, image((8, 12, 3))), Image.fromarray(frame).resize((12, 8), Image.BILINEAR))


@pytest.mark.parametrize(
    "disguise",
    [
        lambda grey: grey[..., None],
        lambda grey: grey[None],
        lambda grey: grey[None, ..., None],
        lambda grey: grey.ravel(),
        lambda grey: np.dstack([grey] * 3),
        lambda grey: np.stack([grey] * 3),
        lambda grey: np.dstack([grey] * 3 + [grey * 0 + 255]),
        lambda grey: np.dstack([grey] * 3 + [grey * 0]),
        lambda grey: grey.astype("int64"),
        lambda grey: grey.astype(">u2") * 257,
        lambda grey: grey.astype("float32"),
        lambda grey: grey / 255,
        lambda grey: grey.tolist(),
        np.asfortranarray,
        lambda grey: Image.fromarray(grey).convert("P"),
    ],
)
def test_one_picture_in_any_form_fits_alike(disguise):
    grey = pattern((6, 8)).astype("uint8")
    assert np.array_equal(fit(disguise(grey), image((6, 8))), grey)


def test_bgr_is_turned_to_rgb():
    blue = np.full((2, 2, 3), (255, 0, 0), "uint8")
    assert next(iter(open_source([blue], SourceOptions(bgr=True)))).frame[0, 0].tolist() == [0, 0, 255]
    assert fit(next(iter(open_source(blue[None], SourceOptions(bgr=True)))).frame, image((2, 2)))[0, 0] == 29


def test_a_tables_columns_are_matched_to_calibrations_by_name(tmp_path):
    def fitted(header, row):
        (tmp_path / "t.csv").write_text(f"{header}\n{row}\n{row}\n")
        (item,) = open_source(tmp_path / "t.csv", SourceOptions(window=2))
        return fit(item.frame, spec, item.names)[0].tolist()

    spec = FrameSpec.unpack(FrameSpec((2, 2), "float64", "window", names=("acc x", "acc y")).pack())
    assert fitted("acc_x,acc_y", "7,9") == fitted("Acc Y,heat,Acc X", "9,30,7") == fitted("left,right", "7,9") == [7, 9]
    with pytest.raises(InputError, match="--columns"):
        fitted("acc_y,acc_z", "9,7")


def test_transparency_is_shown_on_white_unless_the_spec_has_four_channels():
    frame = np.array([[[0, 0, 0, 255], [0, 0, 0, 0], [0, 100, 0, 51]]], "uint8")
    assert fit(frame, image((1, 3, 3))).tolist() == [[[0, 0, 0], [255, 255, 255], [204, 224, 204]]]
    assert np.array_equal(fit(frame.repeat(2, axis=0), image((1, 3, 4))), frame)


def calibrated_on(frame, spec, rate=None):
    return FrameSpec.unpack(with_units(spec, [Item(frame, 0, rate=rate)]).pack())


@pytest.mark.parametrize("white", [1, 255])
def test_pictures_take_the_scale_of_the_floats_that_calibration_had(white):
    picture = pattern((6, 8)).astype("uint8")
    spec = calibrated_on(floats := (picture / 255 * white).astype("float32"), image((6, 8), "float32"))
    for given_as in (picture, picture * np.uint16(257), floats):
        np.testing.assert_allclose(fit(given_as, spec), floats, 1e-6)


def test_sound_takes_the_scale_of_the_floats_that_calibration_had():
    sound, spec = np.array([-16384, 8192], "int16"), window((2,), "float32")
    assert fit(sound, calibrated_on(sound / 32768, spec), rate=8000).tolist() == [-0.5, 0.25]
    assert fit(sound, calibrated_on(sound, spec, 8000), rate=8000).tolist() == [-16384, 8192]
    with pytest.raises(InputError, match="--dtype int16"):
        fit(sound, spec, rate=8000)


@pytest.mark.parametrize(
    ("frame", "spec", "mend"),
    [
        (pattern((6, 8)).astype("uint8"), calibrated_on(pattern((6, 8)) / 60 - 2, image((6, 8), "float32")), "--dtype"),
        (pattern((6, 8)).astype("float32"), replace(image((6, 8), "float32"), full_scale=1), "divide it"),
        (pattern((6, 8), 2000).astype("uint16") + 29000, image((6, 8)), "--levels"),
        (pattern((6, 8, 3), 4096).astype("uint16"), image((6, 8, 3)), "--levels"),
    ],
    ids=["standardised", "levels", "thermal", "12 bits"],
)
def test_a_scale_is_never_guessed(frame, spec, mend):
    with pytest.raises(InputError, match=mend):
        fit(frame, spec)


def test_thermal_keeps_its_sixteen_bits_through_a_resize():
    assert (fit(np.full((24, 32), 30001, "uint16"), image((12, 16), "uint16")) == 30001).all()


@pytest.mark.parametrize(
    ("value", "source", "spec"),
    [
        (256, "int64", image((2, 2))),
        (-1, "int16", image((2, 2))),
        (1.02, "float32", image((2, 2))),
        (-0.5, "float64", image((2, 2))),
        (40000, "uint16", window((2, 2), "int16")),
        (-1, "int16", window((2, 2), "uint16")),
        (0.5, "float64", window((2, 2), "uint8")),
        (2**31, "float32", window((2, 2), "int32")),
        (2**24 + 1, "int32", window((2, 2), "float32")),
        (2**53 + 1, "int64", window((2, 2), "float64")),
        (2**64 - 1, "uint64", window((2, 2), "float64")),
        (1e300, "float64", window((2, 2), "float32")),
    ],
)
def test_no_value_is_wrapped_clipped_or_truncated(value, source, spec):
    with pytest.raises(InputError, match="cannot hold"):
        fit(np.full((2, 2), value, source), spec)


def test_a_window_keeps_its_values():
    assert fit([1.0, 0.0, 1.0], window((3, 1), "uint8")).tolist() == [[1], [0], [1]]
    assert fit(np.array([[200], [3]], "uint8"), window((2,), "uint16")).tolist() == [200, 3]


@pytest.mark.parametrize(
    ("frame", "spec", "message"),
    [
        (np.zeros((100, 3)), window((128, 3), "float64"), "never resampled"),
        (np.zeros((3, 128)), window((128, 3), "float64"), "transpose"),
        (np.zeros((64, 2)), window((128,), "float64"), "never resampled"),
        (np.zeros((5, 8, 8)), image((8, 8)), "one image at a time"),
        (np.zeros(10), image((8, 8)), "one image at a time"),
        (np.full((8, 8), np.nan), image((8, 8), "float64"), "NaN"),
        (np.ma.masked_equal([1.0, 2.0], 1), window((2,), "float64"), "masked"),
        (np.zeros((0, 8), "int64"), image((8, 8)), "empty"),
        (None, image((8, 8)), "None"),
        ("cat.png", image((8, 8)), "not supported"),
        ([[1], [2, 3]], image((8, 8)), "not an array"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_reason(frame, spec, message):
    with pytest.raises(InputError, match=message):
        fit(frame, spec)
