"""Where labelled frames go: the results file, subscribers, and a folder of decoded frames."""

import logging
import time
from collections.abc import Sequence
from itertools import compress

from edgepacb.errors import StorageError
from edgepacb.frames import Frame
from edgepacb.storage.archive import Archive
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.results.publishers import Publisher
from edgepacb_server.serving.results.recorder import Recorder
from edgepacb_server.serving.results.store import ResultRow
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.session import PendingAudit

logger = logging.getLogger(__name__)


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
        self.record(batch.bundle, rows, [incoming.frame.frame for _, incoming, _ in finals], audits)

    def record(
        self, bundle: Bundle, rows: Sequence[ResultRow], frames: Sequence[Frame], audits: Sequence[PendingAudit] = ()
    ) -> list[ResultRow]:
        """Commit the rows or raise StorageError, then pass on those that are new, and return them."""
        new = self._results.record(bundle, rows, audits) if self._results else [True] * len(rows)
        for row, frame in compress(zip(rows, frames, strict=True), new):
            if self._archive:
                try:
                    self._archive.add(bytes.fromhex(row.stream), row.seq, frame)
                except StorageError as error:
                    self._warnings.warn(f"a decoded frame was not kept: {error}")
            if self._publisher:
                self._publisher.publish(row)
        return list(compress(rows, new))
