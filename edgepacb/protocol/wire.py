"""Messages to and from msgpack. What `decode_*` returns is well formed; all else is a ProtocolError."""

import math
import struct
from itertools import accumulate, pairwise
from typing import Any

import msgpack

from edgepacb.errors import InputError, ProtocolError
from edgepacb.policy import MAX_SIGMA_CODE, Policy
from edgepacb.protocol import messages as m

_EXACT = 0xFFFF  # in place of a σ_c² code
_MAX_SENSOR_LISTS = 4
_MAX_SERVER_LISTS = 2 * m.MAX_WINDOW + 4


class UnknownVersionError(ProtocolError):
    """The peer is sound, but speaks a version of the protocol that this end does not."""


class _Type:
    """The number that starts each kind of message."""

    HELLO, PIECES, AUDIT, PING = range(4)
    WELCOME, ANSWERS, RELEASE, RENEW, NOTICE, REFUSAL = range(16, 22)


def encode(message: m.SensorMessage | m.ServerMessage) -> bytes:
    fields: list[Any]
    match message:
        case m.Pieces():
            fields = [_Type.PIECES, *_pack_pieces(message)]
        case m.Answers(answers, classes, certified):
            scores = [answer.score for answer in answers if isinstance(answer, m.Labelled)]
            short = [
                2 * answer.column + answer.audit if isinstance(answer, m.Labelled) else answer for answer in answers
            ]
            fields = [_Type.ANSWERS, short, struct.pack(f"<{len(scores)}f", *scores), classes, certified]
        case m.Hello():
            fields = [_Type.HELLO, m.VERSION, *message]
        case m.Welcome(window, policy):
            fields = [_Type.WELCOME, window, policy.pack() if policy else None]
        case m.Audit():
            fields = [_Type.AUDIT, *message]
        case m.Ping():
            fields = [_Type.PING, *message]
        case m.Release():
            fields = [_Type.RELEASE, *message]
        case m.Renew():
            fields = [_Type.RENEW]
        case m.Notice(trouble):
            fields = [_Type.NOTICE, trouble[: m.MAX_TEXT]]
        case m.Refusal(reason, lasting):
            fields = [_Type.REFUSAL, reason[: m.MAX_TEXT], lasting]
    return msgpack.packb(fields, unicode_errors="replace")


def decode_sensor_message(data: bytes) -> m.SensorMessage:
    match _unpack(data, _MAX_SENSOR_LISTS):
        case [_Type.PIECES, list(lengths), bytes(codes), bytes(payloads), first_seq, list(times), list(names)]:
            return _unpack_pieces(_unpack_parts(lengths, codes, payloads), _count(first_seq), times, names)
        case [_Type.HELLO, int(version), *_] if version != m.VERSION:
            raise UnknownVersionError(
                f"the sensor speaks protocol {version} and the server {m.VERSION}; upgrade edgepacb on the older one"
            )
        case [_Type.HELLO, m.VERSION, bytes(stream), name, bytes(tag)]:
            if len(stream) == m.STREAM_ID_BYTES and len(tag) in (0, m.POLICY_TAG_BYTES):
                return m.Hello(stream, _text(name), tag)
        case [_Type.AUDIT, seq, bytes(payload)]:
            return m.Audit(_count(seq), payload)
        case [_Type.PING, backlog, dropped]:
            return m.Ping(_count(backlog), _count(dropped))
    raise ProtocolError("a message of unknown type or layout")


def decode_server_message(data: bytes) -> m.ServerMessage:
    match _unpack(data, _MAX_SERVER_LISTS):
        case [_Type.ANSWERS, list(answers), bytes(scores), list(classes), bool(certified)]:
            return m.Answers(_unpack_answers(answers, scores), [_unpack_class(each) for each in classes], certified)
        case [_Type.WELCOME, window, policy] if 1 <= _count(window) <= m.MAX_WINDOW:
            try:
                return m.Welcome(window, None if policy is None else Policy.unpack(policy))
            except InputError as error:
                raise ProtocolError(f"an unusable policy: {error}") from None
        case [_Type.RELEASE, list(seqs)]:
            return m.Release([_count(seq) for seq in seqs])
        case [_Type.RENEW]:
            return m.Renew()
        case [_Type.NOTICE, trouble]:
            return m.Notice(_text(trouble))
        case [_Type.REFUSAL, reason, bool(lasting)]:
            return m.Refusal(_text(reason), lasting)
    raise ProtocolError("a message of unknown type or layout")


