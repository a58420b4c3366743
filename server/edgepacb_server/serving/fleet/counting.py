"""LoRaWAN's frame counters, whose jumps are the uplinks that were lost."""

import zlib
from dataclasses import dataclass, field

import msgpack

from edgepacb.protocol.messages import FeedGap
from edgepacb_server.serving.feeds import MAX_FEEDS, Feed
from edgepacb_server.serving.mqtt.uplinks import Uplink
from edgepacb_server.serving.results.outputs import Outputs
from edgepacb_server.serving.state import State

_RECENT = 32  # uplinks of each node that are known again


@dataclass
class _Node:
    """A node's latest uplink, and the checksums of a few before it."""

    session: str
    counter: int
    at: float
    recent: list[int] = field(default_factory=list)


class FrameCounters:
    """Each node's counter, from its first uplink on our port. Other ports' uplinks count too, since they share it."""

    def __init__(self, state: State, outputs: Outputs) -> None:
        self._database, self._outputs = state.database, outputs
        with self._database.transaction() as sql:
            saved = sql.execute("SELECT device, latest FROM nodes ORDER BY rowid").fetchall()
        self._nodes = {device: _Node(*msgpack.unpackb(latest)) for device, latest in saved}  # the longest silent first
        self._unsaved: set[str] = set()
        self._gaps: list[tuple[Feed, FeedGap]] = []

    def see(self, uplink: Uplink, feed: Feed, *, ours: bool) -> None:
        """A counter that goes back, with a later time, has started again: what was lost around that is not known."""
        device, at, checksum = uplink.device, uplink.received_at, zlib.crc32(uplink.stream, uplink.counter & 0xFFFFFFFF)
        node = self._nodes.get(device) or (_Node(uplink.session, uplink.counter, at) if ours else None)
        if node is None or checksum in node.recent:
            return
        following = uplink.session == node.session and uplink.counter >= node.counter
        if not following and at <= node.at:
            return
        if following and uplink.counter > node.counter + 1:
            self._gaps.append((feed, FeedGap(round(node.at * 1000), round(max(at, node.at) * 1000), "uplinks lost")))
        self._nodes.pop(device, None)
        self._nodes[device] = _Node(uplink.session, uplink.counter, at, [*node.recent[1 - _RECENT :], checksum])
        self._unsaved.add(device)
        if len(self._nodes) > MAX_FEEDS:
            self._unsaved.add(silent := next(iter(self._nodes)))
            del self._nodes[silent]

    def save(self) -> None:
        """The gaps go first, since one that is found again is the same row. Raises StorageError."""
        while self._gaps:
            feed, gap = self._gaps[-1]
            self._outputs.note_gaps(feed, [gap])
            self._gaps.pop()
        if self._unsaved:
            with self._database.transaction() as sql:
                for device in self._unsaved:
                    sql.execute("DELETE FROM nodes WHERE device = ?", (device,))
                    if node := self._nodes.get(device):
                        latest = msgpack.packb([node.session, node.counter, node.at, node.recent])
                        sql.execute("INSERT INTO nodes VALUES (?, ?)", (device, latest))
            self._unsaved.clear()
