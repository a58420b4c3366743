"""The serving loop, which alone waits on sockets and reads the clock."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from edgepacb.errors import InputError, StorageError
from edgepacb.system.logs import ThrottledLog
from edgepacb.system.systemd import Watchdog
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.events.keeper import EventKeeper
from edgepacb_server.serving.guarantee.accounts import Accounts
from edgepacb_server.serving.guarantee.guarantee import Guarantee
from edgepacb_server.serving.mqtt.intake import Intake
from edgepacb_server.serving.pipeline import Pipeline
from edgepacb_server.serving.reloading import Reloader
from edgepacb_server.serving.zeromq.listener import Received
from edgepacb_server.serving.zeromq.memory import max_message
from edgepacb_server.serving.zeromq.sessions import Sessions

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20.0
_IDLE_WAIT = 0.1
_LISTEN_SECONDS = 0.05  # then the pipeline has its turn, however many messages wait
_PERIODIC_SECONDS = 0.5
_BILL_SECONDS = 10.0  # between savings of the bills
_STALLED_SECONDS = 30.0


class Server:
    """The transports, the pipeline that they feed, and the upkeep of both."""

    def __init__(
        self,
        pipeline: Pipeline,
        accounts: Accounts,
        sessions: Sessions,
        intake: Intake | None,
        events: EventKeeper | None,
        reloaders: Mapping[str, Reloader],
    ) -> None:
        self.pipeline, self.accounts, self.sessions, self.intake = pipeline, accounts, sessions, intake
        self.events, self._reloaders = events, reloaders
        self._looped_at = self._periodic_at = self._billed_at = time.monotonic()
        self._drain_until: float | None = None
        self._errors = ThrottledLog(logger)

    @property
    def trouble(self) -> str:
        """Why the server is not fit to serve, or empty. Any thread may ask."""
        if self.sessions.draining:
            return "the server is shutting down"
        return self._stall() or self.pipeline.trouble() or (self.intake.trouble if self.intake else "")

    @property
    def refusals(self) -> Counter[str]:
        refusals = self.sessions.refusals.copy()
        refusals.update(self.intake.refusals.copy() if self.intake else {})
        return refusals

    def drain(self) -> None:
        """Have `run` finish the open frames and return. A signal handler may call this."""
        self._drain_until = self._drain_until or time.monotonic() + DRAIN_SECONDS
        self.pipeline.doorbell.ring()

    def reload(self) -> None:
        """Have `run` read the bundles' files again. A signal handler may call this."""
        for reloader in self._reloaders.values():
            reloader.requested = True

    def run(self) -> None:
        watchdog = Watchdog()
        while not self._drained():
            self._listen()
            self._looped_at = now = time.monotonic()
            if self.intake:
                self.intake.take()
            self.pipeline.turn(now)
            if self.intake:
                self.intake.acknowledge()
            if now >= self._periodic_at + _PERIODIC_SECONDS:
                self._periodic_at = now
                self._keep_up(now)
                if not self._stall():
                    watchdog.feed()
        with suppress(StorageError):
            self.pipeline.feeds.save_bills()

    def _stall(self) -> str:
        began = {"the server": self._looped_at}
        began |= {f"the model {name}": model.worker.began_at for name, model in self.pipeline.models.items()}
        stuck = [name for name, at in began.items() if time.monotonic() - at > _STALLED_SECONDS]
        return f"{stuck[0]} has been stuck for over {_STALLED_SECONDS:.0f} s" if stuck else ""

    def _drained(self) -> bool:
        if self._drain_until is None:
            return False
        if not self.sessions.draining:
            logger.info("finishing the open frames")
            self.sessions.drain()
            if self.intake:
                self.intake.link.draining = True
        busy = self.sessions.busy or self.pipeline.busy or (self.intake and self.intake.busy)
        return time.monotonic() > self._drain_until or not busy

    def _listen(self) -> None:
        doorbells = [self.pipeline.doorbell, *([self.intake.link.arrivals] if self.intake else [])]
        until = None
        for event in self.sessions.listener.receive(0.0 if self.intake and self.intake.due else _IDLE_WAIT, *doorbells):
            self.sessions.handle(event, now := time.monotonic())
            until = until or now + _LISTEN_SECONDS
            if now > until and isinstance(event, Received):  # a disconnection may have a message behind it
                break

    def _keep_up(self, now: float) -> None:
        try:
            self.pipeline.feeds.save()
            self.accounts.poll(now)
            if now > self._billed_at + _BILL_SECONDS:
                self._billed_at = now
                self.pipeline.feeds.save_bills()
        except StorageError as error:  # the stakes stay held, and frames wait if their decisions cannot be saved
            self._errors.warn(f"the ledger's upkeep waits: {error}")
        self.pipeline.outputs.poll(now)
        if self.events:
            self.events.poll(now)
        for name, guarantee, _ in self.pipeline.models.values():
            guarantee.poll()
            try:
                if name in self._reloaders and (bundle := self._reloaders[name].poll()):
                    self._replace(name, guarantee, bundle)
            except Exception as error:  # no file, however bad, may stop a running server
                logger.error("the new bundle was not taken, and the old one stays: %s", printable(str(error)))
        self.sessions.poll(now)

    def _replace(self, name: str, guarantee: Guarantee, bundle: Bundle) -> None:
        if bundle.id == guarantee.base.id:
            logger.info("bundle %s is served already", bundle.id)
            return
        if max_message(bundle.policy.spec) > self.sessions.listener.max_message:
            raise InputError("its frames are larger than the socket was opened for; restart the server")
        if self.intake:
            self.intake.welcome(name, bundle)
        former = guarantee.recalibration
        guarantee.take_base(bundle)
        former.abandon()
        logger.info("now serving bundle %s", bundle.id)
        for warning in guarantee.warnings:
            logger.warning("Warning: %s", printable(warning))
