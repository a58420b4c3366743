"""What a broker delivers, as packets with identities: an agent's frames, a LoRaWAN uplink, or a bare packet."""

import itertools
import re
import secrets
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from edgepacb.net.mqtt import Delivery
from edgepacb.net.topics import SENSOR_PREFIX, Topics
from edgepacb.protocol import brokered, checks
from edgepacb.protocol.brokered import Record
from edgepacb.protocol.messages import STREAM_ID_BYTES, FeedGap, Wants
from edgepacb_server.serving.feeds import Claim
from edgepacb_server.serving.mqtt.uplinks import Uplink, read_uplink

_FRAMES = re.compile(r"(.+)/frames/([^/]*)")
_OUR_OWN = re.compile(
    r".+/((results|receipts|events|present/[^/]*)/[^/]*|server/ready|edgepacb_[0-9a-f]{16}/config)"
)  # which a wildcard may bring back


class Arrival(NamedTuple):
    """The packets of one message."""

    sensor: str
    sensor_name: str
    records: list[Record]
    number: int | None = None  # for the receipts, if the sender wants them
    feed: str = ""
    model: str = ""
    version: int = brokered.VERSION
    receipts: str = ""  # the topic for those
    wants: Wants = Wants.BRIEF
    uplink: Uplink | None = None  # which has no records if it is not for us
    gaps: Sequence[FeedGap] = ()

    @property
    def claim(self) -> Claim:
        return Claim(self.sensor, self.sensor_name, self.feed or self.sensor_name)


class ArrivalReader:
    """Tells the kinds of message apart. A sensor is named by the topic, which is what a broker's ACL can guard."""

    def __init__(self, topics: Topics, ports: Collection[int] = ()) -> None:
        """`ports` are those of our uplinks. With none, all are ours."""
        self.ports = ports
        self._wide = "+" in topics.base or "#" in topics.base
        self._base = f"{topics.base}/"
        self._stream, self._seqs = secrets.token_bytes(STREAM_ID_BYTES), itertools.count()  # for bare packets
        self._last: dict[int | None, tuple[int, int]] = {}  # by ticket: a hash of its last bare packet, and the seq

    def read(self, delivery: Delivery) -> Arrival | None:
        """None if it holds no new frame. Raises ProtocolError if it is malformed."""
        topic, payload = delivery.topic, delivery.payload
        if delivery.retained or not payload:  # a retained message would come again at each subscription
            return None
        if self._wide and _OUR_OWN.fullmatch(topic):
            return None
        if (agents := _FRAMES.fullmatch(topic)) and (self._wide or f"{agents[1]}/" == self._base):
            name = checks.text(unquote(agents[2]))
            number, records, wants_receipts, feed, model, version, wants, gaps = brokered.decode_frames(payload)
            wanted, receipts = number if wants_receipts else None, Topics(agents[1]).receipts(name)
            return Arrival(
                SENSOR_PREFIX + name, name, records, wanted, feed, model, version, receipts, wants, gaps=gaps
            )
        # An uplink names its own device, so it is not taken on a topic that an ACL may have given to one sensor.
        if not topic.startswith(self._base) and (uplink := read_uplink(payload)):
            record = Record(uplink.stream, uplink.counter, None, uplink.received_at, None, uplink.packet)
            ours = uplink.packet and (uplink.port in self.ports or not self.ports)
            return Arrival(SENSOR_PREFIX + uplink.device, uplink.name, [record] if ours else [], uplink=uplink)
        name = checks.text(unquote(topic.removeprefix(self._base)))
        record = Record(self._stream, self._seq_of(delivery), None, time.time(), None, payload)
        return Arrival(SENSOR_PREFIX + name, name, [record])

    def _seq_of(self, bare: Delivery) -> int:
        """A packet whose acknowledgement was lost comes again under the same ticket, and is the same frame."""
        content, last = hash((bare.topic, bare.payload)), self._last.get(bare.ticket)
        if not (bare.again and last and last[0] == content):
            last = self._last[bare.ticket] = content, next(self._seqs)
        return last[1]
