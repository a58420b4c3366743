"""The file transport: the packets of a file from `edgepacb encode` go to the pipeline."""

import hashlib
import logging
import select
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgpack

from edgepacb.errors import EdgepacbError
from edgepacb.packets.packet import OtherPolicyError
from edgepacb.packets.packet_file import Damage, read_packets
from edgepacb.protocol.messages import STREAM_ID_BYTES
from edgepacb.text import printable
from edgepacb_server.inference.replay import batch_size
from edgepacb_server.serving.feeds import Claim
from edgepacb_server.serving.fleet.signs import DriftSigns
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.packets import Route, frame_of_packet
from edgepacb_server.serving.pipeline import Pipeline

logger = logging.getLogger(__name__)


class FileIntake:
    """One file's packets, for the pipeline's only model. What gets no answer is logged and counted."""

    way_back = closed = False

    def __init__(self, path: Path, claim: Claim, pipeline: Pipeline) -> None:
        self.strangers = 0  # packets of another policy
        self.lost = False
        name, guarantee, worker = pipeline.model_named("")
        self._path, self._pipeline, self._route = path, pipeline, Route(name, guarantee.base, worker)
        self._feed, self._signs = pipeline.feeds.open(claim, name), DriftSigns()
        self._replied: deque[IncomingFrame] = deque()

    def answers(self) -> Iterator[IncomingFrame]:
        """The answered frames, in order, each once it is recorded."""
        size = batch_size(self._route.bundle.policy.spec)
        for count, incoming in enumerate(self._frames(), 1):
            self._pipeline.add(incoming)
            if count % size == 0:
                yield from self._finish()
        yield from self._finish()

    def reply(self, frames: list[IncomingFrame]) -> None:
        for incoming in frames:
            if incoming.answered:
                self._signs.see(incoming)
                self._replied.append(incoming)
            else:
                name = incoming.opening.name or f"frame {incoming.identity.seq}"
                self._lose(f"{name} has no answer: {incoming.outcome}")

    def _frames(self) -> Iterator[IncomingFrame]:
        """A stream is a hash of its record, so a file that has grown, or was copied or joined, adds no row twice."""
        for record in read_packets(self._path):
            if isinstance(record, Damage):
                self._lose(f"bytes {record[0]} to {record[1]} of {self._path} are torn or damaged, and were skipped")
                continue
            stream = hashlib.sha256(msgpack.packb(record)).digest()[:STREAM_ID_BYTES]
            identity = Identity(self._feed.claim.sensor, stream, record.position)
            about = record.captured_ms, record.name, record.size
            try:
                yield frame_of_packet(identity, self._feed, self._route, self, record.packet, *about)
            except OtherPolicyError:
                self.strangers += 1

    def _finish(self) -> Iterator[IncomingFrame]:
        while True:
            self._pipeline.doorbell.clear()
            self._pipeline.turn(time.monotonic())
            while self._replied:
                yield self._replied.popleft()
            if trouble := self._pipeline.trouble():
                raise EdgepacbError(trouble.removeprefix("frames wait, since "))
            if not self._pipeline.busy:
                return
            select.select([self._pipeline.doorbell.socket], [], [], 1.0)

    def _lose(self, warning: str) -> None:
        self.lost = True
        logger.warning("%s", printable(warning))
