"""The serving loop: listen, classify a batch, commit it, and only then answer."""

import logging
import time

from edgepacb.codecs.exact import max_payload
from edgepacb.errors import InputError, StorageError
from edgepacb.frames import FrameSpec
from edgepacb.protocol import messages as m
from edgepacb.system.systemd import Watchdog
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.replay import batch_size
from edgepacb_server.serving.guarantee.guarantee import Guarantee
from edgepacb_server.serving.mqtt.intake import Intake
from edgepacb_server.serving.reloading import Reloader
from edgepacb_server.serving.results.outputs import Outputs
from edgepacb_server.serving.sessions.batch import Batch
from edgepacb_server.serving.sessions.listener import Listener, Received
from edgepacb_server.serving.sessions.table import SessionTable

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20.0
_IDLE_WAIT = 0.1
_LISTEN_SECONDS = 0.05  # then the batch has its turn, however many messages wait
_BATCH_SECONDS = 0.2  # batches are sized to take about this long, so that pings are answered between them
_PERIODIC_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_PROBE_SECONDS = 10.0
_PROBE_SHARE = 0.1  # of the time, at most, for a slow model
_STALLED_SECONDS = 30.0
_MESSAGE_SLACK = m.BATCH_BYTES + (16 << 10)  # the pieces before the largest, their framing, and encryption


def max_message(spec: FrameSpec) -> int:
    return max(1 << 20, max_payload(spec) + _MESSAGE_SLACK)


