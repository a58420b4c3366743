"""The messages that go through a broker."""

import msgpack
import pytest

from edgepacb.errors import ProtocolError
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Class, OneLabel
from edgepacb.protocol.brokered import (
    Frames,
    Receipts,
    Record,
    decode_frames,
    decode_receipts,
    encode_frames,
    encode_receipts,
)
from tests.processes import ROOT

STREAM = b"frozen 1"
RECORDS = [Record(STREAM, 3, "gate.png", 1700000000.25, (480, 640), b"packet"), Record(STREAM, 4, None, 0, None, b"")]
FRAMES = Frames(7, RECORDS, wants_receipts=True, feed="gate", model="people")
ANSWERS = m.Answers([m.Final(OneLabel(1, 0.5), True), "failed"], [Class(1, 1, "right")])
RECEIPTS = Receipts(7, STREAM, [3, 4], ANSWERS)


def test_messages_come_back_as_they_were():
    assert (decode_frames(encode_frames(FRAMES)), decode_receipts(encode_receipts(RECEIPTS))) == (FRAMES, RECEIPTS)


def test_frames_of_version_1_that_a_broker_kept_are_read():
    frames, _ = msgpack.unpackb((ROOT / "tests" / "frozen" / "brokered-1.msgpack").read_bytes())
    assert decode_frames(frames) == Frames(7, RECORDS, wants_receipts=True, version=1)


def test_a_later_version_says_to_upgrade():
    with pytest.raises(ProtocolError, match="upgrade"):
        decode_frames(msgpack.packb([3, "anything"]))


@pytest.mark.parametrize("change", [{"replies": ["failed"]}, {"classes": []}], ids=["short", "unnamed"])
def test_receipts_must_close_every_frame_that_they_name(change):
    with pytest.raises(ProtocolError):
        decode_receipts(encode_receipts(RECEIPTS._replace(outcome=ANSWERS._replace(**change))))
