import imagecodecs
import numpy as np

from edgepacb.frames import FrameSpec
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration import Goal
from edgepacb_server.calibration.baseline import JPEG_QUALITIES, certified_jpeg
from edgepacb_server.models import load_model
from tests import toy

GREY_HEADER = 328 + 2  # with the standard tables, and the end marker


def jpeg_for(frames, eta):
    return certified_jpeg(Predictor.of(load_model(toy.model), FrameSpec.of(frames[0]), frames), frames, Goal(eta))


def test_certified_jpeg_is_the_lowest_quality_that_passes():
    frames = toy.frames(300, seed=0)

    def files(quality):
        return [imagecodecs.jpeg8_encode(frame, quality) for frame in frames]

    def flips(quality):
        decoded = np.array([imagecodecs.jpeg8_decode(file) for file in files(quality)])
        return np.sum(toy.model(decoded).argmax(axis=1) != toy.model(frames).argmax(axis=1))

    jpeg = jpeg_for(frames, eta=0.05)
    assert 1 < jpeg.quality == next(quality for quality in JPEG_QUALITIES if flips(quality) <= 8)
    assert np.isclose(jpeg.mean_headerless_bytes, np.mean([len(file) for file in files(jpeg.quality)]) - GREY_HEADER)
    assert jpeg.mean_bytes > jpeg.mean_headerless_bytes + 100


def test_there_is_none_where_jpeg_cannot_pass_or_cannot_code():
    assert jpeg_for(toy.frames(100, seed=0, fragile=1), eta=0.03) is None
    assert jpeg_for(toy.frames(100, seed=0).astype(np.float32), eta=0.05) is None
