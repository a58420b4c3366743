"""A video's pictures are shrunk from the decoder's planes, to the same frame on every way that they may take."""

import zlib

import av
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from edgepacb.frames import FrameSpec
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.fitting import fit
from edgepacb.frames.probes import probe_picture
from edgepacb.policy import Policy, current_version
from edgepacb.sensor.entry import Entry, Picture
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.preparing import Preparer, fitted
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.spool import Spool
from edgepacb.sources import open_source
from edgepacb.sources.upright import Upright
from edgepacb_server import reading

AS_STORED = Upright(False, 1, 1, (1, 1))
SPEC = FrameSpec((24, 32, 3), "uint8", "image", fit="letterbox")
STRONG = np.random.default_rng(0).integers(30, 226, (12, 16, 3)).repeat(12, axis=0).repeat(12, axis=1)
SCENE = gaussian_filter(STRONG, (2, 2, 0)).astype(np.uint8)


def picture(form="yuv420p", matrix="ITU601", levels="MPEG", size=(144, 192)):
    rgb = av.VideoFrame.from_ndarray(np.ascontiguousarray(SCENE[: size[0], : size[1]]), "rgb24")
    planar = "yuv422p" if form == "yuyv422" else form  # FFmpeg's straight way rounds badly
    return rgb.reformat(format=planar, dst_colorspace=matrix, dst_color_range=levels).reformat(format=form)


def errors(frame, expected):
    assert frame.shape == expected.shape
    return abs(frame.astype(int) - expected)


@pytest.mark.parametrize("form", ["yuv420p", "yuv422p", "yuv444p", "nv12", "yuyv422"])
@pytest.mark.parametrize("matrix", ["ITU601", "ITU709", "BT2020"])
@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
def test_the_colours_are_those_that_were_filmed(form, matrix, levels):
    decoded = AS_STORED(picture(form, matrix, levels))
    assert isinstance(decoded, Decoded)
    darker = 0 if form == "yuv444p" else 1
    error = fit(decoded, SPEC).astype(int) + darker - fit(SCENE, SPEC)
    assert abs(error).mean() < 1.7
    assert abs(error.mean()) < 0.8


@pytest.mark.parametrize("how", ["stretch", "letterbox", "corner", "crop"])
@pytest.mark.parametrize("shape", [(31, 50, 3), (50, 18), (150, 9, 3), (1, 1, 3)])
def test_it_is_placed_as_the_whole_picture_would_be_however_it_is_turned(how, shape):
    spec, odd = FrameSpec(shape, "uint8", "image", fit=how), picture("yuv444p", size=(131, 187))
    for transposed, down, across in np.ndindex(2, 2, 2):
        decoded = Upright(bool(transposed), 1 - 2 * down, 1 - 2 * across, (1, 1))(odd)
        assert decoded.shape == np.asarray(decoded).shape
        assert errors(fit(decoded, spec), fit(np.asarray(decoded), spec)).max() <= 3


@pytest.mark.parametrize("aspect", [(4, 3), (10, 11)])
@pytest.mark.parametrize("how", ["letterbox", "crop"])
def test_oblong_pixels_become_square(aspect, how):
    spec, decoded = FrameSpec((32, 32, 3), "uint8", "image", fit=how), Upright(False, 1, -1, aspect)(picture("yuv444p"))
    assert errors(fit(decoded, spec), fit(np.asarray(decoded), spec)).mean() < 1.5


@pytest.mark.parametrize("how", ["stretch", "crop"])
def test_each_sample_of_colour_covers_its_own_four_pixels_also_at_odd_sides(how):
    halved, full = (AS_STORED(picture(form, size=(131, 187))) for form in ("yuv420p", "yuv444p"))
    for half, whole in zip(halved.planes()[1:], full.planes()[1:], strict=True):
        whole[...] = half.repeat(2, axis=0).repeat(2, axis=1)[:131, :187]
    spec = FrameSpec((20, 40, 3), "uint8", "image", fit=how)
    darker = fit(full, spec).astype(int) - fit(halved, spec)
    assert set(np.unique(darker)) == {1, 2}  # a level of Y is 1.16 of RGB
    assert np.array_equal(fit(type(halved).unpack(halved.pack()), spec), fit(halved, spec))


