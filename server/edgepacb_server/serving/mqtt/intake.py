"""The MQTT transport: a broker's packets go to the pipeline, and are acknowledged only once they are recorded."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable

from edgepacb.errors import ProtocolError, RejectedError
from edgepacb.net.billing import estimate
from edgepacb.net.mqtt import Delivery
from edgepacb.net.topics import Topics
from edgepacb.packets.packet import OtherPolicyError
from edgepacb.protocol import brokered, wire
from edgepacb.protocol import messages as m
from edgepacb.protocol.server import classes_in
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.serving.feeds import Claim
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.mqtt.arrivals import Arrival, ArrivalReader
from edgepacb_server.serving.mqtt.link import BrokerLink
from edgepacb_server.serving.packets import frame_of_packet, model_of_packet
from edgepacb_server.serving.pipeline import Pipeline

logger = logging.getLogger(__name__)

_HELD_MESSAGES = 256  # in the pipeline at once; the others wait in the link


class _Message:
    """A delivery, from its reading until it is acknowledged."""

    way_back = closed = False

    def __init__(self, delivery: Delivery, on_reply: Callable[["_Message"], None]) -> None:
        self.delivery, self._on_reply = delivery, on_reply
        self.arrival: Arrival | None = None
        self.frames: list[IncomingFrame] = []
        self.unanswered = 0

    def reply(self, frames: list[IncomingFrame]) -> None:
        self.unanswered -= len(frames)
        if not self.unanswered:
            self._on_reply(self)


class Intake:
    """The packets of one subscription. They have one round and no way back, so no ledger hears of them."""

    def __init__(self, link: BrokerLink, pipeline: Pipeline, max_message: int) -> None:
        self.link, self._pipeline, self._max_message = link, pipeline, max_message
        self.refusals = Counter[str]()
        self._reader = ArrivalReader(Topics(link.broker.topic))
        self._held: deque[_Message] = deque()  # MQTT wants them acknowledged in this order
        self._warnings = ThrottledLog(logger)

    @property
    def busy(self) -> bool:
        return bool(self._held or self.link.waiting)

    @property
    def due(self) -> bool:
        """Whether `take` has something to do."""
        return bool(self.link.waiting) and len(self._held) < _HELD_MESSAGES

    def take(self) -> None:
        while self.due and (delivery := self.link.take()):
            self._held.append(message := _Message(delivery, self._finish))
            self._begin(message)
        self._acknowledge()

    def _begin(self, message: _Message) -> None:
        """Another policy refuses the whole message, so that an agent keeps its frames."""
        try:
            if len(message.delivery.payload) > self._max_message:
                self._refuse(message, "oversized", f"a message over the limit of {self._max_message:,} bytes")
            elif arrival := self._reader.read(message.delivery):
                message.arrival = arrival
                self._submit(message, arrival)
        except OtherPolicyError as error:
            self._refuse(message, "other_policy", str(error))
        except RejectedError as error:
            self._refuse(message, "unknown_model", str(error))
        except ProtocolError as error:
            self._refuse(message, "malformed", str(error))

    def _submit(self, message: _Message, arrival: Arrival) -> None:
        if arrival.number is not None and arrival.version != brokered.VERSION:  # it could not read its receipts
            raise ProtocolError(wire.version_advice(arrival.version, brokered.VERSION))
        model = model_of_packet(self._pipeline, arrival.model, arrival.records[0].packet)
        if len(arrival.records) > brokered.frames_in_a_message(model.guarantee.base.policy.spec):
            raise ProtocolError("more frames than a message of this policy may hold")
        claim = Claim(arrival.sensor, arrival.sensor_name, arrival.feed or arrival.sensor_name)
        feed = self._pipeline.feeds.open(claim, model.name)
        feed.counters.last_heard = time.time()
        feed.counters.message_bytes += len(message.delivery.payload)
        if arrival.receipts:  # an agent's link to the broker cannot be seen from here
            feed.charge(
                estimate(len(message.delivery.payload)) + estimate(0) * (arrival.number is not None), time.time()
            )
        message.frames = [
            frame_of_packet(
                Identity(arrival.sensor, stream, seq), feed, model, message, packet, round(at * 1000), name, size
            )
            for stream, seq, name, at, size, packet in arrival.records
        ]
        message.unanswered = len(message.frames)
        for incoming in message.frames:
            self._pipeline.add(incoming)

    def _finish(self, message: _Message) -> None:
        frames, message.frames = message.frames, []
        if any(incoming.outcome is None for incoming in frames):
            self._begin(message)
            return
        for incoming in frames:
            if isinstance(incoming.outcome, str):
                self._warnings.warn(f"a packet of {incoming.feed.name} has no answer: {incoming.outcome}")
        assert message.arrival is not None
        replies = [message.arrival.wants.of(incoming.reply) for incoming in frames]
        self._send_receipts(message, m.Answers(replies, classes_in(replies, frames[0].bundle.predictor.classes)))
        self._acknowledge()

    def _refuse(self, message: _Message, reason: str, words: str) -> None:
        self.refusals[reason] += 1
        self._warnings.warn(f"refused on {message.delivery.topic[: m.MAX_TEXT]}: {words}")
        self._send_receipts(message, m.Refusal(words, lasting=True))

    def _send_receipts(self, message: _Message, outcome: m.Answers | m.Refusal) -> None:
        if (arrival := message.arrival) and arrival.number is not None:
            seqs = [record.seq for record in arrival.records]
            receipts = brokered.Receipts(arrival.number, arrival.records[0].stream, seqs, outcome)
            self.link.publish(arrival.receipts, brokered.encode_receipts(receipts, arrival.version))

    def _acknowledge(self) -> None:
        while self._held and not self._held[0].unanswered:
            self.link.acknowledge([self._held.popleft().delivery])
