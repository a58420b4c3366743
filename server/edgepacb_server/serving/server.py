"""The serving loop: listen, classify a batch, commit it, and only then answer."""

import logging
import time
from collections.abc import Callable

from edgepacb.codecs.exact import max_payload
from edgepacb.errors import InputError, StorageError
from edgepacb.frames import FrameSpec
from edgepacb.protocol import messages as m
from edgepacb.system.systemd import Watchdog
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.replay import batch_size
from edgepacb_server.serving.guarantee.guarantee import Warden
from edgepacb_server.serving.reloading import Reloader
from edgepacb_server.serving.results.outputs import Outputs
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.listener import Arrival, Listener
from edgepacb_server.serving.sessions.table import SessionTable

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20.0
_IDLE_WAIT = 0.1
_LISTEN_SECONDS = 0.05  # then the batch has its turn, however many messages wait
_BATCH_SECONDS = 0.2  # batches are sized to take about this long, so that pings are answered between them
_HOUSEKEEPING_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_PROBE_SECONDS = 10.0
_PROBE_SHARE = 0.1  # of the time, at most, for a slow model
_STALLED_SECONDS = 30.0
_MESSAGE_SLACK = m.BATCH_BYTES + (16 << 10)  # the pieces before the largest, their framing, and encryption


def max_message(spec: FrameSpec) -> int:
    return max(1 << 20, max_payload(spec) + _MESSAGE_SLACK)


class Server:
    def __init__(
        self,
        listener: Listener,
        outputs: Outputs,
        bundle: Bundle,
        make_warden: Callable[[Bundle], Warden],
        reloader: Reloader | None,
        window: int | None,
    ) -> None:
        self.listener, self.warden = listener, make_warden(bundle)
        self.table = SessionTable(listener, self.warden.bundle, window)
        self._outputs, self._make_warden, self._reloader = outputs, make_warden, reloader
        self._former: Warden | None = None  # for frames that were in flight when the bundle was replaced
        self._batch: Batch | None = None  # kept until it is committed and answered
        self._batch_size = 4
        self._troubles: dict[str, str] = {}
        self._turned_at = self._kept_house_at = time.monotonic()
        self._probe_at = self._turned_at + _PROBE_SECONDS
        self._retry_at = 0.0
        self._drain_until: float | None = None

    @property
    def trouble(self) -> str:
        """Why the server is not fit to serve, or empty. Any thread may ask."""
        if time.monotonic() - self._turned_at > _STALLED_SECONDS:
            return f"the server has been stuck for over {_STALLED_SECONDS:.0f} s, probably in the model"
        return "the server is shutting down" if self.table.draining else self.table.trouble

    def drain(self) -> None:
        """Have `run` finish the open frames and return. A signal handler may call this."""
        self._drain_until = self._drain_until or time.monotonic() + DRAIN_SECONDS

    def reload(self) -> None:
        """Have `run` read the bundle file again. A signal handler may call this."""
        if self._reloader:
            self._reloader.requested = True

    def run(self) -> None:
        watchdog = Watchdog()
        while not self._drained():
            self._listen()
            self._turned_at = now = time.monotonic()
            watchdog.feed()
            if now >= self._kept_house_at + _HOUSEKEEPING_SECONDS:
                self._kept_house_at = now
                self._keep_house()
            if now >= self._retry_at:
                self._probe(now)
                if "model" not in self._troubles:
                    self._work()
            if self.warden.bundle is not self.table.bundle:
                self.table.serve(self.warden.bundle)

    def _drained(self) -> bool:
        if self._drain_until is None:
            return False
        if not self.table.draining:
            logger.info("finishing the open frames")
            self.table.drain()
        sessions = self.table.sessions.values()
        return time.monotonic() > self._drain_until or not any(session.end.open_frames for session in sessions)

    def _listen(self) -> None:
        began = time.monotonic()
        busy = (self._batch or self.table.busy) and began >= self._retry_at
        until = None
        for event in self.listener.receive(0.0 if busy else _IDLE_WAIT):
            self.table.handle(event)
            until = until or time.monotonic() + _LISTEN_SECONDS
            if time.monotonic() > until and isinstance(event, Arrival):  # a departure may have an arrival behind it
                break

    def _work(self) -> None:
        began, fresh = time.monotonic(), self._batch is None
        if self._batch is None and not self.table.busy:
            return
        batch = self._batch = self._batch or Batch(self.table.busy, self._batch_size, self.warden.is_audited)
        try:
            batch.classify()
            self.warden.observe(batch)
            certified = any(warden.vouches_for(batch.bundle) for warden in (self.warden, self._former) if warden)
            self._outputs.take(batch, certified)
        except ModelError as error:
            self._model_failed(batch, error)
            return
        except StorageError as error:
            self._set_trouble("storage", f"frames wait, since their results cannot be saved: {error}")
            return
        self._batch = None
        self._set_trouble("storage", None)
        self._answer(batch, certified)
        if fresh:
            affordable = int(_BATCH_SECONDS * batch.size / max(time.monotonic() - began, 1e-6))
            self._batch_size = max(1, min(max(affordable, self._batch_size // 2), batch_size(batch.bundle.policy.spec)))

    def _answer(self, batch: Batch, certified: bool) -> None:
        for session, cases, audits in batch.shares:
            if cases and not session.closed:
                self.table.send(session, session.answer(cases, certified))
            if audits and not session.closed:
                self.table.send(session, session.release(audits))
            if session.has_work and not session.closed:
                self.table.busy.setdefault(session.route, session)

    def _model_failed(self, batch: Batch, error: ModelError) -> None:
        if batch.bundle.classifier is self.warden.bundle.classifier:
            self._set_trouble("model", f"frames wait, since the model fails: {error}")
            return
        self._batch = None
        for share in batch.shares:  # their model has been replaced, so they can start again under the new one
            self.table.close(share.session, m.Refusal("its model was replaced", lasting=False))

    def _probe(self, now: float) -> None:
        """Also while idle, so that the health check fails when the model does, and a swapped model is noticed."""
        if "model" in self._troubles or now >= self._probe_at:
            try:
                self.warden.bundle.classifier.verify()
                self._set_trouble("model", None)
            except ModelError as error:
                self._set_trouble("model", f"frames wait, since the model fails: {error}")
            self._probe_at = now + max(_PROBE_SECONDS, (time.monotonic() - now) / _PROBE_SHARE)

    def _set_trouble(self, kind: str, trouble: str | None) -> None:
        if trouble:
            if kind not in self._troubles:
                logger.error("%s", printable(trouble))
            self._troubles[kind] = trouble
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        elif self._troubles.pop(kind, None):
            logger.info("the %s works again", kind)
        self.table.trouble = "; ".join(self._troubles.values())

    def _keep_house(self) -> None:
        self.table.sweep()
        self._outputs.tend()
        self.warden.tend()
        try:
            if self._reloader and (bundle := self._reloader.poll()):
                self._replace(bundle)
        except Exception as error:  # no file, however bad, may stop a running server
            logger.error("the new bundle was not taken, and the old one stays: %s", printable(str(error)))

    def _replace(self, bundle: Bundle) -> None:
        if bundle.id == self.warden.base.id:
            logger.info("bundle %s is served already", bundle.id)
            return
        if max_message(bundle.policy.spec) > self.listener.max_message:
            raise InputError("its frames are larger than the socket was opened for; restart the server")
        self._former, self.warden = self.warden, self._make_warden(bundle)
        logger.info("now serving bundle %s", bundle.id)
