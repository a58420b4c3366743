"""The MQTT transport: a broker's packets go to the pipeline, and are acknowledged only once they are recorded."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator

from edgepacb.errors import ProtocolError, RejectedError, StorageError
from edgepacb.net.billing import estimate
from edgepacb.net.mqtt import Delivery
from edgepacb.net.topics import Topics
from edgepacb.packets.packet import OtherPolicyError
from edgepacb.protocol import brokered, wire
from edgepacb.protocol import messages as m
from edgepacb.protocol.server import classes_in
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.fleet.fleet import Fleet
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.mqtt.arrivals import Arrival, ArrivalReader
from edgepacb_server.serving.mqtt.link import BrokerLink
from edgepacb_server.serving.packets import frame_of_packet
from edgepacb_server.serving.pipeline import Pipeline

logger = logging.getLogger(__name__)

_HELD_MESSAGES = 256  # in the pipeline at once; the others wait in the link
_NOTHING = Arrival("", "", [])


class _Message:
    """A delivery, from its reading until it is acknowledged; or with none, a kept packet that is tried again."""

    way_back = closed = False

    def __init__(self, arrival: Arrival, delivery: Delivery | None, on_reply: Callable[["_Message"], None]) -> None:
        self.arrival, self.delivery, self._on_reply = arrival, delivery, on_reply
        self.frames: list[IncomingFrame] = []
        self.unanswered = 0

    def reply(self, frames: list[IncomingFrame]) -> None:
        self.unanswered -= len(frames)
        if not self.unanswered:
            self._on_reply(self)


class Intake:
    """The packets of one subscription. They have one round and no way back, so no ledger hears of them."""

    def __init__(
        self, link: BrokerLink, pipeline: Pipeline, fleet: Fleet, max_message: int, ports: Collection[int]
    ) -> None:
        self.link, self.fleet, self._pipeline, self._max_message = link, fleet, pipeline, max_message
        self.refusals = Counter[str]()
        self._reader = ArrivalReader(Topics(link.broker.topic), ports)
        self._held: deque[_Message] = deque()  # MQTT wants them acknowledged in this order
        self._to_retry: Iterator[Arrival] | None = fleet.kept.each()
        self._unsaved = ""
        self._warnings = ThrottledLog(logger)

    @property
    def busy(self) -> bool:
        return bool(self._held or self.link.waiting)

    @property
    def due(self) -> bool:
        """Whether `take` has something to do."""
        return bool(self.link.waiting or self._to_retry) and len(self._held) < _HELD_MESSAGES

    @property
    def trouble(self) -> str:
        return self.link.trouble or self._unsaved

    def take(self) -> None:
        while len(self._held) < _HELD_MESSAGES and (delivery := self.link.take()):
            self._read(delivery)
        while self._to_retry and len(self._held) < _HELD_MESSAGES:
            try:
                arrival = None if self.link.draining else next(self._to_retry, None)
            except StorageError as error:
                logger.error("the kept packets wait for the next start: %s", error)
                arrival = None
            if arrival:
                self._begin(self._hold(arrival, None))
            else:
                self._to_retry = None

    def welcome(self, model: str, bundle: Bundle) -> None:
        """Call it just before a new bundle is served. It raises if that must not be."""
        self.fleet.policies.remember(model, bundle)
        self._to_retry = self.fleet.kept.each()

    def _hold(self, arrival: Arrival, delivery: Delivery | None) -> _Message:
        self._held.append(_Message(arrival, delivery, self._finish))
        return self._held[-1]

    def _read(self, delivery: Delivery) -> None:
        message = self._hold(_NOTHING, delivery)
        if len(delivery.payload) > self._max_message:
            self._refuse(message, "oversized", f"a message over the limit of {self._max_message:,} bytes")
            return
        try:
            message.arrival = arrival = self._reader.read(delivery) or _NOTHING
        except ProtocolError as error:
            self._refuse(message, "malformed", str(error))
            return
        if uplink := arrival.uplink:
            feed = next(self._pipeline.feeds.candidates(arrival.claim))
            self.fleet.counters.see(uplink, feed, ours=bool(arrival.records))
            if not arrival.records and self.fleet.policies.knows(uplink.packet):
                mend = f"if it sends frames there, add --fport {uplink.port}"
                self._warnings.warn(f"an uplink of {feed.name} looks like a packet, but is on another port; {mend}")
        if arrival.records:
            self._begin(message)

    def _begin(self, message: _Message) -> None:
        """Another policy refuses the whole message. An agent that waits for receipts keeps its frames itself."""
        arrival = message.arrival
        try:
            self._submit(message, arrival)
        except (OtherPolicyError, RejectedError) as error:
            words = str(error)
            if arrival.number is None and message.delivery:
                self.fleet.kept.keep(arrival, arrival.records)
                words += f". Such packets are kept. {self.fleet.mend}"
            if arrival.uplink and not self._reader.ports:
                words += f". If uplinks on port {arrival.uplink.port} are no frames, name those that are with --fport"
            self._refuse(message, "other_policy" if isinstance(error, OtherPolicyError) else "unknown_model", words)
        except ProtocolError as error:
            self._refuse(message, "malformed", str(error))

    def _submit(self, message: _Message, arrival: Arrival) -> None:
        if arrival.number is not None and arrival.version != brokered.VERSION:  # it could not read its receipts
            raise ProtocolError(wire.version_advice(arrival.version, brokered.VERSION))
        route = self.fleet.policies.route(arrival.model, arrival.records[0].packet)
        if len(arrival.records) > brokered.frames_in_a_message(route.bundle.policy.spec):
            raise ProtocolError("more frames than a message of this policy may hold")
        feed = self._pipeline.feeds.open(arrival.claim, route.model)
        if message.delivery:
            size, now = len(message.delivery.payload), time.time()
            feed.counters.last_heard = now
            feed.counters.message_bytes += size
            if arrival.receipts:  # an agent's link to the broker cannot be seen from here
                feed.charge(estimate(size) + estimate(0) * (arrival.number is not None), now)
        try:
            if arrival.gaps:
                self._pipeline.outputs.note_gaps(feed, arrival.gaps)
        except StorageError as error:
            self._warnings.warn(f"a gap of {feed.name} was not recorded: {error}")
        message.frames = [
            frame_of_packet(
                Identity(arrival.sensor, stream, seq), feed, route, message, packet, round(at * 1000), name, size
            )
            for stream, seq, name, at, size, packet in arrival.records
        ]
        feed.packets_under, message.unanswered = route.bundle, len(message.frames)
        for incoming in message.frames:
            route.worker.add(incoming)

    def _finish(self, message: _Message) -> None:
        arrival, frames, message.frames = message.arrival, message.frames, []
        if any(incoming.outcome is None for incoming in frames):
            self.fleet.policies.give_up(frames[0].bundle)
            self._begin(message)
            return
        for record, incoming in zip(arrival.records, frames, strict=True):
            if isinstance(incoming.outcome, str):
                self._warnings.warn(f"a packet of {incoming.feed.name} has no answer: {incoming.outcome}")
                if arrival.number is None:
                    self.fleet.kept.keep(arrival, [record])
            elif message.delivery:
                self.fleet.signs.see(incoming)
            else:
                self.fleet.kept.forget(arrival)
        replies = [arrival.wants.of(incoming.reply) for incoming in frames]
        self._send_receipts(arrival, m.Answers(replies, classes_in(replies, frames[0].bundle.predictor.classes)))

    def _refuse(self, message: _Message, reason: str, words: str) -> None:
        """A kept packet was counted when it came."""
        if message.delivery:
            self.refusals[reason] += 1
            self._warnings.warn(f"refused on {message.delivery.topic[: m.MAX_TEXT]}: {words}")
            self._send_receipts(message.arrival, m.Refusal(words, lasting=True))

    def _send_receipts(self, arrival: Arrival, outcome: m.Answers | m.Refusal) -> None:
        if arrival.number is not None:
            seqs = [record.seq for record in arrival.records]
            receipts = brokered.Receipts(arrival.number, arrival.records[0].stream, seqs, outcome)
            self.link.publish(arrival.receipts, brokered.encode_receipts(receipts, arrival.version))

    def acknowledge(self) -> None:
        """Tell the broker of the messages that are recorded or kept, after each turn of the pipeline."""
        if not self._held or self._held[0].unanswered:
            return
        try:
            self.fleet.save()
        except StorageError as error:
            self._unsaved = f"packets wait, since the state cannot be saved: {error}"
            self._warnings.warn(self._unsaved)
            return
        self._unsaved = ""
        while self._held and not self._held[0].unanswered:
            if delivery := self._held.popleft().delivery:
                self.link.acknowledge([delivery])
