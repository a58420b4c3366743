"""The server's replies as the wire carries them. A label is one number, and any other answer a short list."""

import math
import struct
from typing import Any

import msgpack

from edgepacb.errors import ProtocolError
from edgepacb.protocol import checks
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import BOX_STEPS, MAX_BOXES, SCORE_STEPS, Answer, Box, Class

_LABELS, _NUMBER, _NUMBERS, _ALARM, _BOXES = range(5)
_BOX_ITEMS = len(Box._fields)


def pack_replies(replies: list[m.Reply]) -> tuple[list[Any], bytes]:
    """An item for each reply, and the labels' scores."""
    items: list[Any] = []
    scores = []
    for reply in replies:
        if not isinstance(reply, m.Final):
            items.append(True if isinstance(reply, m.SendExact) else reply)
        elif reply.answer.column is not None and reply.answer.score is not None:
            items.append(2 * reply.answer.column + reply.audit)
            scores.append(max(-m.MAX_SCORE, min(reply.answer.score, m.MAX_SCORE)))
        else:
            kind, *numbers = _flattened(reply.answer)
            items.append(msgpack.packb([2 * kind + reply.audit, *numbers]))
    return items, struct.pack(f"<{len(scores)}f", *scores)


def unpack_replies(items: list[Any], packed_scores: bytes) -> list[m.Reply]:
    labels = sum(type(item) is int for item in items)
    if len(packed_scores) != 4 * labels:
        raise ProtocolError("answers whose scores do not match them")
    scores = struct.unpack(f"<{labels}f", packed_scores)
    if not all(map(math.isfinite, scores)):
        raise ProtocolError("a score that is not finite")
    score = iter(scores)
    return [
        m.Final(Answer(item >> 1, next(score)), item & 1 == 1) if type(item) is int else _unpack_other(item)
        for item in items
    ]


def unpack_class(packed: object) -> Class:
    match packed:
        case [column, int() | float() | str() as label, name]:
            return Class(
                checks.count(column), checks.text(label) if isinstance(label, str) else label, checks.text(name)
            )
    raise ProtocolError("a malformed class")


def _flattened(answer: Answer) -> list[Any]:
    if answer.boxes is not None:
        return [_BOXES, *(number for box in answer.boxes for number in _flattened_box(box))]
    if answer.columns is not None:
        return [_LABELS, *answer.columns]
    if isinstance(answer.value, tuple):
        return [_NUMBERS, *answer.value]
    return [_NUMBER, answer.value] if answer.column is None else [_ALARM, answer.column, answer.value]


def _flattened_box(box: Box) -> tuple[int, ...]:
    """With its width and height, which are shorter numbers than its far corner."""
    x1, y1, x2, y2 = (round(each * BOX_STEPS) for each in box[2:])
    return box.column, round(box.score * SCORE_STEPS), x1, y1, x2 - x1, y2 - y1


def _unpack_other(item: object) -> m.Reply:
    if item is True:
        return m.SendExact()
    if not isinstance(item, bytes):
        return None if item is None else checks.text(item)
    match checks.unpack(item, 1, 1 + _BOX_ITEMS * MAX_BOXES):
        case [int(head), *numbers] if all(type(each) in (int, float) and math.isfinite(each) for each in numbers):
            return m.Final(_unpack_answer(head >> 1, numbers), head & 1 == 1)
    raise ProtocolError("a malformed answer")


def _unpack_answer(kind: int, numbers: list[Any]) -> Answer:
    if kind == _LABELS:
        return Answer(columns=tuple(map(checks.count, numbers)))
    if kind == _NUMBERS:
        return Answer(value=tuple(numbers))
    if (kind, len(numbers)) == (_NUMBER, 1):
        return Answer(value=numbers[0])
    if (kind, len(numbers)) == (_ALARM, 2):
        return Answer(checks.count(numbers[0]), value=numbers[1])
    if (kind, len(numbers) % _BOX_ITEMS) == (_BOXES, 0):
        rows = (map(checks.count, numbers[at : at + _BOX_ITEMS]) for at in range(0, len(numbers), _BOX_ITEMS))
        return Answer(boxes=tuple(_box(*row) for row in rows))
    raise ProtocolError("an answer of unknown kind or length")


def _box(column: int, score: int, x: int, y: int, width: int, height: int) -> Box:
    return Box(column, score / SCORE_STEPS, *(each / BOX_STEPS for each in (x, y, x + width, y + height)))