def _unpack(data: bytes, max_lists: int) -> Any:
    """A byte of msgpack can cost 70 of memory, so lists are counted and maps are not taken at all."""

    def count_list(items: list[Any]) -> list[Any]:
        nonlocal max_lists
        max_lists -= 1
        if max_lists < 0:
            raise ValueError("too many lists")
        return items

    def refuse(*_: object) -> None:
        raise ValueError("a map or an extension type")

    try:
        return msgpack.unpackb(
            data, list_hook=count_list, object_hook=refuse, ext_hook=refuse, max_array_len=m.MAX_WINDOW, max_map_len=0
        )
    except (ValueError, OverflowError) as error:
        raise ProtocolError(f"a message that is not msgpack within the limits ({type(error).__name__})") from None


def _pack_pieces(message: m.Pieces) -> list[Any]:
    """By column, so that a small piece costs three bytes beside its payload."""
    parts = message.refinements + [opening.part for opening in message.openings]
    times = [opening.captured_ms for opening in message.openings]
    names = [opening.name for opening in message.openings]
    return [
        [len(part.payload) for part in parts],
        struct.pack(f"<{len(parts)}H", *(_EXACT if part.exact else part.sigma_code for part in parts)),
        b"".join(part.payload for part in parts),
        message.first_seq,
        [later - earlier for earlier, later in pairwise([0, *times])],
        names if any(name is not None for name in names) else [],
    ]


def _unpack_parts(lengths: list[Any], codes: bytes, payloads: bytes) -> list[m.WirePiece]:
    ends = list(accumulate(map(_count, lengths), initial=0))
    if not lengths or len(codes) != 2 * len(lengths) or ends[-1] != len(payloads):
        raise ProtocolError("pieces whose lengths do not add up")
    sigma_codes = struct.unpack(f"<{len(lengths)}H", codes)
    if any(MAX_SIGMA_CODE < code < _EXACT for code in sigma_codes):
        raise ProtocolError("a σ_c² that is not finite")
    return [
        m.WirePiece(payloads[start:end], 0 if code == _EXACT else code, code == _EXACT)
        for (start, end), code in zip(pairwise(ends), sigma_codes, strict=True)
    ]


def _unpack_pieces(parts: list[m.WirePiece], first_seq: int, steps: list[Any], names: list[Any]) -> m.Pieces:
    refined = len(parts) - len(steps)
    if refined < 0 or len(names) not in (0, len(steps)) or not all(type(step) is int for step in steps):
        raise ProtocolError("pieces whose times or names do not match them")
    times = list(accumulate(steps))
    if any(abs(time) > m.MAX_TIME_MS for time in times):
        raise ProtocolError("a time of capture out of range")
    names = [None if name is None else _text(name) for name in names] or [None] * len(steps)
    return m.Pieces(parts[:refined], first_seq, list(map(m.Opening, parts[refined:], times, names)))


def _unpack_answers(answers: list[Any], packed_scores: bytes) -> list[m.Answer]:
    labels = sum(type(answer) is int for answer in answers)
    if len(packed_scores) != 4 * labels:
        raise ProtocolError("answers whose scores do not match them")
    scores = struct.unpack(f"<{labels}f", packed_scores)
    if not all(map(math.isfinite, scores)):
        raise ProtocolError("a score that is not finite")
    score = iter(scores)
    return [
        m.Labelled(answer >> 1, next(score), answer & 1 == 1)
        if type(answer) is int
        else (None if answer is None else _text(answer))
        for answer in answers
    ]


def _unpack_class(packed: object) -> m.Class:
    match packed:
        case [column, int() | float() | str() as label, name]:
            return m.Class(_count(column), _text(label) if isinstance(label, str) else label, _text(name))
    raise ProtocolError("a malformed class")


def _count(value: object) -> int:
    if type(value) is int and 0 <= value <= m.MAX_SEQ:
        return value
    raise ProtocolError("a count out of range")


def _text(value: object) -> str:
    if isinstance(value, str) and len(value) <= m.MAX_TEXT:
        return value
    raise ProtocolError(f"a text that is none, or is over {m.MAX_TEXT} characters")
