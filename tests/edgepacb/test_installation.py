"""An end follows a policy if its libraries give the certified results, whatever their releases are called."""

from functools import partial

import imagecodecs
import pytest
from PIL import Image

from edgepacb.codecs import CODECS
from edgepacb.errors import InputError, RejectedError
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb.protocol import messages as m
from edgepacb.protocol.sensor import SensorEnd
from edgepacb_server import Bundle, calibrate
from tests import toy

IMAGE = FrameSpec((8, 8), "uint8", "image")
PYTHON_3_11, PYTHON_3_13 = "libjpeg_turbo 3.1.3/8.0", "libjpeg_turbo 3.2.1/8.0"  # what pip installs on each
OTHER_BUILDS = {
    "jpeg8_encode": lambda real, *arguments, **options: real(*arguments, **options | {"optimize": False}),
    "jpeg8_decode": lambda real, file: real(file) | 1,
}


def policy_from(library, codec="jpeg"):
    return Policy(IMAGE, codec, (50.0,), f"fit 1; {codec} 1, {library}; exact 1")


def welcomed(policy):
    sensor = SensorEnd(m.Hello(bytes(8), "s", b""))
    sensor.receive(m.Welcome(4, policy))
    return sensor.policy


@pytest.mark.parametrize("theirs", [PYTHON_3_11, PYTHON_3_13])
@pytest.mark.parametrize("ours", [PYTHON_3_11, PYTHON_3_13, "libjpeg_turbo 9.0.0/8.0"])
def test_a_sensor_with_the_same_bytes_is_welcome(monkeypatch, theirs, ours):
    monkeypatch.setattr(imagecodecs, "jpeg8_version", lambda: ours)
    assert welcomed(policy_from(theirs)) == policy_from(theirs)


def test_a_bundle_opens_where_the_bytes_are_the_same_and_names_its_library_as_before(monkeypatch, tmp_path):
    monkeypatch.setattr(imagecodecs, "jpeg8_version", lambda: PYTHON_3_11)
    calibrate(toy.model, toy.frames(40, seed=1), eta=0.2, codec="jpeg").save(tmp_path / "b")
    monkeypatch.setattr(imagecodecs, "jpeg8_version", lambda: PYTHON_3_13)
    assert Bundle.load(tmp_path / "b").policy.version == policy_from(PYTHON_3_11).version


@pytest.mark.parametrize("theirs", [PYTHON_3_11, PYTHON_3_13])
@pytest.mark.parametrize("function", OTHER_BUILDS)
def test_other_bytes_or_pixels_are_refused_even_under_the_same_name(monkeypatch, theirs, function):
    monkeypatch.setattr(imagecodecs, function, partial(OTHER_BUILDS[function], getattr(imagecodecs, function)))
    with pytest.raises(RejectedError, match="same edgepacb and imagecodecs"):
        welcomed(policy_from(theirs))


def test_releases_of_avif_that_really_differ_are_told_apart():
    other = "libavif 1.4.0" if imagecodecs.avif_version() == "libavif 1.4.2" else "libavif 1.4.2"
    with pytest.raises(InputError, match="not known to give the same bytes"):
        policy_from(other, "avif").check_installation()


@pytest.mark.parametrize("codec", sorted(set(CODECS) - {"embedded"}))
def test_an_unknown_library_is_followed_only_by_itself(monkeypatch, codec):
    with pytest.raises(InputError, match="other 1"):
        policy_from("other 1", codec).check_installation()
    monkeypatch.setattr(imagecodecs, f"{CODECS[codec].prefix}_version", lambda: "other 1")
    assert welcomed(policy_from("other 1", codec))


@pytest.mark.parametrize("mode", ["RGB", "L", "F"])
def test_a_pillow_that_resizes_otherwise_is_refused_for_images_alone(monkeypatch, toy_bundle, mode):
    real = Image.Image.resize

    def resize(image, size, resample):
        return real(image, size, Image.Resampling.HAMMING if image.mode == mode else resample)

    monkeypatch.setattr(Image.Image, "resize", resize)
    with pytest.raises(RejectedError, match="Pillow"):
        welcomed(Policy(IMAGE, "embedded", (50.0,), current_version("embedded")))
    with pytest.raises(InputError, match="Pillow"):
        Bundle.load(toy_bundle)
    assert welcomed(Policy(FrameSpec((8,), "int16", "window"), "embedded", (50.0,), current_version("embedded")))
