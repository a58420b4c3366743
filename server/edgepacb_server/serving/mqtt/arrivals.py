"""What a broker delivers, as packets with identities: an agent's frames, a LoRaWAN uplink, or a bare packet."""

import itertools
import secrets
import time
from typing import NamedTuple
from urllib.parse import unquote

from edgepacb.net.mqtt import Delivery
from edgepacb.net.topics import SENSOR_PREFIX, Topics
from edgepacb.protocol import brokered, checks
from edgepacb.protocol.brokered import Record
from edgepacb.protocol.messages import STREAM_ID_BYTES
from edgepacb_server.serving.mqtt.uplinks import read_uplink


class Arrival(NamedTuple):
    """The packets of one message."""

    sensor: str
    sensor_name: str
    records: list[Record]
    number: int | None = None  # for the receipts, if the sender wants them
    feed: str = ""
    model: str = ""
    version: int = brokered.VERSION


class ArrivalReader:
    """Tells the kinds of message apart. A sensor is named by the topic, which is what a broker's ACL can guard."""

    def __init__(self, topics: Topics) -> None:
        self._base = f"{topics.base}/"
        self._frames = topics.frames("")
        self._stream, self._seqs = secrets.token_bytes(STREAM_ID_BYTES), itertools.count()  # for bare packets

    def read(self, delivery: Delivery) -> Arrival | None:
        """None if it holds no new frame. Raises ProtocolError if it is malformed."""
        topic, payload = delivery.topic, delivery.payload
        if delivery.retained or not payload:  # a retained message would come again at each subscription
            return None
        if topic.startswith(self._frames):
            name = checks.text(unquote(topic.removeprefix(self._frames)))
            number, records, wants_receipts, feed, model, version = brokered.decode_frames(payload)
            return Arrival(
                SENSOR_PREFIX + name, name, records, number if wants_receipts else None, feed, model, version
            )
        # An uplink names its own device, so it is not taken on a topic that an ACL may have given to one sensor.
        if not topic.startswith(self._base) and (uplink := read_uplink(payload)):
            record = Record(uplink.stream, uplink.counter, None, uplink.received_at or time.time(), None, uplink.packet)
            return Arrival(SENSOR_PREFIX + uplink.device, uplink.name, [record]) if uplink.packet else None
        name = checks.text(unquote(topic.removeprefix(self._base)))
        return Arrival(
            SENSOR_PREFIX + name, name, [Record(self._stream, next(self._seqs), None, time.time(), None, payload)]
        )
