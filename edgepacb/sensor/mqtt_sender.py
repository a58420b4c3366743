"""The sender that publishes one packet a frame to an MQTT broker."""

import itertools
import logging
import time
from contextlib import closing
from typing import NamedTuple

from edgepacb.errors import InputError, ProtocolError, RejectedError
from edgepacb.net import billing
from edgepacb.net.broker import Broker
from edgepacb.net.mqtt import BrokerConnection, ClashError, Confirmation, Delivery, with_another_id
from edgepacb.net.topics import Topics
from edgepacb.packets.encoder import PacketEncoder
from edgepacb.policy import Policy
from edgepacb.protocol import brokered
from edgepacb.protocol import messages as m
from edgepacb.protocol.brokered import Record
from edgepacb.protocol.sensor import EncodingError, Receipt
from edgepacb.sensor.entry import Entry
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.preparing import fitted
from edgepacb.sensor.sender import TICK, Sender
from edgepacb.sensor.unanswered import Unanswered
from edgepacb.system.logs import ThrottledLog

logger = logging.getLogger(__name__)

WINDOW = 512  # frames that may await their receipts
_UNCONFIRMED = 8  # messages that may await the broker's word; brokers allow 10 or 20


class _Open(NamedTuple):
    """A frame's record, and what its result will say of the cost."""

    record: Record
    code_length: int
    sigma2: float


