"""Damaged copies of real messages."""

import msgpack
import numpy as np

from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.sensor import SensorEnd
from tests import toy
from tests.live import Peer

_ODD_VALUES = [None, True, -1, 0, 1, 2**63, 2**64 - 1, -(2**63), 0.5, float("nan"), "", "x" * 2000, b"", b"\xff" * 9]
_ODD_VALUES += [[], [[]] * 9, [None], [-1], [2**63] * 3, {}, {"a": 1}, msgpack.ExtType(1, b""), msgpack.Timestamp(1)]


def fuzz(url, count, seed):
    """Send `count` mutants, each in a fresh session. Gives how many got as far as an answer."""
    random, answered = np.random.default_rng(seed), 0
    with Peer(url) as peer:
        sensor = SensorEnd(bytes(8), "fuzz")
        sensor.receive(peer.ask(sensor.hello))
        for seq, frame in enumerate(toy.frames(3, seed)):
            sensor.open(seq, frame, 0.0, "name")
        hello = wire.encode(sensor.hello._replace(policy_tag=m.policy_tag(sensor.policy)))
        exact = sensor.policy.codec.encoder(frame).advance(0).payload
        real = [wire.encode(sensor.outgoing())] * 3 + [hello, wire.encode(m.Audit(0, exact))]
        real += [wire.encode(m.Pieces([], 0, [m.Opening(m.WirePiece(exact, 0, True), 0, None)]))]
        for _ in range(count):
            for data in (hello, mutate(real[random.integers(len(real))], random)):
                peer.send(data)
            assert isinstance(peer.receive(), m.Welcome)
            answered += isinstance(peer.receive(), m.Answers)
            assert isinstance(peer.ask(b""), m.Refusal)
    return answered


def mutants(messages, count, seed):
    random = np.random.default_rng(seed)
    for _ in range(count):
        yield mutate(messages[random.integers(len(messages))], random)


def mutate(message, random):
    data, at = bytearray(message), random.integers(len(message))
    match random.integers(6):
        case 0:
            return bytes(data[:at])
        case 1:
            data[at:at] = random.bytes(random.integers(1, 9))
        case 2:
            return msgpack.packb(_with_odd_value(msgpack.unpackb(message), random))
        case 3:
            data[at:] = random.bytes(len(data) - at)
        case _:
            for place in random.integers(len(data), size=random.integers(1, 4)):
                data[place] ^= 1 << int(random.integers(8))
    return bytes(data)


def _with_odd_value(fields, random):
    at = random.integers(len(fields))
    deeper = isinstance(fields[at], list) and fields[at] and random.random() < 0.7
    fields[at] = _with_odd_value(fields[at], random) if deeper else _ODD_VALUES[random.integers(len(_ODD_VALUES))]
    return fields
