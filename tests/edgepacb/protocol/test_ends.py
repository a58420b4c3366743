"""The two state machines, joined in memory through the wire format."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from edgepacb.errors import ProtocolError, RejectedError
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.answers import Answer, Box, Class
from edgepacb.protocol.sensor import SensorEnd
from edgepacb.protocol.server import ServerEnd
from tests import toy
from tests.mutants import mutants

POLICY = Policy(FrameSpec((8, 8), "uint8", "image"), "embedded", (60.0, 30.0), current_version("embedded"))
CLASSES = [Class(0, "l", "left"), Class(1, "r", "right")]
FRAMES = toy.frames(8, seed=3)
LEFT, AUDITED = m.Final(Answer(0, 0.5), False), m.Final(Answer(1, 0.25), True)
PART = m.WirePiece(b"", 0, False)


def up(message):
    return wire.decode_sensor_message(wire.encode(message))


def down(message):
    return wire.decode_server_message(wire.encode(message))


def joined(seqs=(), window=4):
    """Both ends, with these frames' first pieces sent."""
    sensor = SensorEnd(bytes(8), "s")
    server = ServerEnd(up(sensor.hello), POLICY, window, CLASSES.__getitem__)
    sensor.receive(down(server.welcome))
    for seq in seqs:
        sensor.open(seq, FRAMES[seq], 1.5 + seq, f"frame {seq}")
    while sensor.has_outgoing:
        server.receive(up(sensor.outgoing()))
    return sensor, server


def opening(seq, count=1):
    return m.Pieces([], seq, [m.Opening(PART, 0, None)] * count)


def test_frames_are_labelled_refined_audited_and_failed():
    sensor, server = joined([0, 1, 5, 6])
    assert [(turn.seq, turn.opening.captured_ms) for turn in server.turns] == [
        (0, 1500),
        (1, 2500),
        (5, 6500),
        (6, 7500),
    ]
    assert sensor.room == 0

    closed = sensor.receive(down(server.answer([LEFT, None, AUDITED, "no good"], certified=True)))
    assert (closed[0].answer["label"], closed[0].rounds, closed[6], len(closed)) == ("l", 1, "no good", 2)
    server.receive_audit(up(sensor.outgoing()))
    server.receive(up(sensor.outgoing()))
    assert [turn.seq for turn in server.turns] == [1]

    answers = server.answer([LEFT], certified=False)
    assert answers.classes == []
    receipt = sensor.receive(down(answers))[1]
    assert receipt.code_length == sum(len(piece.payload) for piece in POLICY.pieces(FRAMES[1]))
    assert (receipt.rounds, receipt.certified) == (2, False)
    assert sensor.receive(down(server.release([5])))[5].answer["class_name"] == "right"
    assert sensor.open_frames == server.open_frames == 0


def test_a_known_policy_is_not_sent_again():
    sensor = SensorEnd(bytes(8), "s", POLICY)
    welcome = down(ServerEnd(up(sensor.hello), POLICY, 4, CLASSES.__getitem__).welcome)
    sensor.receive(welcome)
    assert (welcome.policy, sensor.policy) == (None, POLICY)


@pytest.mark.parametrize("change", [{"version": "fit 0"}, {"codec_name": "gif"}, {"params": b"\xc1 no params"}])
def test_a_sensor_refuses_a_policy_whose_bytes_it_cannot_reproduce(change):
    with pytest.raises(RejectedError, match="same edgepacb"):
        SensorEnd(bytes(8), "s").receive(m.Welcome(4, replace(POLICY, **change)))


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        (m.Pieces([PART], 0, []), "not asked for"),
        (opening(1), "out of order"),
        (opening(2, count=3), "open frames"),
        (m.Pieces([], 2, [m.Opening(m.WirePiece(bytes(100_000), 0, False), 0, None)]), "limit"),
    ],
)
def test_the_server_refuses_pieces_out_of_turn(pieces, words):
    with pytest.raises(ProtocolError, match=words):
        joined([0, 1])[1].receive(pieces)


def test_the_server_takes_only_the_audits_that_it_asked_for_and_each_once():
    _, server = joined([0])
    server.answer([AUDITED], certified=True)
    server.receive_audit(m.Audit(0, b""))
    for seq in (0, 1):
        with pytest.raises(ProtocolError, match="not asked for"):
            server.receive_audit(m.Audit(seq, b""))


def test_a_withdrawn_policy_takes_only_the_frames_that_may_be_on_their_way():
    sensor, server = joined()
    sensor.receive(down(server.renew()))
    assert sensor.room == 0
    server.receive(opening(0, count=4))
    server.answer([LEFT] * 4, certified=True)
    with pytest.raises(ProtocolError, match="withdrawn"):
        server.receive(opening(4))


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([m.Answers([None, None], [], True)], "not sent"),
        ([m.Answers([LEFT], [], True)], "never named"),
        ([m.Answers([None], [], True)] * 2, "past the last rung"),
        ([m.Release([0])], "not audited"),
        ([m.Welcome(4, POLICY)], "second welcome"),
    ],
)
def test_the_sensor_is_as_strict(messages, words):
    sensor, _ = joined([0])
    with pytest.raises(ProtocolError, match=words):
        for message in messages:
            sensor.receive(down(message))
            sensor.outgoing()


def test_mutated_server_messages_raise_only_named_errors():
    real = [m.Welcome(4, POLICY), m.Answers([LEFT, None, AUDITED, "x"], CLASSES, True), m.Release([1, 2])]
    others = [
        Answer(columns=(0, 1)),
        Answer(value=(1.5, 2.0)),
        Answer(1, value=2.0),
        Answer(boxes=(Box(0, 0.5, 1, 2, 3, 4),)),
    ]
    real.append(m.Answers([m.Final(answer, False) for answer in others], CLASSES, True))
    taken = 0
    for data in mutants([wire.encode(message) for message in real], 10_000, seed=4):
        with contextlib.suppress(ProtocolError, RejectedError):
            message = wire.decode_server_message(data)
            sensor = SensorEnd(bytes(8), "s") if isinstance(message, m.Welcome) else joined(range(4))[0]
            sensor.receive(message)
            if sensor.policy and sensor.policy.spec == POLICY.spec:
                assert all(np.isfinite(piece.sigma2) for piece in sensor.policy.pieces(FRAMES[0]))
            taken += 1
    assert 100 < taken < 5000
