"""The two messages that an agent and a server exchange through a broker, and their bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

from edgepacb.errors import ProtocolError
from edgepacb.frames import MAX_SAMPLES, FrameSpec
from edgepacb.frames.placement import Size
from edgepacb.protocol import checks, wire
from edgepacb.protocol import messages as m

VERSION = 2
MAX_FRAMES = 64
_UNSAID = ("", "", int(m.Wants.BRIEF), ())  # the last fields of a message that ends before them
_SAMPLES = 1_250_000  # of a message's frames together, since a few bytes can decode to a whole frame


def frames_in_a_message(spec: FrameSpec) -> int:
    return max(1, min(_SAMPLES // spec.size, MAX_FRAMES))


class Record(NamedTuple):
    """A frame's packet, with what a packet does not say: which frame it is, and how large its image was."""

    stream: bytes
    seq: int
    name: str | None
    captured_at: float
    size: Size | None
    packet: bytes


class Frames(NamedTuple):
    """Packets of one stream, from an agent."""

    number: int  # rises with each message of a connection, and comes back in the receipts
    records: list[Record]
    wants_receipts: bool
    feed: str = ""  # as in a hello
    model: str = ""
    version: int = VERSION
    wants: m.Wants = m.Wants.BRIEF  # in the receipts
    gaps: Sequence[m.FeedGap] = ()  # which count as recorded once its frames do


class Receipts(NamedTuple):
    """The server's reply to one message, once its frames are recorded."""

    number: int
    stream: bytes
    seqs: list[int]
    outcome: m.Answers | m.Refusal  # an answer for each seq, or why they must all stay on the sensor


def encode_frames(message: Frames) -> bytes:
    rows = [
        [each.seq, round(each.captured_at * 1000), each.name, each.packet, *(each.size or ())]
        for each in message.records
    ]
    rest: list[object] = [message.feed, message.model, message.wants, tuple(message.gaps)]
    while rest and rest[-1] == _UNSAID[len(rest) - 1]:
        rest.pop()
    return msgpack.packb([VERSION, message.number, message.wants_receipts, message.records[0].stream, rows, *rest])


def decode_frames(data: bytes) -> Frames:
    match checks.unpack(data, MAX_FRAMES + m.MAX_GAPS + 3, MAX_FRAMES):
        case [int(version), *_] if version > VERSION:
            raise ProtocolError(wire.version_advice(version, VERSION))
        case [int(version), number, bool(wants_receipts), bytes(stream), [_, *_] as rows, *rest]:
            if len(stream) == m.STREAM_ID_BYTES and len(rest) <= len(_UNSAID):
                feed, model, wants, gaps = [*rest, *_UNSAID[len(rest) :]][:4]
                if not isinstance(gaps, list | tuple):
                    raise ProtocolError("malformed gaps")
                last = m.Wants.checked(wants), tuple(map(wire.unpack_gap, gaps))
                names = checks.text(feed), checks.text(model)
                records = [_record(stream, row) for row in rows]
                return Frames(checks.count(number), records, wants_receipts, *names, version, *last)
    raise ProtocolError("a message of unknown layout; bare packets go to TOPIC/SENSOR")


def encode_receipts(message: Receipts, version: int = VERSION) -> bytes:
    """A refusal is the same in every `version`, so any sensor can be told to upgrade."""
    return msgpack.packb([version, message.number, message.stream, message.seqs, wire.encode(message.outcome)])


def decode_receipts(data: bytes) -> Receipts:
    match checks.unpack(data, 2, MAX_FRAMES):
        case [version, number, bytes(stream), list(seqs), bytes(body)] if version == VERSION:
            outcome = wire.decode_server_message(body)
            if isinstance(outcome, m.Refusal) or (isinstance(outcome, m.Answers) and _closes(outcome, len(seqs))):
                return Receipts(checks.count(number), stream, list(map(checks.count, seqs)), outcome)
    raise ProtocolError("receipts of unknown version or layout")


def _closes(answers: m.Answers, count: int) -> bool:
    """Whether it has a last word for each of so many frames, and names every class in them."""
    named = {each.column for each in answers.classes}
    return len(answers.replies) == count and all(
        isinstance(each, str) or (isinstance(each, m.Final) and named.issuperset(each.answer.classes))
        for each in answers.replies
    )


def _record(stream: bytes, row: Any) -> Record:
    match row:
        case [seq, int(ms), name, bytes(packet), *size] if abs(ms) <= m.MAX_TIME_MS and len(size) in (0, 2):
            if all(0 < checks.count(side) <= MAX_SAMPLES for side in size):
                name = None if name is None else checks.text(name)
                return Record(stream, checks.count(seq), name, ms / 1000, (size[0], size[1]) if size else None, packet)
    raise ProtocolError("a malformed record")