class MqttSender(Sender):
    """A sender whose frames leave the queue on the server's receipt, whatever the broker said of them.

    One way, they leave once the broker has taken them for a subscriber, and their results hold no answer.
    """

    silence = "no server answers; check the topic of `edgepacb serve --mqtt`, and the broker's ACL"

    def __init__(self, lane: Lane, broker: Broker, encoder: PacketEncoder, name: str, *, one_way: bool) -> None:
        super().__init__(lane, broker.url)
        self._broker, self._encoder, self._one_way = broker, encoder, one_way
        self._as = broker  # with another client id, once its own has proved to be in use
        self._topics, self._sensor_name = Topics(broker.topic), name
        self._message_frames = brokered.frames_in_a_message(encoder.policy.spec)
        self._numbers = itertools.count()
        self._warnings = ThrottledLog(logger)
        self._open: dict[int, _Open] = {}  # by seq. This and the next two last for one connection
        self._unanswered = Unanswered()
        self._unconfirmed: dict[int, brokered.Frames] = {}  # by ticket
        self._gaps: tuple[int, tuple[m.FeedGap, ...]] = 0, ()  # the message that carries some, and those

    @property
    def policy(self) -> Policy:
        return self._encoder.policy

    def _connect(self) -> None:
        # Receipts need no QoS, since a frame that gets none is sent again.
        filters = {} if self._one_way else {self._topics.receipts(self._sensor_name): 0, self._topics.ready: 0}
        self.purse.spend(billing.ATTEMPT_BYTES)
        with closing(
            BrokerConnection(self._as, filters, version=5 if self._one_way else 4, bill=self.purse.spend)
        ) as link:
            self._lane.rewind()
            self._open, self._unanswered, self._unconfirmed = {}, Unanswered(), {}
            wait = TICK
            while not self._stopping.is_set():
                for event in link.poll(wait, self._doorbell.socket):
                    if isinstance(event, Confirmation):
                        self._confirm(event)
                    elif not event.retained:
                        self._receive(event)
                self._doorbell.clear()
                if link.ready:
                    self._note_state()
                    wait = 0.0 if self._publish(link) else TICK
                self._turn()

    def _report(self, error: Exception) -> None:
        self._as = with_another_id(self._broker) if isinstance(error, ClashError) else self._broker
        super()._report(error)

    def _note_state(self) -> None:
        if not self.connected:
            logger.info("connected to %s", self._url)
            self.connected, self.rejection, self.trouble = True, None, ""
        if self._unconfirmed:  # the link is still carrying them
            self._unanswered.excuse(time.monotonic())
        self._unanswered.probe_if_silent(time.monotonic())
        if self._unanswered.silent and not self.trouble:
            self._set_trouble(f"{self._url}: {self.silence}")

    def _publish(self, link: BrokerConnection) -> bool:
        """One message, if one is due. While another is on its way, only a full one is: it costs more than a digit."""
        due = len(self._unanswered.due) + self._lane.waiting
        if len(self._unconfirmed) >= (_UNCONFIRMED if due >= self._message_frames else 1):
            return False
        if not self.purse.in_credit():
            self._unanswered.excuse(time.monotonic())
            return False
        room = min(self._message_frames - len(self._unanswered.due), WINDOW - len(self._open))
        fresh = self._lane.take(room, self._lane.next_stream)
        for entry in fresh:
            self._code(entry)
        records: list[Record] = []
        size = 0
        for record in (self._open[seq].record for seq in sorted(self._unanswered.due)[: self._message_frames]):
            if records and (size >= m.BATCH_BYTES or record.stream != records[0].stream):
                break
            records.append(record)
            size += len(record.packet) + 4 * len(record.name or "")
        if records:
            gaps = () if self._gaps[1] else tuple(self._queue.gaps.unreported[: m.MAX_GAPS])
            message = brokered.Frames(
                next(self._numbers), records, not self._one_way, self.feed, self.model, wants=self.wants, gaps=gaps
            )
            self._afford(billing.estimate(len(data := brokered.encode_frames(message))))
            ticket = link.publish(self._topics.frames(self._sensor_name), data)
            self._unconfirmed[ticket] = message
            self._gaps = (message.number, gaps) if gaps else self._gaps
            self._unanswered.sent(message.number, [each.seq for each in records], time.monotonic())
        return bool(fresh or records)

    def _code(self, entry: Entry) -> None:
        try:
            frame, size, original = fitted(entry, self.policy.spec)
            if not original:  # a packet cannot say so, and would be certified
                raise InputError("the spool holds only a stand-in for it, which was kept for another policy")
            packet, code_length, sigma2 = self._encoder.code(frame)
            record = Record(entry.stream, entry.seq, entry.name, entry.captured_at, size, packet)
            self._open[entry.seq] = _Open(record, code_length, sigma2)
            self._unanswered.due.add(entry.seq)
        except InputError as error:
            self._settle({entry.seq: str(error)})
        except Exception as error:
            raise EncodingError(entry.seq, error) from error

    def _confirm(self, confirmation: Confirmation) -> None:
        message = self._unconfirmed.pop(confirmation.ticket)
        if confirmation.unheard:
            self._set_trouble(f"{self._url}: no one has subscribed to this topic; start `edgepacb serve --mqtt` once")
        elif self._one_way:
            seqs = [each.seq for each in message.records if each.seq in self._open]
            self._close(message.number, {seq: self._receipt(seq, {}, certified=False) for seq in seqs})

    def _receive(self, delivery: Delivery) -> None:
        if delivery.topic == self._topics.ready:
            self._unanswered.probe()
            return
        try:
            number, stream, seqs, outcome = brokered.decode_receipts(delivery.payload)
        except ProtocolError as error:
            self._warnings.warn(f"{self._url}: ignored {error}")
            return
        ours = {seq for seq in seqs if seq in self._open and self._open[seq].record.stream == stream}
        if ours and isinstance(outcome, m.Refusal):
            self._set_trouble(f"{self._url}: the server says: {outcome.reason}")
            self.rejection = RejectedError(self.trouble)
        elif ours and isinstance(outcome, m.Answers):
            class_of = {each.column: each for each in outcome.classes}.__getitem__
            answers: dict[int, Receipt | str] = {}
            for seq, reply in zip(seqs, outcome.replies, strict=True):
                if seq in ours and isinstance(reply, m.Final):
                    answers[seq] = self._receipt(seq, reply.answer.shown(class_of), certified=reply.certified)
                elif seq in ours:
                    answers[seq] = str(reply)
            self._close(number, answers)

    def _receipt(self, seq: int, answer: dict[str, object], *, certified: bool) -> Receipt:
        _, code_length, sigma2 = self._open[seq]
        return Receipt(answer, code_length, sigma2, 1, certified)

    def _close(self, number: int, answers: dict[int, Receipt | str]) -> None:
        self._unanswered.answered(number, answers, time.monotonic())
        if self._gaps[1] and number >= self._gaps[0]:  # a later message's receipts show that it was lost
            with self._queue.changed:
                self._queue.gaps.reported(self._gaps[1] if number == self._gaps[0] else ())
            self._gaps = 0, ()
        for seq in answers:
            del self._open[seq]
        self.trouble, self.rejection = "", None
        self._settle(answers)
