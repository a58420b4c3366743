from dataclasses import replace

import numpy as np
import pytest

from edgepacb.errors import DecodeError
from edgepacb.policy import MAX_SIGMA_CODE, sigma_code
from edgepacb_server import calibrate
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.inference.evaluation import evaluate
from edgepacb_server.inference.replay import Replay
from tests import toy

FRAMES = toy.frames(150, seed=2)


def served(bundle, frame):
    """One frame alone, judged twice a round, as a server may after a batch fails."""
    receiver = OpenFrame(Receiver(bundle.policy))
    for piece in bundle.policy.pieces(frame):
        receiver.receive(piece.payload, sigma_code(piece.sigma2), piece.exact)
        [verdict] = bundle.judge([receiver])
        assert bundle.judge([receiver]) == [verdict]
        if verdict.final:
            return verdict.answer.column, receiver.code_length, receiver.rounds
    raise AssertionError("the last rung did not stop")


def test_frames_judged_alone_end_as_in_evaluate(toy_bundle):
    bundle = Bundle.load(toy_bundle)
    result = evaluate(bundle, FRAMES)
    assert len(set(result.rounds)) > 1
    assert [served(bundle, frame) for frame in FRAMES] == list(
        zip(result.labels, result.code_lengths, result.rounds, strict=True)
    )


def test_one_cautious_replay_gives_the_endings_of_every_bolder_tau(toy_bundle):
    bundle = Bundle.load(toy_bundle)
    cautious = Replay(bundle.predictor, bundle.policy, replace(bundle.stop, tau=np.inf))(FRAMES)
    for tau in bundle.stop.tau + np.array([-3, 0, 3]):
        direct = Replay(bundle.predictor, bundle.policy, replace(bundle.stop, tau=tau))(FRAMES)
        assert np.array_equal(cautious.at(tau), direct.at(tau))


def test_an_empty_piece_is_a_round_and_nothing_follows_the_last(toy_bundle):
    bundle = Bundle.load(toy_bundle)
    receiver = OpenFrame(Receiver(bundle.policy))
    with pytest.raises(DecodeError, match="finite"):
        receiver.receive(b"", MAX_SIGMA_CODE + 1, exact=False)
    for _ in bundle.policy.ladder:
        receiver.receive(b"", MAX_SIGMA_CODE, exact=False)
        [verdict] = bundle.judge([receiver])
    assert verdict.final
    assert (receiver.rounds, receiver.code_length) == (len(bundle.policy.ladder), 0)
    with pytest.raises(DecodeError, match="after the frame's last"):
        receiver.receive(b"", 1, exact=False)


def test_a_dark_frame_of_floats_stays_dark_as_it_does_for_an_agent():
    bundle = calibrate(lambda frames: frames.mean(axis=(1, 2)), FRAMES[:40], eta=0.1, tolerance=1)
    assert evaluate(bundle, [np.full((8, 8), 90.0), np.ones((8, 8))]).original_answers == [90, 1]
