"""Messages to and from msgpack. What `decode_*` returns is well formed; all else is a ProtocolError."""

import struct
from itertools import accumulate, pairwise
from typing import Any, get_args

import msgpack

from edgepacb.errors import InputError, ProtocolError
from edgepacb.frames import MAX_SAMPLES
from edgepacb.frames.placement import Size
from edgepacb.policy import MAX_SIGMA_CODE, Policy
from edgepacb.protocol import checks
from edgepacb.protocol import messages as m
from edgepacb.protocol.replies import pack_answers, unpack_answers

_EXACT = 0xFFFF  # in place of a σ_c² code
_STILL, _NO_ORIGINAL, _TICK = 1, 2, 4  # the bits of an opening's flags
_MOST_TICKS = 2**32  # in a gap: more than a century has, and few enough for the server to add up and store
_MAX_SENSOR_LISTS = 6 + m.MAX_GAPS
_MAX_SERVER_LISTS = 2 * m.MAX_WINDOW + 4


class UnknownVersionError(ProtocolError):
    """The peer is sound, but speaks a version of the protocol that this end does not."""


class _Type:
    """The number that starts each kind of message.

    A hello's first two items and a refusal are the same in every version, so that the older end can be told to upgrade.
    """

    HELLO, PIECES, ADOPTED, PING, FETCHED, CLIP_PART = range(6)
    WELCOME, ANSWERS, CHANGE, DRAIN, NOTICE, REFUSAL, PROBE, FETCH, AGAIN, ASK_CLIP = range(16, 26)


def encode(message: m.SensorMessage | m.ServerMessage) -> bytes:
    fields: list[Any]
    match message:
        case m.Pieces():
            fields = [_Type.PIECES, *_pack_pieces(message)]
        case m.Answers():
            fields = [_Type.ANSWERS, *pack_answers(message)]
        case m.Hello():
            fields = [_Type.HELLO, m.VERSION, *message]
        case m.Welcome(window, policy):
            fields = [_Type.WELCOME, window, policy.pack() if policy else None]
        case m.Change(window, policy):
            fields = [_Type.CHANGE, window, policy.pack()]
        case m.Adopted():
            fields = [_Type.ADOPTED]
        case m.Ping():
            fields = [_Type.PING, *message]
        case m.Fetch():
            fields = [_Type.FETCH, *message]
        case m.Fetched(ticket, part):
            fields = [_Type.FETCHED, ticket, *(_pack_parts([part]) if part else ())]
        case m.AskClip():
            fields = [_Type.ASK_CLIP, *message]
        case m.ClipPart():
            fields = [_Type.CLIP_PART, *message]
        case m.Again():
            fields = [_Type.AGAIN]
        case m.Probe():
            fields = [_Type.PROBE]
        case m.Drain():
            fields = [_Type.DRAIN]
        case m.Notice(trouble, gaps):
            fields = [_Type.NOTICE, trouble[: m.MAX_TEXT], gaps]
        case m.Refusal(reason, lasting):
            fields = [_Type.REFUSAL, reason[: m.MAX_TEXT], lasting]
    return msgpack.packb(fields, unicode_errors="replace")


