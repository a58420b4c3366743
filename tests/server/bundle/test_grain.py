import hashlib
from dataclasses import replace

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.codecs.exact import encode_exact
from edgepacb.policy import sigma_code
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.bundle.grain import with_grain
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.bundle.stop_rule import StopRule
from tests import toy
from tests.live import serving

FRAMES, STREAM = toy.textures(100, seed=0), toy.textures(20, seed=1)


@pytest.fixture(scope="module")
def grainy(tmp_path_factory):
    path = tmp_path_factory.mktemp("grain") / "bundle"
    calibrate("tests.toy:rough", FRAMES, eta=0.3, report=path.with_name("report.html")).save(path)
    return path


def test_the_grain_never_changes():
    ramp = np.arange(256, dtype=np.uint8).repeat(48).reshape(64, 64, 3)
    assert hashlib.sha256(with_grain(ramp, 0.7, 30.0)).hexdigest()[:16] == "697b2d4e1f5a8f03"


def test_grain_is_in_proportion_to_the_error_and_does_not_wrap():
    grey, white = (np.full((64, 64, 3), level, np.uint8) for level in (100, 255))
    noise = with_grain(grey, 0.5, 400.0) - 100.0
    assert (noise.mean(), noise.std()) == pytest.approx((0, 10), abs=0.3)
    assert with_grain(white, 0.5, 400.0).min() > 230


def test_large_pictures_get_rungs_that_end_at_their_caps_and_small_ones_do_not(grainy, toy_bundle):
    result, caps = evaluate(grainy, STREAM), np.array(Bundle.load(grainy).policy.caps)
    capped = result.rounds <= len(caps)
    assert np.mean(result.code_lengths[capped] == caps[result.rounds[capped] - 1]) > 0.8
    assert f"≤ {caps[0]} bytes" in grainy.with_name("report.html").read_text()
    assert not Bundle.load(toy_bundle).policy.caps


def test_grain_is_kept_only_for_a_model_that_it_helps(grainy):
    def brighter(frames):
        return frames.reshape(len(frames), 76, 2, -1).mean(axis=(1, 3))

    assert Bundle.load(grainy).stop.grain > 0
    assert calibrate(brighter, FRAMES, eta=0.3).stop.grain == 0


def test_the_model_sees_grain_on_a_lossy_frame_and_none_on_an_exact_one(grainy):
    bundle, frame = Bundle.load(grainy), STREAM[0]
    arriving, piece = OpenFrame(Receiver(bundle.policy)), next(bundle.policy.pieces(frame))
    arriving.receive(piece.payload, sigma_code(piece.sigma2), piece.exact)
    [seen], [plain] = bundle.judge([arriving]), replace(bundle, stop=StopRule()).judge([arriving])
    assert seen.answer != plain.answer
    arriving.receive_original(encode_exact(frame, bundle.policy.spec))
    assert [bundle.judge([arriving])[0].answer] == bundle.predictor.decide(frame[np.newaxis]).answers


def test_a_server_agrees_with_evaluate_on_grain_and_rungs_in_bytes(grainy):
    expected = evaluate(grainy, STREAM)
    with serving(grainy) as live, Agent(live.url) as agent:
        results = list(agent.stream(STREAM))
    assert [each.label for each in results] == expected.labels.tolist()
    assert [each.code_length for each in results] == expected.code_lengths.tolist()
    assert len(set(expected.rounds)) > 1
