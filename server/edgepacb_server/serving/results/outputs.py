"""Where labelled frames go: the results file, subscribers, and a folder of decoded frames."""

import json
import logging
import time

import zmq

from edgepacb.errors import StorageError
from edgepacb.net.endpoints import Endpoint
from edgepacb.result import as_json
from edgepacb.storage.archive import Archive
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.serving.results.recorder import Recorder
from edgepacb_server.serving.results.store import ResultRow
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.listener import Context, bound

logger = logging.getLogger(__name__)

_UNREAD_RESULTS = 10_000  # for each subscriber; a slower one misses results


class Publisher:
    """A PUB socket that sends each new row as JSON."""

    def __init__(self, context: Context, endpoint: Endpoint) -> None:
        self._socket = context.socket(zmq.PUB)
        options = {zmq.LINGER: 200, zmq.SNDHWM: _UNREAD_RESULTS, zmq.MAXMSGSIZE: 4096, zmq.IPV6: endpoint.ipv6}
        for option, value in options.items():
            self._socket.set(option, value)
        self.address = bound(self._socket, endpoint, "--publish")

    def publish(self, row: ResultRow) -> None:
        self._socket.send(json.dumps(as_json(row)).encode())

    def close(self) -> None:
        self._socket.close()


class Outputs:
    """The places that a labelled frame goes to. Only the results file can hold its answer back."""

    def __init__(self, results: Recorder | None, publisher: Publisher | None, archive: Archive | None) -> None:
        self._results, self._publisher, self._archive = results, publisher, archive
        self._warnings = ThrottledLog(logger)

    def poll(self) -> None:
        if self._results:
            self._results.poll()

    def take(self, batch: Batch, in_force: str) -> None:
        """Raises StorageError if the batch could not be committed. It may then be offered again."""
        if not (self._results or self._publisher or self._archive):
            return
        finals, now = list(batch.finals()), time.time()
        predictor = batch.bundle.predictor
        rows = [
            ResultRow(
                sensor=incoming.identity.sensor,
                stream=incoming.identity.stream.hex(),
                seq=incoming.identity.seq,
                sensor_name=session.counters.name,
                name=incoming.opening.name,
                captured_at=incoming.opening.captured_ms / 1000,
                arrived_at=now,
                code_length=incoming.frame.code_length,
                sigma2=incoming.frame.sigma2,
                rounds=incoming.frame.rounds,
                certificate=batch.bundle.id,
                certified=in_force != "none",
                guarantee=in_force,
                slack=batch.promise.slack if batch.promise else None,
                balance=session.balance,
                **predictor.served(verdict.answer, incoming.opening.size).named(predictor.classes),
            )
            for session, incoming, verdict in finals
        ]
        audits = batch.audits() + [incoming.audit for _, incoming, _ in finals if incoming.audit]
        new = self._results.record(batch.bundle, rows, audits) if self._results else [True] * len(rows)
        for (_, incoming, _), row, is_new in zip(finals, rows, new, strict=True):
            if is_new and self._archive:
                try:
                    self._archive.add(incoming.identity.stream, row.seq, incoming.frame.frame)
                except StorageError as error:
                    self._warnings.warn(f"a decoded frame was not kept: {error}")
            if is_new and self._publisher:
                self._publisher.publish(row)
