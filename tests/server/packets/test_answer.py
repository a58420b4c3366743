"""From `Encoder` to `Bundle.answer`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edgepacb import DecodeError, EdgepacbError, Encoder
from edgepacb.cli import main
from edgepacb.packets.packet import OtherPolicyError
from edgepacb.packets.policy_file import save_policy
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.bundle.stop_rule import StopRule
from tests import toy

STREAM = toy.frames(60, seed=2)


def test_packets_get_the_answers_of_evaluate(task, nets):
    frames = STREAM.repeat(3, axis=1).repeat(2, axis=2)
    bundle, encoder = Bundle.load(nets / f"{task}.bundle"), Encoder(nets / f"{task}.policy")
    expected, packets = evaluate(bundle, frames), list(map(encoder.encode, frames))
    results = [bundle.answer(packet, size=(24, 16)) for packet in packets]
    assert [getattr(each, bundle.predictor.task.key) for each in results] == expected.answers
    assert [each.code_length for each in results] == expected.code_lengths.tolist() == [len(p) - 3 for p in packets]
    assert all(each.certified and each.rounds == 1 for each in results)


def test_a_size_may_be_a_list_or_a_whole_shape(nets):
    bundle, packets = Bundle.load(nets / "detect.bundle"), map(Encoder(nets / "detect.policy").encode, STREAM)
    packet = next(each for each in packets if bundle.answer(each).detections)
    one, *others = (bundle.answer(packet, size=size).detections for size in ((24, 16), [24, 16], (24, 16, 3)))
    assert others == [one, one] != [bundle.answer(packet).detections] * 2
    for size in ((0, 0), 24, (2.5, 4), "24"):
        with pytest.raises(EdgepacbError, match="height, width"):
            bundle.answer(packet, size=size)


def test_the_model_sees_the_same_grain_as_in_evaluate(nets, tmp_path):
    """A value shows any change in the frame."""
    bundle = replace(Bundle.load(nets / "tolerance.bundle"), stop=StopRule(grain=0.7))
    encoder = Encoder(nets / "tolerance.policy")
    assert [bundle.answer(encoder.encode(frame)).value for frame in STREAM] == evaluate(bundle, STREAM).answers


@pytest.mark.parametrize(("ladder", "relative", "slack"), [(40.0, False, 1.13), (0.2, True, 2.01), (0.0, False, 1)])
def test_sigma2_is_rounded_up(ladder, relative, slack, nets, tmp_path):
    bundle = Bundle.load(nets / "classify.bundle")
    bundle = replace(bundle, policy=replace(bundle.policy, ladder=(ladder,), relative=relative, caps=()))
    bundle.export(tmp_path / "policy")
    for packet, _, sigma2 in map(Encoder(tmp_path / "policy").code, STREAM):
        assert sigma2 <= bundle.answer(packet).sigma2 <= slack * sigma2


def test_no_packet_of_another_policy_is_answered(nets):
    bundle, stranger = Bundle.load(nets / "classify.bundle"), Encoder(nets / "alarm.policy")
    for frame in STREAM:
        with pytest.raises(OtherPolicyError, match=r"another policy.*edgepacb export"):
            bundle.answer(stranger.encode(frame))


def test_a_packet_that_was_cut_short_or_lost_a_bit_is_refused(nets):
    bundle, packet = Bundle.load(nets / "tolerance.bundle"), Encoder(nets / "tolerance.policy").encode(STREAM[0])
    flipped = [(int.from_bytes(packet) ^ 1 << bit).to_bytes(len(packet)) for bit in range(8 * len(packet))]
    for damaged in [packet[:length] for length in range(len(packet))] + flipped:
        with pytest.raises(DecodeError):
            bundle.answer(damaged)
    with pytest.raises(EdgepacbError, match="hex or base64"):
        bundle.answer(packet.hex())


def test_the_encoder_heeds_colour_order_columns_and_the_sample_rate(nets, tmp_path):
    policy = Bundle.load(nets / "classify.bundle").policy
    colours = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    rgb, bgr = Encoder(nets / "classify.policy"), Encoder(nets / "classify.policy", bgr=True)
    assert bgr.encode(colours[..., ::-1]) == rgb.encode(colours) != bgr.encode(colours)

    spec = replace(policy.spec, shape=(32, 2), dtype="int16", kind="window", names=("x", "y"), rate=8000)
    save_policy(tmp_path / "policy", replace(policy, spec=spec, params=b"", ladder=(1.0,), relative=False))
    encoder, window = Encoder(tmp_path / "policy"), STREAM[0].reshape(32, 2).astype(np.int16)
    assert encoder.encode(window[:, ::-1], columns=["y", "x"], sample_rate=8000) == encoder.encode(window)
    with pytest.raises(EdgepacbError, match="16000 Hz"):
        encoder.encode(window, sample_rate=16000)


def test_a_bundle_of_several_rounds_is_refused(toy_bundle, tmp_path, capsys):
    assert main(["export", str(toy_bundle), "-o", str(tmp_path / "policy")]) == 1
    assert "--max-rounds 1" in capsys.readouterr().err
    assert not (tmp_path / "policy").exists()
    with pytest.raises(EdgepacbError, match="--max-rounds 1"):
        Bundle.load(toy_bundle).answer(bytes(9))
    with pytest.raises(EdgepacbError, match="edgepacb export"):
        Encoder(toy_bundle)


def test_an_estimate_is_exported_with_a_warning_and_is_not_certified(tmp_path, caplog):
    frames = toy.frames(100, seed=1).repeat(4, axis=0)
    bundle = calibrate(toy.model, frames, eta=0.3, max_rounds=1, codec="embedded")
    bundle.save(tmp_path / "bundle")
    assert main(["export", str(tmp_path / "bundle"), "-o", str(tmp_path / "policy")]) == 0
    assert "no ledger" in caplog.text
    assert not bundle.answer(Encoder(tmp_path / "policy").encode(STREAM[0])).certified


def test_the_encoder_needs_neither_zeromq_nor_the_server(nets):
    program = (
        "import sys; sys.modules.update(zmq=None, edgepacb_server=None); import edgepacb, numpy; "
        "print(edgepacb.Encoder(sys.argv[1]).encode(numpy.eye(8)).hex())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, nets / "classify.policy"], text=True)
    assert bytes.fromhex(printed) == Encoder(nets / "classify.policy").encode(np.eye(8))