def test_what_is_not_shrunk_or_not_of_eight_bits_is_fitted_from_rgb():
    deep = AS_STORED(picture("yuv420p10le"))
    assert type(deep) is np.ndarray
    assert errors(fit(deep, SPEC), fit(SCENE, SPEC)).mean() < 2
    decoded = AS_STORED(picture())
    for spec in FrameSpec.of(SCENE), FrameSpec((24, 32, 3), "float32", "image", full_scale=1):
        assert np.array_equal(fit(decoded, spec), fit(np.asarray(decoded), spec))


@pytest.mark.parametrize("beyond", [0, 255])
def test_samples_beyond_black_and_white_count_as_black_and_white_as_they_would_in_rgb(beyond):
    planes = np.full((3, 96, 128), 128, np.uint8)
    planes[0, ::2] = beyond
    decoded = AS_STORED(av.VideoFrame.from_ndarray(planes, "yuv444p"))
    assert errors(fit(decoded, SPEC), fit(np.asarray(decoded), SPEC)).max() <= 1


def test_every_machine_gets_the_same_pixels():
    planes = probe_picture(FrameSpec((135, 160), "uint8", "image"))
    assert zlib.crc32(fit(AS_STORED(av.VideoFrame.from_ndarray(planes, "yuv420p")), SPEC)) == 4170273062


@pytest.mark.parametrize("levels", ["MPEG", "JPEG"])
def test_an_ignored_area_is_grey_in_the_upright_picture_and_the_decoder_keeps_its_own(levels):
    decoded = Upright(True, 1, -1, (1, 1))(picture(levels=levels))
    before, preparer = np.asarray(decoded), Preparer([(0, 0, 0.5, 0.25)], live=False, keeps=False)
    frame, expected = (fit(preparer.picture(each).frame, SPEC) for each in (decoded, before))
    assert (frame[:5, 7:15] == 126).all()
    assert errors(frame, expected).mean() < 2
    assert np.array_equal(np.asarray(decoded), before)


@pytest.mark.parametrize("codec", [None, "embedded", "h264"], ids=["no policy yet", "stills", "video"])
@pytest.mark.parametrize("packets", [True, False])
@pytest.mark.parametrize("restarted", [True, False])
def test_calibration_a_live_sensor_and_its_spool_have_the_same_originals(tmp_path, codec, packets, restarted):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, width=192, height=144)
        for step in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(SCENE, 9 * step, axis=1), "rgb24")))
        container.mux(stream.encode())
    items = list(open_source(tmp_path / "a.mp4"))
    calibrated = [frame for _, frame in reading.fitted(reading.glance(iter(items)), SPEC)]
    assert not np.array_equal(calibrated[0], fit(items[0].frame, SPEC))  # so a way through RGB would show

    def opened():
        return FrameQueue(Spool(tmp_path / "spool"), "wait", lambda *_: None, lambda: None, 0.0)

    queue, preparer = opened(), Preparer((), live=True, keeps=False)
    preparer.policy = lambda: codec and Policy(SPEC, codec, (50.0,), current_version(codec))
    for item in items:
        entry = Entry(0, b"", item.index, None, item.captured_at, Picture(item.content, None, packets and item.shot))
        preparer.prepare(entry, expendable=False)
        with queue.changed:
            queue.put(entry)
    if restarted:
        queue.close()
        queue = opened()
    sent = [fitted(each, SPEC) for each in Lane(queue, queue.live, preparer).take(4, entry.stream)]
    queue.close()
    assert [(size, original) for _, size, original in sent] == [((144, 192), True)] * 4
    assert np.array_equal([frame for frame, *_ in sent], calibrated)
