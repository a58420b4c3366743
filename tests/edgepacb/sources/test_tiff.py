import imagecodecs
import numpy as np
import pytest
import tifffile

from edgepacb.errors import InputError
from edgepacb.sources import images, open_source

DEEP = np.random.default_rng(0).integers(0, 1 << 16, (12, 20, 3), dtype="uint16")
GREY = DEEP[..., 0].copy()
TOP = (DEEP >> 8).astype("uint8")


@pytest.fixture
def through_tiff(tmp_path):
    def save_and_read(array, **options):
        tifffile.imwrite(tmp_path / "a.tif", array, **options)
        (item,) = open_source(tmp_path / "a.tif")
        return item.frame

    return save_and_read


def assert_same(frame, expected):
    np.testing.assert_array_equal(frame, expected, strict=True)


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    "stored", [TOP[..., 0], TOP, GREY, GREY / np.float32(7)], ids=["grey", "colour", "sixteen", "float"]
)
def test_every_orientation_is_turned_upright(through_tiff, stored, compression):
    turned = stored.swapaxes(0, 1)
    upright = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    for orientation, expected in enumerate([*upright, turned, turned[:, ::-1], turned[::-1, ::-1], turned[::-1]], 1):
        assert_same(through_tiff(stored, compression=compression, extratags=[(274, "H", 1, orientation)]), expected)


@pytest.mark.parametrize(
    "layout",
    [{}, {"byteorder": ">"}, {"bigtiff": True}, {"compression": "zlib", "byteorder": ">"}, {"tile": (16, 16)}],
    ids=str,
)
@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DEEP, {}, DEEP),
        (np.moveaxis(DEEP, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}, DEEP),
        (np.dstack([DEEP * 0, GREY]), {"photometric": "rgb", "extrasamples": [2]}, ~DEEP[..., [0, 0, 0]]),
        (np.dstack([DEEP * 0, GREY]), {"photometric": "rgb", "extrasamples": [1]}, ~DEEP[..., [0, 0, 0]]),
        (np.dstack([DEEP, GREY]), {"photometric": "rgb", "extrasamples": [0]}, DEEP),
        (np.dstack([~DEEP, GREY * 0]), {"photometric": "separated"}, DEEP),
        (np.dstack([GREY * 0, GREY]), {"photometric": "minisblack", "extrasamples": [2]}, ~GREY),
        (GREY, {"photometric": "miniswhite"}, ~GREY),
        (GREY.astype("uint32"), {}, GREY.astype("int32")),
        (GREY * np.uint32(65537), {}, GREY * 65537.0),
        (GREY.view("int16"), {}, GREY.view("int16").astype("int32")),
        (TOP[..., 0].view("int8"), {}, TOP[..., 0].view("int8").astype("int32")),
        ((GREY / 7).astype("float16"), {}, (GREY / 7).astype("float16").astype("float32")),
        (GREY / np.float32(7), {}, GREY / np.float32(7)),
        (GREY / 7, {}, GREY / 7),
        (DEEP / np.float32(65535), {"photometric": "rgb"}, DEEP / np.float32(65535)),
    ],
)
def test_deep_samples_keep_their_values(through_tiff, stored, options, expected, layout):
    assert_same(through_tiff(stored, **options, **layout), expected)


def test_floats_of_24_bits_are_read(tmp_path):
    values = TOP[..., 0] / np.float32(4)
    packed = np.frombuffer(imagecodecs.float24_encode(values, byteorder="<"), "int8").reshape(12, 60)
    tifffile.imwrite(tmp_path / "a.tif", packed, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for name, value in {"ImageWidth": 20, "BitsPerSample": 24, "SampleFormat": 3}.items():
            file.pages[0].tags[name].overwrite(value)
    assert_same(next(iter(open_source(tmp_path / "a.tif"))).frame, values)


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (GREY * 1j, {}, "not plain integers or floats"),
        (GREY / 7, {"photometric": "miniswhite"}, "zero is white"),
        (DEEP, {"photometric": "cielab"}, "CIELAB"),
        (np.dstack([GREY] * 5), {"photometric": "minisblack", "planarconfig": "contig"}, "5 bands"),
        (np.stack([GREY] * 5), {"volumetric": True}, "volume"),
    ],
)
def test_what_cannot_be_read_right_is_refused_with_the_cause(through_tiff, stored, options, cause):
    with pytest.raises(InputError, match=rf"a\.tif .*{cause}.*; save it as"):
        through_tiff(stored, **options)


def test_a_deep_page_may_follow_a_plain_one(tmp_path):
    for page in (TOP, GREY / 7):
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    for item, expected in zip(open_source(tmp_path / "a.tif"), (TOP, GREY / 7), strict=True):
        assert_same(item.frame, expected)


def test_the_limits_hold_for_deep_pages(through_tiff, monkeypatch):
    monkeypatch.setattr("edgepacb.frames.pixels.MAX_SAMPLES", GREY.size - 1)
    assert through_tiff(GREY).shape == (6, 10)
    monkeypatch.setattr(images, "MAX_PIXELS", GREY.size - 1)
    with pytest.raises(InputError, match="over the limit"):
        through_tiff(GREY)


def test_a_cut_file_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-40])
    with pytest.raises(InputError, match="copy it again"):
        list(open_source(tmp_path / "a.tif"))