def decode_sensor_message(data: bytes) -> m.SensorMessage:
    match checks.unpack(data, _MAX_SENSOR_LISTS):
        case [_Type.PIECES, list(lengths), bytes(codes), bytes(payloads), first_seq, list(steps), *details]:
            return _unpack_pieces(_unpack_parts(lengths, codes, payloads), checks.count(first_seq), steps, details)
        case [_Type.HELLO, int(version), *_] if version != m.VERSION:
            raise UnknownVersionError(version_advice(version, m.VERSION))
        case [_Type.HELLO, _, bytes(stream), name, bytes(tag), feed, model, wants, bytes(beside), budget]:
            if len(stream) == m.STREAM_ID_BYTES and len(tag) in (0, m.POLICY_TAG_BYTES):
                names = checks.text(feed), checks.text(model)
                return m.Hello(
                    stream, checks.text(name), tag, *names, m.Wants.checked(wants), beside, _unpack_budget(budget)
                )
        case [_Type.ADOPTED]:
            return m.Adopted()
        case [_Type.FETCHED, ticket]:
            return m.Fetched(checks.count(ticket), None)
        case [_Type.FETCHED, ticket, [length], bytes(code), bytes(payload)]:
            return m.Fetched(checks.count(ticket), *_unpack_parts([length], code, payload))
        case [_Type.CLIP_PART, ticket, size, "" | ".mkv" | ".png" | ".npy" as suffix, bytes(part), why, bool(later)]:
            if checks.count(size) <= m.MAX_CLIP_BYTES:
                return m.ClipPart(checks.count(ticket), size, suffix, part, checks.text(why), later)
        case [_Type.PING, backlog, dropped, 0 | 1 | 2 | 3 as saving, bool(down), list(gaps)]:
            counts = checks.count(backlog), checks.count(dropped)
            return m.Ping(*counts, m.Saving(saving), down, tuple(map(unpack_gap, gaps)))
    raise ProtocolError("a message of unknown type or layout")


def decode_server_message(data: bytes) -> m.ServerMessage:
    match checks.unpack(data, _MAX_SERVER_LISTS):
        case [_Type.ANSWERS, int(kind), list(items), bytes(answers), list(classes)]:
            return unpack_answers(kind, items, answers, classes)
        case [_Type.WELCOME, window, policy] if 1 <= checks.count(window) <= m.MAX_WINDOW:
            return m.Welcome(window, None if policy is None else _unpack_policy(policy))
        case [_Type.CHANGE, window, policy] if 1 <= checks.count(window) <= m.MAX_WINDOW:
            return m.Change(window, _unpack_policy(policy))
        case [_Type.FETCH, ticket, "look" | "exact" as what, bytes(stream), seq]:
            return m.Fetch(checks.count(ticket), what, stream, checks.count(seq))
        case [_Type.ASK_CLIP, ticket, int(since), int(until), bytes(stream), seq, offset, length]:
            if checks.count(length) <= m.CLIP_PART_BYTES:
                return m.AskClip(checks.count(ticket), since, until, stream, *map(checks.count, (seq, offset, length)))
        case [_Type.AGAIN]:
            return m.Again()
        case [_Type.PROBE]:
            return m.Probe()
        case [_Type.DRAIN]:
            return m.Drain()
        case [_Type.NOTICE, trouble, list(gaps)]:
            return m.Notice(checks.text(trouble), tuple(map(unpack_gap, gaps)))
        case [_Type.REFUSAL, reason, bool(lasting)]:
            return m.Refusal(checks.text(reason), lasting)
    raise ProtocolError("a message of unknown type or layout")


def version_advice(sensors: int, servers: int) -> str:
    older = "this sensor; its spool is kept, and will be sent then" if sensors < servers else "the server"
    return f"the sensor speaks protocol {sensors} and the server {servers}; upgrade edgepacb on {older}"


def _unpack_policy(packed: object) -> Policy:
    try:
        return Policy.unpack(packed)
    except InputError as error:
        raise ProtocolError(f"an unusable policy: {error}") from None


def _unpack_budget(packed: object) -> tuple[int, int] | None:
    match packed:
        case None:
            return None
        case [size, int(seconds)] if checks.count(seconds):
            return checks.count(size), seconds
    raise ProtocolError("a malformed budget")


def unpack_gap(packed: Any) -> m.FeedGap:
    match packed:
        case [int(start), int(end), reason, ticks, bytes(after)] if reason in get_args(m.Reason):
            if -m.MAX_TIME_MS <= start <= end <= m.MAX_TIME_MS and len(after) in (0, m.STREAM_ID_BYTES):
                return m.FeedGap(start, end, reason, min(checks.count(ticks), _MOST_TICKS), after)
    raise ProtocolError("a malformed gap")


