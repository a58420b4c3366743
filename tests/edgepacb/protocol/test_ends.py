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
from edgepacb.protocol.answers import Box, Boxes, Class, LabelSet, Measurement, OneLabel
from edgepacb.protocol.sensor import SensorEnd
from edgepacb.protocol.server import ServerEnd
from tests import toy
from tests.mutants import mutants

POLICY = Policy(FrameSpec((8, 8), "uint8", "image"), "embedded", (60.0, 30.0), current_version("embedded"))
CLASSES = [Class(0, "l", "left"), Class(1, "r", "right")]
FRAMES = toy.frames(8, seed=3)
LEFT, RIGHT = m.Final(OneLabel(0, 0.5), False), m.Final(OneLabel(1, 0.25), True)
CLASS_OF = CLASSES.__getitem__
PART = m.WirePiece(b"", 0, False)


def up(message):
    return wire.decode_sensor_message(wire.encode(message))


def down(message):
    return wire.decode_server_message(wire.encode(message))


def joined(seqs=(), window=4):
    """Both ends, with these frames' first pieces sent."""
    sensor = SensorEnd(m.Hello(bytes(8), "s", b""))
    server = ServerEnd(up(sensor.hello), POLICY, window)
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
    assert sensor.room == 0
    closed = sensor.receive(down(server.answer([LEFT, None, m.SendExact(), "no good"], CLASS_OF)))
    assert (closed[0].answer["label"], closed[0].rounds, closed[6], len(closed)) == ("l", 1, "no good", 2)
    assert [(turn.seq, turn.part.exact) for turn in server.receive(up(sensor.outgoing()))] == [(1, False), (5, True)]

    answers = server.answer([LEFT, RIGHT], CLASS_OF)
    assert answers.classes == CLASSES[1:]
    refined, audited = sensor.receive(down(answers)).values()
    assert refined.code_length == sum(len(piece.payload) for piece in POLICY.pieces(FRAMES[1]))
    assert (refined.rounds, refined.certified, audited.rounds, audited.certified) == (2, False, 1, True)
    assert sensor.open_frames == server.open_frames == 0


def test_a_change_is_adopted_between_the_frames_of_each_policy_and_may_rename_a_class():
    (sensor, server), finer = joined([0]), replace(POLICY, ladder=(1.0,))
    sensor.open(1, FRAMES[1], 0.0, None)
    sensor.receive(down(server.change(finer, 4)))
    sensor.open(2, FRAMES[2], 0.0, None)
    (old,), adopted = server.receive(up(sensor.outgoing())), up(sensor.outgoing())
    server.adopted()
    (new,) = server.receive(up(sensor.outgoing()))
    assert (old.part.payload, type(adopted)) == (next(POLICY.pieces(FRAMES[1])).payload, m.Adopted)
    assert new.part.payload == next(finer.pieces(FRAMES[2])).payload
    assert sensor.receive(down(server.answer([LEFT, None], CLASS_OF)))[0].answer["class_name"] == "left"
    renamed = server.answer([LEFT], lambda column: Class(column, 0, "port"))
    assert sensor.receive(down(renamed))[2].answer["class_name"] == "port"


def test_a_known_policy_is_not_sent_again():
    sensor = SensorEnd(m.Hello(bytes(8), "s", b""), POLICY)
    welcome = down(ServerEnd(up(sensor.hello), POLICY, 4).welcome)
    sensor.receive(welcome)
    assert (welcome.policy, sensor.policy) == (None, POLICY)


@pytest.mark.parametrize("change", [{"version": "fit 0"}, {"codec_name": "gif"}, {"params": b"\xc1 no params"}])
def test_a_sensor_refuses_a_policy_whose_bytes_it_cannot_reproduce(change):
    with pytest.raises(RejectedError, match="same edgepacb"):
        SensorEnd(m.Hello(bytes(8), "s", b"")).receive(m.Welcome(4, replace(POLICY, **change)))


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


def test_a_withdrawn_policy_takes_only_the_frames_that_may_be_on_their_way():
    _, server = joined()
    server.change(replace(POLICY, ladder=(1.0,)), 4)
    server.receive(opening(0, count=4))
    server.answer([LEFT] * 4, CLASS_OF)
    with pytest.raises(ProtocolError, match="withdrawn"):
        server.receive(opening(4))


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([m.Answers([None, None], [])], "not sent"),
        ([m.Answers([LEFT], [])], "never named"),
        ([m.Answers([None], [])] * 2, "after the frame's last"),
        ([m.Answers([m.SendExact()], [])] * 2, "after the frame's last"),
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
    real = [m.Welcome(4, POLICY), m.Change(4, POLICY), m.Answers([LEFT, None, m.SendExact(), "x"], CLASSES)]
    others = [LabelSet((0, 1)), Measurement((1.5, 2.0)), Measurement(2.0, 1), Boxes((Box(0, 0.5, 1, 2, 3, 4),))]
    real += [m.Answers([m.Final(answer, False)], CLASSES) for answer in others]
    taken = 0
    for data in mutants([wire.encode(message) for message in real], 4000, seed=4):
        with contextlib.suppress(ProtocolError, RejectedError):
            message = wire.decode_server_message(data)
            sensor = SensorEnd(m.Hello(bytes(8), "s", b"")) if isinstance(message, m.Welcome) else joined(range(4))[0]
            sensor.receive(message)
            if sensor.policy and sensor.policy.spec == POLICY.spec:
                assert all(np.isfinite(piece.sigma2) for piece in sensor.policy.pieces(FRAMES[0]))
            taken += 1
    assert 50 < taken < 2000