class Server:
    """The loop that serves every sensor, on one thread."""

    def __init__(
        self,
        listener: Listener,
        outputs: Outputs,
        guarantee: Guarantee,
        reloader: Reloader | None,
        window: int | None,
        intake: Intake | None = None,
    ) -> None:
        self.listener, self.guarantee, self.intake = listener, guarantee, intake
        self.table = SessionTable(listener, lambda sensor: self.guarantee.terms_for(sensor), window)
        self._outputs, self._reloader = outputs, reloader
        self._batch: Batch | None = None  # kept until it is committed and answered
        self._batch_size = 4
        self._troubles: dict[str, str] = {}
        self._looped_at = self._periodic_at = time.monotonic()
        self._probe_at = self._looped_at + _PROBE_SECONDS
        self._retry_at = 0.0
        self._drain_until: float | None = None

    @property
    def trouble(self) -> str:
        """Why the server is not fit to serve, or empty. Any thread may ask."""
        if time.monotonic() - self._looped_at > _STALLED_SECONDS:
            return f"the server has been stuck for over {_STALLED_SECONDS:.0f} s, probably in the model"
        if self.table.draining:
            return "the server is shutting down"
        return self.table.trouble or (self.intake.link.trouble if self.intake else "")

    @property
    def packets_in_force(self) -> str:
        """Packets follow the operator's bundle, since no sensor can be told another, and no ledger covers them."""
        return self.guarantee.in_force(self.guarantee.base, None)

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
            served = self.guarantee.bundle
            self._listen()
            self._looped_at = now = time.monotonic()
            watchdog.feed()
            if now >= self._periodic_at + _PERIODIC_SECONDS:
                self._periodic_at = now
                self._run_periodic_tasks()
            if now >= self._retry_at:
                self._probe(now)
                if "model" not in self._troubles:
                    self._work()
                if self.intake and self.intake.busy and now >= self._retry_at:
                    self._work_on_packets(self.intake)
            if self.guarantee.bundle is not served:
                self.table.renew_all()

    def _drained(self) -> bool:
        if self._drain_until is None:
            return False
        if not self.table.draining:
            logger.info("finishing the open frames")
            self.table.drain()
            if self.intake:
                self.intake.link.draining = True
        unfinished = any(session.end.open_frames for session in self.table.sessions.values())
        return time.monotonic() > self._drain_until or not (unfinished or (self.intake and self.intake.busy))

    def _listen(self) -> None:
        began = time.monotonic()
        busy = (self._batch or self.table.busy or (self.intake and self.intake.busy)) and began >= self._retry_at
        doorbells = [self.intake.link.arrivals] if self.intake else []
        until = None
        for event in self.listener.receive(0.0 if busy else _IDLE_WAIT, *doorbells):
            self.table.handle(event)
            until = until or time.monotonic() + _LISTEN_SECONDS
            if time.monotonic() > until and isinstance(event, Received):  # a disconnection may have a message behind it
                break

    def _work(self) -> None:
        began, fresh = time.monotonic(), self._batch is None
        if self._batch is None and not self.table.busy:
            return
        batch = self._batch = self._batch or Batch(self.table.busy, self._batch_size, self.guarantee.auditor.is_audited)
        try:
            batch.classify()
            self.guarantee.observe(batch)
            in_force = self.guarantee.in_force(batch.bundle, batch.promise)
            self._outputs.take(batch, in_force)
        except ModelError as error:
            self._model_failed(batch, error)
            return
        except StorageError as error:
            self._set_trouble("storage", f"frames wait, since their results cannot be saved: {error}")
            return
        self._batch = None
        self._set_trouble("storage", None)
        self._answer(batch, certified=in_force != "none")
        if fresh:
            self._resize_batches(batch.size, time.monotonic() - began, batch.bundle)

    def _work_on_packets(self, intake: Intake) -> None:
        began, bundle = time.monotonic(), self.guarantee.base
        try:
            served = intake.work(bundle, self.packets_in_force, self._batch_size, self._outputs, self.table)
        except ModelError as error:
            self._set_trouble("model", f"frames wait, since the model fails: {error}")
        except StorageError as error:
            self._set_trouble("storage", f"frames wait, since their results cannot be saved: {error}")
        else:
            self._set_trouble("storage", None)
            self._resize_batches(served, time.monotonic() - began, bundle)

    def _resize_batches(self, size: int, seconds: float, bundle: Bundle) -> None:
        affordable = int(_BATCH_SECONDS * size / max(seconds, 1e-6))
        self._batch_size = max(1, min(max(affordable, self._batch_size // 2), batch_size(bundle.policy.spec)))

    def _answer(self, batch: Batch, certified: bool) -> None:
        for session, frames, audits in batch.work:
            if frames and not session.closed:
                self.table.send(session, session.answer(frames, certified))
            if audits and not session.closed:
                self.table.send(session, session.release(audits))
            if session.broken:  # the sensor sends its other open frames again, from a keyframe
                self.table.close(
                    session, m.Refusal("a video packet was damaged, so it needs a keyframe", lasting=False)
                )
            if session.has_work and not session.closed:
                self.table.busy.setdefault(session.route, session)
            if batch.promise and session.terms != self.guarantee.terms_for(session.counters.sensor):
                self.table.renew(session)

    def _model_failed(self, batch: Batch, error: ModelError) -> None:
        if batch.bundle.predictor is self.guarantee.bundle.predictor:
            self._set_trouble("model", f"frames wait, since the model fails: {error}")
            return
        self._batch = None
        for work in batch.work:  # their model has been replaced, so they can start again under the new one
            self.table.close(work.session, m.Refusal("its model was replaced", lasting=False))

    def _probe(self, now: float) -> None:
        """Also while idle, so that the health check fails when the model does, and a swapped model is noticed."""
        if "model" in self._troubles or now >= self._probe_at:
            try:
                self.guarantee.bundle.predictor.verify()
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

    def _run_periodic_tasks(self) -> None:
        self.table.close_expired()
        self._outputs.poll()
        self.guarantee.poll()
        try:
            if self._reloader and (bundle := self._reloader.poll()):
                self._replace(bundle)
        except Exception as error:  # no file, however bad, may stop a running server
            logger.error("the new bundle was not taken, and the old one stays: %s", printable(str(error)))

    def _replace(self, bundle: Bundle) -> None:
        if bundle.id == self.guarantee.base.id:
            logger.info("bundle %s is served already", bundle.id)
            return
        if max_message(bundle.policy.spec) > self.listener.max_message:
            raise InputError("its frames are larger than the socket was opened for; restart the server")
        if self.intake and bundle.policy.digest != self.guarantee.base.policy.digest:
            raise InputError(
                "it has another policy, under which every sensor's packets would be refused; serve it on another "
                "topic, or restart the server"
            )
        self.guarantee = self.guarantee.for_new_base(bundle)
        logger.info("now serving bundle %s", bundle.id)
        self.guarantee.log_warnings()
