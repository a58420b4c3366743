"""Damaged copies of real messages."""

import msgpack
import numpy as np

from edgepacb import Encoder
from edgepacb.codecs.base import Piece
from edgepacb.packets.packet import HEADER_BYTES, packet_of
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.brokered import Frames, Record, encode_frames
from edgepacb.protocol.sensor import SensorEnd
from tests import toy
from tests.live import Peer, rows, serving
from tests.mosquitto import Program, chirpstack, things_stack

_ODD_VALUES = [None, True, -1, 0, 1, 2**63, 2**64 - 1, -(2**63), 0.5, float("nan"), "", "x" * 2000, b"", b"\xff" * 9]
_ODD_VALUES += [[], [[]] * 9, [None], [-1], [2**63] * 3, {}, {"a": 1}, msgpack.ExtType(1, b""), msgpack.Timestamp(1)]


def fuzz(url, count, seed):
    """Send `count` mutants, each in a fresh session. Gives how many got as far as an answer."""
    random, answered = np.random.default_rng(seed), 0
    with Peer(url) as peer:
        sensor = SensorEnd(m.Hello(bytes(8), "fuzz", b""))
        sensor.receive(peer.ask(sensor.hello))
        for seq, frame in enumerate(toy.frames(3, seed)):
            sensor.open(seq, frame, 0.0, "name")
        hello = wire.encode(sensor.hello._replace(policy_tag=m.policy_tag(sensor.policy)))
        exact = sensor.policy.codec.encoder(frame).advance(0).payload
        real = [wire.encode(sensor.outgoing())] * 3 + [hello, wire.encode(m.Adopted())]
        real += [wire.encode(m.Pieces([], 0, [m.Opening(m.WirePiece(exact, 0, True), 0, None)]))]
        for _ in range(count):
            for data in (hello, mutate(real[random.integers(len(real))], random)):
                peer.send(data)
            assert isinstance(peer.receive(), m.Welcome)
            answered += isinstance(peer.receive(), m.Answers)
            assert isinstance(peer.ask(b""), m.Refusal)
    return answered


def fuzz_through_broker(broker, bundle, policy, folder, count, seed):
    """Publish `count` mutants of each kind of message in turn. Gives how many were recorded, and refused for what."""
    random, encoder = np.random.default_rng(seed), Encoder(policy)
    packets = [encoder.encode(frame) for frame in toy.frames(8, seed)]

    def from_agent(packet, seq):
        records = [Record(bytes(8), seq, "name", 0.0, (80, 80), packet), Record(bytes(8), 0, None, 0.0, None, packet)]
        return encode_frames(Frames(seq, records, wants_receipts=True))

    def mutant(seq):
        packet = packets[random.integers(len(packets))]
        match seq % 4:
            case 0:
                return "site/frames/a", mutate(from_agent(packet, seq), random)
            case 1:  # with a true check, so that it reaches the decoder
                piece = Piece(damage(packet[HEADER_BYTES:], random), 1.0, exact=bool(random.integers(2)))
                return "site/frames/a", from_agent(packet_of(encoder.policy, piece), seq)
            case 2:
                return "site/a", damage(packet, random)
        uplink = chirpstack(packet, unique=str(seq)) if random.integers(2) else things_stack(packet, f_cnt=seq)
        return "site", damage(uplink.encode(), random)

    options = "--mqtt", broker.url, "--results", folder / "fuzz.db"
    with Program(broker, "site/results/last") as program, serving(bundle, *options) as live:
        for done, start in enumerate(range(0, count, 500), 1):  # fewer than the broker keeps for a client
            program.publish_all([*map(mutant, range(start, min(start + 500, count))), ("site/last", packets[0])])
            program.results(done)
        status = live.status()
    return {
        "recorded": len(rows(folder / "fuzz.db", "SELECT seq FROM results WHERE sensor_name != 'last'")),
        "undecodable": sum(each["failed"] for each in status["sensors"]),
        **{reason: status["refusals"][reason] for reason in ("malformed", "other_policy")},
    }


def mutants(messages, count, seed):
    random = np.random.default_rng(seed)
    for _ in range(count):
        yield mutate(messages[random.integers(len(messages))], random)


def mutate(message, random):
    """For a message in msgpack."""
    if random.integers(6):
        return damage(message, random)
    return msgpack.packb(_with_odd_value(msgpack.unpackb(message), random))


def damage(message, random):
    data, at = bytearray(message), random.integers(len(message) or 1)
    match random.integers(5) if message else 1:
        case 0:
            return bytes(data[:at])
        case 1:
            data[at:at] = random.bytes(random.integers(1, 9))
        case 2:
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
