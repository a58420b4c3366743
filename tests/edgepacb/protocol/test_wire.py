import tracemalloc

import msgpack
import pytest

from edgepacb.errors import ProtocolError
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.answers import Box, Boxes, Class, LabelSet, Measurement, OneLabel

POLICY = Policy(FrameSpec((4, 2), "int16", "window", (1.0, 2.0)), "embedded", (2.0, 0.0), "v", b"p", True)
OPENINGS = [m.Opening(m.WirePiece(b"bc", 0, True), 1000, "é"), m.Opening(m.WirePiece(b"", 7, False), 999, None)]

SIZED = [OPENINGS[0]._replace(size=(480, 640), still=True), OPENINGS[1]._replace(original=False)]
ANSWERS = [
    OneLabel(0, -0.5),
    OneLabel(300, 0.5),
    LabelSet((0, 3)),
    Measurement(0.5),
    Measurement((0.5,)),
    Measurement(0.5, 1),
    Boxes((Box(2, 0.655, 0.1, 2.0, 30.5, 40.0), Box(0, 0.54321, -1.234, 2.0, 3.0, 4.0))),
    Boxes(()),
]
FROM_SENSOR = [
    m.Hello(b"12345678", "s", b"", "gate", "people"),
    m.Pieces([m.WirePiece(b"a", 0x1234, False)], 300, OPENINGS),
    m.Pieces([], 0, SIZED),
    m.Pieces([], 0, SIZED[:1] * 2),
    m.Adopted(),
    m.Ping(3, 1),
]
FROM_SERVER = [
    m.Welcome(8, POLICY),
    m.Change(8, POLICY),
    *(m.Answers([None, m.Final(each, True), m.SendExact(), "no"], [Class(2, 7, "seven")]) for each in ANSWERS),
    m.Probe(),
    m.Drain(),
    m.Notice(""),
]


@pytest.mark.parametrize(
    ("messages", "decode"), [(FROM_SENSOR, wire.decode_sensor_message), (FROM_SERVER, wire.decode_server_message)]
)
def test_every_message_comes_back_as_it_was(messages, decode):
    for message in messages:
        decoded = decode(wire.encode(message))
        assert (type(decoded), decoded) == (type(message), message)


@pytest.mark.parametrize(("version", "older"), [(1, "this sensor"), (2, "this sensor"), (4, "the server")])
def test_another_version_is_told_which_end_to_upgrade_in_a_refusal_that_never_changes(version, older):
    with pytest.raises(wire.UnknownVersionError, match=f"protocol {version} .* upgrade edgepacb on {older}"):
        wire.decode_sensor_message(msgpack.packb([0, version, "anything"]))
    assert wire.encode(m.Refusal("no", True)).hex() == "9315a26e6fc3"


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
