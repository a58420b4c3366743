"""Packets from a broker, served: judged, committed, and only then answered and acknowledged."""

import hashlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from edgepacb.errors import DecodeError, ProtocolError
from edgepacb.frames import Frame
from edgepacb.net.broker import Broker
from edgepacb.net.mqtt import Delivery
from edgepacb.net.topics import Topics
from edgepacb.packets.packet import OtherPolicyError
from edgepacb.policy import Policy
from edgepacb.protocol import brokered
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Answer
from edgepacb.protocol.server import sendable
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import OpenFrame
from edgepacb_server.serving.mqtt.arrivals import Arrival, ArrivalReader
from edgepacb_server.serving.mqtt.link import BrokerLink, Publication, Subscription
from edgepacb_server.serving.results.outputs import Outputs, answered_row
from edgepacb_server.serving.results.publishers import MqttPublisher
from edgepacb_server.serving.results.store import ResultRow
from edgepacb_server.serving.sessions.batch import each_alone
from edgepacb_server.serving.sessions.session import Identity
from edgepacb_server.serving.sessions.table import SessionTable

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Packet:
    """One frame of a message."""

    record: brokered.Record
    frame: OpenFrame | None  # if it could be decoded
    outcome: Answer | str = ""  # text says why it has no answer


@dataclass(slots=True)
class _Message:
    """A delivery, from its reading until it is acknowledged."""

    delivery: Delivery
    arrival: Arrival | None = None
    packets: list[_Packet] = field(default_factory=list)  # none if it is refused
    refusal: tuple[str, str] | None = None  # the reason as it is counted, and in words


def subscription(broker: Broker) -> Subscription:
    """The session's name is the same on any host, so a server that moves finds the messages that were kept for it."""
    session = broker.client_id or "edgepacb" + hashlib.sha256(broker.topic.encode()).hexdigest()[:14]
    if broker.has_wildcards:
        return Subscription({broker.topic: 1}, session, None)
    topics = Topics(broker.topic)
    return Subscription(dict.fromkeys(topics.inputs, 1), session, Publication(topics.ready, b"1"))


class Intake:
    """The packets of one subscription. They have one round and no audits, so no ledger or alarm hears of them."""

    def __init__(self, link: BrokerLink, max_message: int, *, publishes: bool) -> None:
        self.link, self._max_message = link, max_message
        self._topics = Topics(link.broker.topic)
        self._reader = ArrivalReader(self._topics)
        self._publisher = MqttPublisher(link) if publishes else None
        self._held: list[_Message] = []  # until they are committed
        self._warnings = ThrottledLog(logger)

    @property
    def busy(self) -> bool:
        return bool(self._held or self.link.waiting)

    def work(self, bundle: Bundle, in_force: str, size: int, outputs: Outputs, table: SessionTable) -> int:
        """Serve about `size` packets, and tell how many. After a ModelError or a StorageError they are tried again.

        Every bundle that it is given has the same policy.
        """
        self._held = messages = self._held or list(self._take(size, bundle.policy))
        packets = [packet for message in messages for packet in message.packets]
        _judge(packets, bundle)
        answered = [each for message in messages for each in _rows(message, bundle, in_force)]
        new = outputs.record(bundle, [row for row, _ in answered], [frame for _, frame in answered])
        self._held = []
        if self._publisher:
            for row in new:
                self._publisher.publish(row)
        for message in messages:
            self._count(message, table)
            self._reply(message, bundle, certified=in_force != "none")
        self.link.acknowledge(message.delivery for message in messages)
        return len(packets)

    def _take(self, size: int, policy: Policy) -> Iterator[_Message]:
        while size > 0 and (delivery := self.link.take()):
            message = self._read(delivery, policy)
            size -= len(message.packets) or 1
            yield message

    def _read(self, delivery: Delivery, policy: Policy) -> _Message:
        message = _Message(delivery)
        try:
            if len(delivery.payload) > self._max_message:
                message.refusal = "oversized", f"a message over the limit of {self._max_message:,} bytes"
            elif arrival := self._reader.read(delivery):
                message.arrival = arrival
                if len(arrival.records) > brokered.frames_in_a_message(policy.spec):
                    message.refusal = "oversized", "more frames than a message of this policy may hold"
                else:
                    message.packets = [_decoded(record, policy) for record in arrival.records]
        except OtherPolicyError as error:
            message.refusal = "other_policy", str(error)
        except ProtocolError as error:
            message.refusal = "malformed", str(error)
        return message

    def _count(self, message: _Message, table: SessionTable) -> None:
        if message.refusal:
            table.refusals[message.refusal[0]] += 1
            self._warnings.warn(f"refused on {message.delivery.topic[: m.MAX_TEXT]}: {message.refusal[1]}")
        if message.arrival is None:
            return
        counters = table.counters(message.arrival.sensor, message.arrival.sensor_name)
        counters.last_heard = time.time()
        counters.message_bytes += len(message.delivery.payload)
        counters.refused += bool(message.refusal)
        for packet in message.packets:
            if packet.frame and isinstance(packet.outcome, Answer):
                counters.frames += 1
                counters.payload_bytes += packet.frame.code_length
            else:
                counters.failed += 1
                counters.refused += packet.frame is None
                self._warnings.warn(f"a packet of {counters.name} has no answer: {packet.outcome}")

    def _reply(self, message: _Message, bundle: Bundle, *, certified: bool) -> None:
        if message.arrival is None or message.arrival.number is None:
            return
        name, records, number = message.arrival.sensor_name, message.arrival.records, message.arrival.number
        outcome = (
            m.Refusal(message.refusal[1], lasting=True)
            if message.refusal
            else _answers([packet.outcome for packet in message.packets], bundle, certified)
        )
        receipts = brokered.Receipts(number, records[0].stream, [record.seq for record in records], outcome)
        self.link.publish(self._topics.receipts(name), brokered.encode_receipts(receipts))


def _decoded(record: brokered.Record, policy: Policy) -> _Packet:
    """Another policy refuses the whole message, so that an agent keeps its frames. Any other fault is one frame's."""
    try:
        return _Packet(record, OpenFrame.of_packet(policy, record.packet))
    except OtherPolicyError:
        raise
    except DecodeError as error:
        return _Packet(record, None, f"the server cannot decode it: {error}")


def _judge(packets: list[_Packet], bundle: Bundle) -> None:
    decoded = [packet for packet in packets if packet.frame]
    verdicts = each_alone(bundle.predictor, bundle.judge, [packet.frame for packet in packets if packet.frame])
    for packet, each in zip(decoded, verdicts, strict=True):
        packet.outcome = each if isinstance(each, str) else bundle.predictor.served(each.answer, packet.record.size)


def _rows(message: _Message, bundle: Bundle, in_force: str) -> Iterator[tuple[ResultRow, Frame]]:
    for packet in message.packets:
        if message.arrival and packet.frame and isinstance(packet.outcome, Answer):
            record = packet.record
            identity = Identity(message.arrival.sensor, record.stream, record.seq)
            about = message.arrival.sensor_name, record.name, record.captured_at
            yield answered_row(bundle, in_force, identity, *about, packet.frame, packet.outcome), packet.frame.frame


def _answers(outcomes: list[Answer | str], bundle: Bundle, certified: bool) -> m.Answers:
    replies = [each[: m.MAX_TEXT] if isinstance(each, str) else m.Final(each, audit=False) for each in outcomes]
    columns = {column for each in outcomes if isinstance(each, Answer) for column in each.classes}
    return m.Answers([*replies], [sendable(bundle.predictor.classes(each)) for each in sorted(columns)], certified)
