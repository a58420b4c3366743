import tracemalloc

import msgpack
import pytest

from edgepacb.errors import ProtocolError
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire

POLICY = Policy(FrameSpec((4, 2), "int16", "window", (1.0, 2.0)), "embedded", (2.0, 0.0), "v", b"p", True)
OPENINGS = [m.Opening(m.WirePiece(b"bc", 0, True), 1000, "é"), m.Opening(m.WirePiece(b"", 7, False), 999, None)]

# Version 1, byte for byte. Sensors in the field speak this, so it never changes.
FROM_SENSOR = {
    "950001c4083132333435363738a173c400": m.Hello(b"12345678", "s", b""),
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
        [None, m.Labelled(2, 0.5, True), "no"], [m.Class(2, 7, "seven")], True
    ),
    "92129105": m.Release([5]),
    "9113": m.Renew(),
    "9214a0": m.Notice(""),
    "9315a26e6fc3": m.Refusal("no", True),
}


@pytest.mark.parametrize(
    ("messages", "decode"), [(FROM_SENSOR, wire.decode_sensor_message), (FROM_SERVER, wire.decode_server_message)]
)
def test_version_1_is_pinned(messages, decode):
    for frozen, message in messages.items():
        assert wire.encode(message).hex() == frozen
        decoded = decode(bytes.fromhex(frozen))
        assert (type(decoded), decoded) == (type(message), message)


def test_another_version_is_named_whatever_follows():
    with pytest.raises(wire.UnknownVersionError, match="protocol 2"):
        wire.decode_sensor_message(msgpack.packb([0, 2, "anything"]))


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
