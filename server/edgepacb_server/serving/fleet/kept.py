"""The packets that got no answer, and that no sensor will send again. They wait in the state for another bundle."""

import logging
from collections.abc import Iterable, Iterator

import msgpack

from edgepacb.packets.packet import HEADER_BYTES
from edgepacb.protocol.brokered import Record
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.serving.incoming import Identity
from edgepacb_server.serving.mqtt.arrivals import Arrival
from edgepacb_server.serving.state import State

logger = logging.getLogger(__name__)

MAX_BYTES = 256 << 20  # beyond these, the oldest go
_PAGE = 64
_DELETE, _LENGTH = "DELETE FROM kept WHERE", "RETURNING length(arrival)"


class KeptPackets:
    """The state's table `kept`. Changes wait in memory until `save`."""

    def __init__(self, state: State) -> None:
        self._database = state.database
        self._changes: dict[bytes, bytes | None] = {}  # by identity; None forgets it
        self.growing = False  # some have come since the start
        self._warnings = ThrottledLog(logger)
        with self._database.transaction() as sql:
            self.count, self._bytes = sql.execute("SELECT count(*), total(length(arrival)) FROM kept").fetchone()

    def keep(self, arrival: Arrival, records: Iterable[Record]) -> None:
        for record in records:
            if len(record.packet) >= HEADER_BYTES:
                fields = [arrival.sensor, arrival.sensor_name, arrival.feed, arrival.model, *record]
                self._changes.setdefault(_identity(arrival, record), msgpack.packb(fields))

    def forget(self, arrival: Arrival) -> None:
        self._changes |= dict.fromkeys(_identity(arrival, record) for record in arrival.records)

    def save(self) -> None:
        """Raises StorageError, and may then be called again."""
        if not self._changes:
            return
        count, size, dropped = self.count, self._bytes, 0
        with self._database.transaction() as sql:
            for identity, packed in self._changes.items():
                if packed is None:
                    for [length] in sql.execute(f"{_DELETE} identity = ? {_LENGTH}", (identity,)).fetchall():
                        count, size = count - 1, size - length
                elif sql.execute("INSERT OR IGNORE INTO kept VALUES (?, ?)", (identity, packed)).rowcount:
                    count, size, self.growing = count + 1, size + len(packed), True
            while size > MAX_BYTES:
                [[length]] = sql.execute(f"{_DELETE} rowid = (SELECT min(rowid) FROM kept) {_LENGTH}").fetchall()
                count, size, dropped = count - 1, size - length, dropped + 1
        self.count, self._bytes, self._changes = count, size, {}
        if dropped:
            self._warnings.warn(f"the kept packets are over {MAX_BYTES >> 20} MiB, so the oldest are being dropped")

    def each(self) -> Iterator[Arrival]:
        """Those that are kept now, oldest first, read a page at a time."""
        self.save()
        with self._database.transaction() as sql:
            after, [last] = 0, sql.execute("SELECT max(rowid) FROM kept").fetchone()
        while True:
            with self._database.transaction() as sql:
                query = "SELECT rowid, arrival FROM kept WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT ?"
                page = sql.execute(query, (after, last, _PAGE)).fetchall()
            if not page:
                return
            after = page[-1][0]
            for _, packed in page:
                sensor, sensor_name, feed, model, *record = msgpack.unpackb(packed, use_list=False)
                yield Arrival(sensor, sensor_name, [Record(*record)], feed=feed, model=model)


def _identity(arrival: Arrival, record: Record) -> bytes:
    return bytes(Identity(arrival.sensor, record.stream, record.seq))
