"""The server's replies as the wire carries them: an item for each, and then the packed answers in one string."""

from typing import Any

from edgepacb.errors import ProtocolError
from edgepacb.protocol import checks
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import KINDS, Class, Omitted


def pack_answers(message: m.Answers) -> list[Any]:
    """An answer's item is four times its length, plus 2 if it is empty, plus 1 if it is certified.

    One that is omitted has the length −1.
    """
    items: list[Any] = []
    kind, packed = 0, []
    for reply in message.replies:
        if isinstance(reply, m.Final) and isinstance(reply.answer, Omitted):
            items.append(-4 + 2 * reply.empty + reply.certified)
        elif isinstance(reply, m.Final):
            kind = KINDS.index(type(reply.answer))
            packed.append(reply.answer.pack())
            items.append(4 * len(packed[-1]) + 2 * reply.empty + reply.certified)
        else:
            items.append(True if isinstance(reply, m.SendExact) else reply and reply[: m.MAX_TEXT])
    classes = [[_cut(each) for each in named] for named in message.classes]
    return [kind, items, b"".join(packed), classes]


def unpack_answers(kind: int, items: list[Any], packed: bytes, classes: list[Any]) -> m.Answers:
    if not 0 <= kind < len(KINDS):
        raise ProtocolError("answers of an unknown kind; upgrade edgepacb on this sensor")
    replies: list[m.Reply] = []
    end = 0
    for item in items:
        if type(item) is int and item >> 2 == -1:
            replies.append(m.Final(Omitted(), bool(item & 1), bool(item & 2)))
        elif type(item) is int:
            start, end = end, end + (checks.count(item) >> 2)
            replies.append(m.Final(KINDS[kind].unpack(packed[start:end]), bool(item & 1), bool(item & 2)))
        else:
            replies.append(m.SendExact() if item is True else None if item is None else checks.text(item))
    if end != len(packed):
        raise ProtocolError("answers whose lengths do not add up")
    return m.Answers(replies, list(map(_unpack_class, classes)))


def _cut(value: object) -> object:
    return value[: m.MAX_TEXT] if isinstance(value, str) else value


def _unpack_class(packed: object) -> Class:
    match packed:
        case [column, int() | float() | str() as label, name]:
            label = checks.text(label) if isinstance(label, str) else label
            return Class(checks.count(column), label, checks.text(name))
    raise ProtocolError("a malformed class")
