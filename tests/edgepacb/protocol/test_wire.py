import tracemalloc

import msgpack
import pytest

from edgepacb.errors import ProtocolError
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.answers import Answer, Box, Class

POLICY = Policy(FrameSpec((4, 2), "int16", "window", (1.0, 2.0)), "embedded", (2.0, 0.0), "v", b"p", True)
OPENINGS = [m.Opening(m.WirePiece(b"bc", 0, True), 1000, "é"), m.Opening(m.WirePiece(b"", 7, False), 999, None)]

# Version 1, byte for byte. Sensors in the field speak this, so it never changes.
FROM_SENSOR = {
    "950001c4083132333435363738a173c400": m.Hello(b"12345678", "s", b"", 1),
    "970193010200c4063412ffff0700c403616263cd012c92cd03e8ff92a2c3a9c0": m.Pieces(
        [m.WirePiece(b"a", 0x1234, False)], 300, OPENINGS
    ),
    "930205c40178": m.Audit(5, b"x"),
    "93030301": m.Ping(3, 1),
}
FROM_SERVER = {
    "9310089694920402a5696e743136a677696e646f7792cb3ff0000000000000cb4000000000000000"
    "a8656d62656464656492cb4000000000000000cb0000000000000000a176c40170c3": m.Welcome(8, POLICY),
    "951193c005a26e6fc4040000003f91930207a5736576656ec3": m.Answers(
        [None, m.Final(Answer(2, 0.5), True), "no"], [Class(2, 7, "seven")], True
    ),
    "92129105": m.Release([5]),
    "9113": m.Renew(),
    "9214a0": m.Notice(""),
    "9315a26e6fc3": m.Refusal("no", True),
}

# What version 2 adds.
SIZED = [OPENINGS[0]._replace(size=(480, 640)), OPENINGS[1]]
ANSWERS = [
    Answer(columns=(0, 3)),
    Answer(value=0.5),
    Answer(value=(0.5,)),
    Answer(1, value=0.5),
    Answer(boxes=(Box(2, 0.655, 0.1, 2.0, 30.5, 40.0),)),
    Answer(boxes=()),
]
FROM_SENSOR |= {
    "950002c4083132333435363738a173c400": m.Hello(b"12345678", "s", b"", 2),
    "9801920200c404ffff0700c40262630092cd03e8ff92a2c3a9c094cd01e0cd02800000": m.Pieces([], 0, SIZED),
    "9801920202c404ffffffffc404626362630092cd03e80092a2c3a9a2c3a992cd01e0cd0280": m.Pieces([], 0, SIZED[:1] * 2),
}
FROM_SERVER |= {
    "951192c3c0c40090c3": m.Answers([m.SendExact(), None], [], True),
    "951196c40493000003c40b9202cb3fe0000000000000c40b9204cb3fe0000000000000c40c930701cb3fe00000"
    "00000000c40e970802cd028f0114cd0130cd017cc4029108c40090c3": m.Answers(
        [m.Final(answer, audit=answer.column == 1) for answer in ANSWERS], [], True
    ),
}


@pytest.mark.parametrize(
    ("messages", "decode"), [(FROM_SENSOR, wire.decode_sensor_message), (FROM_SERVER, wire.decode_server_message)]
)
def test_every_version_is_pinned(messages, decode):
    for frozen, message in messages.items():
        assert wire.encode(message).hex() == frozen
        decoded = decode(bytes.fromhex(frozen))
        assert (type(decoded), decoded) == (type(message), message)


def test_another_version_is_named_whatever_follows():
    with pytest.raises(wire.UnknownVersionError, match="protocol 3"):
        wire.decode_sensor_message(msgpack.packb([0, 3, "anything"]))


@pytest.mark.parametrize("bomb", [[[[]] * 1000] * 1000, [[{}] * 1000] * 1000, [None] * 10**6])
def test_a_small_message_cannot_become_a_large_object(bomb):
    data = msgpack.packb(bomb)
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError):
            wire.decode_sensor_message(data)
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()