def _pack_pieces(message: m.Pieces) -> list[Any]:
    """By column, so that a small piece costs three bytes beside its payload."""
    parts = message.refinements + [opening.part for opening in message.openings]
    times = [opening.captured_ms for opening in message.openings]
    names = [opening.name for opening in message.openings]
    sizes = [opening.size or (0, 0) for opening in message.openings]
    sides = [side for size in (sizes if len(set(sizes)) > 1 else sizes[:1]) for side in size]
    flags = bytes(_STILL * o.still | _NO_ORIGINAL * (not o.original) | _TICK * o.tick for o in message.openings)
    runs = ["".join(map(chr, opening.steps)) for opening in message.openings]  # UTF-8 gives most steps one byte
    details = [
        flags if any(flags) else None,
        sides if any(sides) else None,
        names if any(name is not None for name in names) else None,
        runs if any(runs) else None,
    ]
    while details and details[-1] is None:
        details.pop()
    return [
        *_pack_parts(parts),
        message.first_seq,
        [later - earlier for earlier, later in pairwise([0, *times])],
        *details,
    ]


def _pack_parts(parts: list[m.WirePiece]) -> list[Any]:
    return [
        [len(part.payload) for part in parts],
        struct.pack(f"<{len(parts)}H", *(_EXACT if part.exact else part.sigma_code for part in parts)),
        b"".join(part.payload for part in parts),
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


def _unpack_pieces(parts: list[m.WirePiece], first_seq: int, steps: list[Any], details: list[Any]) -> m.Pieces:
    refined = len(parts) - len(steps)
    if refined < 0 or len(details) > 4 or not all(type(step) is int for step in steps):
        raise ProtocolError("pieces whose times do not match them")
    times = list(accumulate(steps))
    if any(abs(time) > m.MAX_TIME_MS for time in times):
        raise ProtocolError("a time of capture out of range")
    flags, sides, names, runs = [*details, None, None, None, None][:4]
    flags, names = flags or bytes(len(steps)), names or [None] * len(steps)
    if not (isinstance(flags, bytes) and isinstance(names, list) and len(flags) == len(names) == len(steps)):
        raise ProtocolError("pieces whose flags or names do not match them")
    columns = zip(
        parts[refined:],
        times,
        names,
        _unpack_sizes(sides, len(steps)),
        flags,
        _unpack_runs(runs, len(steps)),
        strict=True,
    )
    openings = [
        m.Opening(part, at, None if name is None else checks.text(name), size, *_unpack_flags(bits), run)
        for part, at, name, size, bits, run in columns
    ]
    return m.Pieces(parts[:refined], first_seq, openings)


def _unpack_runs(texts: object, openings: int) -> list[tuple[int, ...]]:
    if texts is None:
        return [()] * openings
    if isinstance(texts, list) and len(texts) == openings:
        runs = [tuple(map(ord, checks.text(text))) for text in texts]
        if all(len(steps) < m.MAX_RUN and sum(steps) <= m.MAX_RUN_MS for steps in runs):
            return runs
    raise ProtocolError("runs that are too long, or do not match their pieces")


def _unpack_flags(bits: int) -> tuple[bool, bool, bool]:
    return bool(bits & _STILL), not bits & _NO_ORIGINAL, bool(bits & _TICK)


def _unpack_sizes(sides: object, openings: int) -> list[Size | None]:
    """From none, from one size for all the openings, or from one for each."""
    if sides is None:
        return [None] * openings
    if not isinstance(sides, list) or len(sides) not in (2, 2 * openings):
        raise ProtocolError("pieces whose sizes do not match them")
    if max(map(checks.count, sides), default=0) > MAX_SAMPLES:
        raise ProtocolError("a picture's side out of range")
    sizes: list[Size | None] = [size if all(size) else None for size in zip(sides[::2], sides[1::2], strict=True)]
    return sizes if len(sizes) == openings else sizes * openings
