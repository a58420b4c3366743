"""The layout of an Opus payload: a frame's packets, without the bytes that the decoder can rebuild."""

from collections.abc import Sequence

from edgepacb.errors import DecodeError

_USUAL_TOC = 0x18  # a packet's first byte (RFC 6716, 3.1) for 60 ms of narrowband mono speech
_NEW_TOC = 255
_LONG = 240  # lengths from here up take two bytes


def pack(shift: int, packets: Sequence[bytes], most: int) -> bytes:
    """`most` is the number of packets in a frame that sounds to its end. The last of those needs no length."""
    payload, toc = bytearray(shift.to_bytes(signed=True)), _USUAL_TOC
    for number, packet in enumerate(packets[:most], 1):
        body = packet[1:]
        if packet[0] != toc or (number == most and body[:1] in (b"", bytes([_NEW_TOC]))):
            toc = packet[0]
            payload += bytes([_NEW_TOC, toc])
        if number < most:
            payload += bytes([len(body)]) if len(body) < _LONG else (len(body) - _LONG + (_LONG << 8)).to_bytes(2)
        payload += body
    return bytes(payload)


def unpack(payload: bytes, most: int) -> tuple[int, list[bytes]]:
    """The shift and the packets in an untrusted payload."""
    packets: list[bytes] = []
    toc, at = _USUAL_TOC, 1
    try:
        while at < len(payload):
            if payload[at] == _NEW_TOC:
                toc, at = payload[at + 1], at + 2
            if len(packets) + 1 == most:
                length = len(payload) - at
            elif payload[at] < _LONG:
                length, at = payload[at], at + 1
            else:
                length, at = (payload[at] - _LONG << 8) + payload[at + 1] + _LONG, at + 2
            packets.append(bytes([toc]) + payload[at : at + length])
            at += length
    except IndexError:
        at = -1
    if at != len(payload) or not packets:
        raise DecodeError("the opus payload is cut short or damaged")
    return int.from_bytes(payload[:1], signed=True), packets
