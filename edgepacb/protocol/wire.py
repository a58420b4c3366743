"""Messages to and from msgpack. What `decode_*` returns is well formed; all else is a ProtocolError."""

import struct
from itertools import accumulate, pairwise
from typing import Any

import msgpack

from edgepacb.errors import InputError, ProtocolError
from edgepacb.frames import MAX_SAMPLES
from edgepacb.frames.placement import Size
from edgepacb.policy import MAX_SIGMA_CODE, Policy
from edgepacb.protocol import checks
from edgepacb.protocol import messages as m
from edgepacb.protocol.replies import pack_replies, unpack_class, unpack_replies

_EXACT = 0xFFFF  # in place of a σ_c² code
_MAX_SENSOR_LISTS = 5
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
        case m.Answers(replies, classes, certified):
            fields = [_Type.ANSWERS, *pack_replies(replies), classes, certified]
        case m.Hello(stream, name, tag, version):
            fields = [_Type.HELLO, version, stream, name, tag]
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
    match checks.unpack(data, _MAX_SENSOR_LISTS):
        case [_Type.PIECES, list(lengths), bytes(codes), bytes(payloads), first_seq, list(times), list(names), *rest]:
            return _unpack_pieces(_unpack_parts(lengths, codes, payloads), checks.count(first_seq), times, names, rest)
        case [_Type.HELLO, int(version), *_] if version not in m.VERSIONS:
            raise UnknownVersionError(
                f"the sensor speaks protocol {version} and the server {m.VERSIONS[0]}; upgrade the older edgepacb"
            )
        case [_Type.HELLO, int(version), bytes(stream), name, bytes(tag)]:
            if len(stream) == m.STREAM_ID_BYTES and len(tag) in (0, m.POLICY_TAG_BYTES):
                return m.Hello(stream, checks.text(name), tag, version)
        case [_Type.AUDIT, seq, bytes(payload)]:
            return m.Audit(checks.count(seq), payload)
        case [_Type.PING, backlog, dropped]:
            return m.Ping(checks.count(backlog), checks.count(dropped))
    raise ProtocolError("a message of unknown type or layout")


def decode_server_message(data: bytes) -> m.ServerMessage:
    match checks.unpack(data, _MAX_SERVER_LISTS):
        case [_Type.ANSWERS, list(replies), bytes(scores), list(classes), bool(certified)]:
            return m.Answers(unpack_replies(replies, scores), list(map(unpack_class, classes)), certified)
        case [_Type.WELCOME, window, policy] if 1 <= checks.count(window) <= m.MAX_WINDOW:
            try:
                return m.Welcome(window, None if policy is None else Policy.unpack(policy))
            except InputError as error:
                raise ProtocolError(f"an unusable policy: {error}") from None
        case [_Type.RELEASE, list(seqs)]:
            return m.Release([checks.count(seq) for seq in seqs])
        case [_Type.RENEW]:
            return m.Renew()
        case [_Type.NOTICE, trouble]:
            return m.Notice(checks.text(trouble))
        case [_Type.REFUSAL, reason, bool(lasting)]:
            return m.Refusal(checks.text(reason), lasting)
    raise ProtocolError("a message of unknown type or layout")


def _pack_pieces(message: m.Pieces) -> list[Any]:
    """By column, so that a small piece costs three bytes beside its payload."""
    parts = message.refinements + [opening.part for opening in message.openings]
    times = [opening.captured_ms for opening in message.openings]
    names = [opening.name for opening in message.openings]
    sizes = [opening.size or (0, 0) for opening in message.openings]
    sides = [side for size in (sizes if len(set(sizes)) > 1 else sizes[:1]) for side in size]
    return [
        [len(part.payload) for part in parts],
        struct.pack(f"<{len(parts)}H", *(_EXACT if part.exact else part.sigma_code for part in parts)),
        b"".join(part.payload for part in parts),
        message.first_seq,
        [later - earlier for earlier, later in pairwise([0, *times])],
        names if any(name is not None for name in names) else [],
        *([sides] if any(sides) else []),
    ]


def _unpack_parts(lengths: list[Any], codes: bytes, payloads: bytes) -> list[m.WirePiece]:
    ends = list(accumulate(map(checks.count, lengths), initial=0))
    if not lengths or len(codes) != 2 * len(lengths) or ends[-1] != len(payloads):
        raise ProtocolError("pieces whose lengths do not add up")
    sigma_codes = struct.unpack(f"<{len(lengths)}H", codes)
    if any(MAX_SIGMA_CODE < code < _EXACT for code in sigma_codes):
        raise ProtocolError("a σ_c² that is not finite")
    return [
        m.WirePiece(payloads[start:end], 0 if code == _EXACT else code, code == _EXACT)
        for (start, end), code in zip(pairwise(ends), sigma_codes, strict=True)
    ]


def _unpack_pieces(
    parts: list[m.WirePiece], first_seq: int, steps: list[Any], names: list[Any], rest: list[Any]
) -> m.Pieces:
    refined = len(parts) - len(steps)
    if refined < 0 or len(names) not in (0, len(steps)) or not all(type(step) is int for step in steps):
        raise ProtocolError("pieces whose times or names do not match them")
    times = list(accumulate(steps))
    if any(abs(time) > m.MAX_TIME_MS for time in times):
        raise ProtocolError("a time of capture out of range")
    names = [None if name is None else checks.text(name) for name in names] or [None] * len(steps)
    sizes = _unpack_sizes(rest, len(steps))
    return m.Pieces(parts[:refined], first_seq, list(map(m.Opening, parts[refined:], times, names, sizes)))


def _unpack_sizes(rest: list[Any], openings: int) -> list[Size | None]:
    """From no further item, from one size for all the openings, or from one for each."""
    match rest:
        case []:
            return [None] * openings
        case [list(sides)] if (
            len(sides) in (2, 2 * openings) and max(map(checks.count, sides), default=0) <= MAX_SAMPLES
        ):
            sizes: list[Size | None] = [
                size if all(size) else None for size in zip(sides[::2], sides[1::2], strict=True)
            ]
            return sizes if len(sizes) == openings else sizes * openings
    raise ProtocolError("pieces whose sizes do not match them")
