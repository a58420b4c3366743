"""Where labelled frames go: the results file, subscribers, and a folder of decoded frames."""

import logging
import time
from collections.abc import Sequence
from itertools import compress

from edgepacb.errors import StorageError
from edgepacb.frames import Frame
from edgepacb.protocol.answers import Answer
from edgepacb.storage.archive import Archive
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import OpenFrame
from edgepacb_server.serving.results.publishers import Publisher
from edgepacb_server.serving.results.recorder import Recorder
from edgepacb_server.serving.results.store import ResultRow
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.session import Identity, PendingAudit

logger = logging.getLogger(__name__)


def answered_row(
    bundle: Bundle,
    in_force: str,
    identity: Identity,
    sensor_name: str,
    name: str | None,
    captured_at: float,
    frame: OpenFrame,
    answer: Answer,
) -> ResultRow:
    return ResultRow(
        sensor=identity.sensor,
        stream=identity.stream.hex(),
        seq=identity.seq,
        sensor_name=sensor_name,
        name=name,
        captured_at=captured_at,
        arrived_at=time.time(),
        code_length=frame.code_length,
        sigma2=frame.sigma2,
        rounds=frame.rounds,
        certificate=bundle.id,
        certified=in_force != "none",
        guarantee=in_force,
        **answer.named(bundle.predictor.classes),
    )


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
        finals, rows = list(batch.finals()), []
        for session, incoming, verdict in finals:
            _, captured_ms, name, size = incoming.opening
            names, answer = (session.counters.name, name), batch.bundle.predictor.served(verdict.answer, size)
            row = answered_row(
                batch.bundle, in_force, incoming.identity, *names, captured_ms / 1000, incoming.frame, answer
            )
            rows.append(row._replace(slack=batch.promise.slack, balance=session.balance) if batch.promise else row)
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
