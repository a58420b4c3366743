"""One model's guarantee: which bundle its feeds get, which ledger watches each, and what that lets an answer claim."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import msgpack

from edgepacb.errors import EdgepacbError
from edgepacb.protocol.messages import MAX_WINDOW
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.bounds.ledger import GRACE, LOW_SHARE, Promise, slack_for_rate
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.guarantee.accounts import NEARLY_EMPTY, Account
from edgepacb_server.serving.guarantee.attempts import expected_shares
from edgepacb_server.serving.guarantee.auditor import Auditor
from edgepacb_server.serving.guarantee.cameras import Cameras
from edgepacb_server.serving.guarantee.protection import ProtectedClasses
from edgepacb_server.serving.guarantee.recalibration import Recalibration
from edgepacb_server.serving.guarantee.standing import SavedStanding, Standing
from edgepacb_server.serving.incoming import Cover, IncomingFrame, InForce, Terms
from edgepacb_server.serving.state import State
from edgepacb_server.serving.zeromq.memory import default_window

logger = logging.getLogger(__name__)

_LEAST_OPEN = 64

OnDrift: TypeAlias = Literal["alert", "exact", "recalibrate"]
Phase: TypeAlias = Literal["certified", "uncertified", "exact", "gathering", "calibrating"]


class GuaranteeOptions(NamedTuple):
    """The operator's choices for the ledger and live calibration."""

    on_drift: OnDrift = "exact"
    slack: int | Literal["off"] | None = None  # None leaves it to the audit rate, and then to the bundle
    audit_rate: float | None = None
    gather_gap: float | None = None  # seconds between one feed's gathered frames; None widens it from 0 as needed


class Guarantee:
    """The owner of a model's served bundle: the operator's `base`, one certified live after it, or exact frames."""

    def __init__(self, name: str, base: Bundle, state: State, auditor: Auditor, options: GuaranteeOptions) -> None:
        """`name` is empty unless the operator gave one, so that a ledger outlasts the name of a bundle's file."""
        self._state, self._auditor, self._accounts, self._options = state, auditor, auditor.accounts, options
        self._name, self._shared = name, f"model:{name}"
        self._on_drift = "alert" if options.slack == "off" else options.on_drift
        self._refuted: set[str] = set()  # the bundles whose certificates no longer describe the frames
        self._errors = ThrottledLog(logger)
        self.take_base(base)
        self._alarm_from = 0  # the count of the shared ledger's frames from which it may raise the alarm

    def take_base(self, base: Bundle) -> None:
        """Serve a bundle that the operator gave, or the successor that it has already."""
        goal = replace(base.goal, audit_rate=0).pack()  # a cold start's bundle is the same whatever its goal
        key = hashlib.sha256(msgpack.packb([base.id, goal, *filter(None, [self._name])])).hexdigest()[:16]
        saved = SavedStanding(self._state, key, Standing(shares=expected_shares(base)))
        recalibration = Recalibration(base, saved, self._options.gather_gap)
        latest = recalibration.successor() or base
        self.base, self._saved, self.recalibration = base, saved, recalibration
        self._exact = base if base.certificate is None else Bundle.exact(base.predictor, base.goal)
        self._take_up(latest)
        self.cameras = Cameras(base, key, self._state, audits=self.promise is not None)
        with self._state.database.transaction() as sql:
            self.protected = ProtectedClasses(sql, self._shared, base)
        if saved.standing.alarmed:
            self._refuted.add(latest.id)

    @property
    def standing(self) -> Standing:
        return self._saved.standing

    @property
    def phase(self) -> Phase:
        if self._latest.certificate is None or (self.standing.alarmed and self._on_drift == "recalibrate"):
            return "calibrating" if self.recalibration.job else "gathering"
        shared = self._watching(self._shared)
        if self.standing.alarmed and shared and shared.level == NEARLY_EMPTY:
            return "exact"
        return "uncertified" if self.standing.alarmed or self.in_force == "none" else "certified"

    @property
    def bundle(self) -> Bundle:
        """The one that feeds with a way back get."""
        return self._exact if self.phase in ("gathering", "calibrating") else self._latest

    @property
    def in_force(self) -> InForce:
        """For feeds with a way back."""
        shared = None if self.base.policy.video else self._accounts.by_holder.get(self._shared)
        return "ledger" if self.promise and not self._has_ended(shared) else self.without_ledger(self._latest)

    @property
    def warnings(self) -> list[str]:
        """Those of the served bundle's certificate, and what the guarantee in force leaves out."""
        warnings = list(self.bundle.certificate.warnings if self.bundle.certificate else ())
        if self.standing.alarmed:
            warnings.append("Audits have shown that the frames are no longer like the calibration's. Calibrate again.")
        if not self.promise and self.bundle.certificate:
            unseen = "no guarantee is in force" if self.bundle.estimate else "nothing checks that its certificate holds"
            warnings.append(f"This bundle has no audits, so {unseen}.")
        return warnings

    def without_ledger(self, bundle: Bundle) -> InForce:
        """What covers answers that no ledger watches. A video's certificate is for short streams only."""
        if bundle.certificate is None:
            return "exact"
        return "none" if bundle.estimate or bundle.policy.video or bundle.id in self._refuted else "certificate"

    def account_of(self, feed: Feed) -> Account | None:
        """The feed's, once a frame has opened it. Any thread may ask."""
        return self._accounts.by_holder.get(self._holder(feed)) if self.promise else None

    def most_open(self, feed: Feed) -> int:
        """Frames in flight delay each audit, and audits that outlast their ledger's grace make all others dearer."""
        if self.promise is None:
            return MAX_WINDOW
        return max(_LEAST_OPEN, account.ledger.grace if (account := self.account_of(feed)) else self.promise.slack // 3)

    def terms_for(self, feed: Feed) -> Terms:
        """A camera is steered, and its base also gets finer as its balance falls."""
        if not (bundle := self.bundle).policy.video:
            return Terms(bundle, bundle.policy)
        camera, account = self.cameras.of(feed), self._watching(self._holder(feed))
        camera.level = account.level if account and self._on_drift != "alert" else 0
        return Terms(bundle, camera.policy, camera.steering.course.octaves)

    def book(self, frames: Sequence[IncomingFrame], at: float) -> None:
        """Put a judged batch to the ledgers, and give each frame its cover. After a StorageError it is as it was."""
        if self.base.policy.video:
            self.cameras.steer(frames)
        watched = [
            each for each in frames if each.carrier.way_back and (each.answered or isinstance(each.outcome, str))
        ]
        covers = self._audit(watched, self.promise, at) if watched and self.promise else {}
        with self._errors_logged():
            self._raise_alarm()  # before the covers, since the certificate that it refutes may be all that is left
        for each in frames:
            each.arrived_at = at
            each.cover = covers.get(each) or self._bare_cover(each)
        if self.base.policy.video:
            self.cameras.note(frames)
        with self._errors_logged():
            if self.phase == "gathering":
                self.recalibration.gather([each for each in watched if each.bundle is self._exact and each.answered])

    def poll(self) -> None:
        """Move a live calibration or a camera's tuning on, if one is wanted."""
        with self._errors_logged():
            self.cameras.poll()
            self.cameras.save()
        if self.phase in ("gathering", "calibrating"):
            with self._errors_logged():
                if successor := self.recalibration.poll():
                    self._take_up(successor)

    def _take_up(self, latest: Bundle) -> None:
        """The promise keeps the operator's η and δ through every live calibration."""
        goal, slack = self.base.goal, self._slack(self.base if self.base.certificate else latest)
        self._latest, self.promise = latest, Promise(goal.eta, goal.delta, slack) if slack else None
        shared = self._accounts.by_holder.get(self._shared)
        if shared and shared.level:  # the new bundle gets time to refill what the last one spent
            counted = shared.ledger.frames if shared.ledger.promise == self.promise or shared.ended_under else 0
            self._alarm_from = counted + int(LOW_SHARE * shared.ledger.capacity / goal.eta)

    def _slack(self, bundle: Bundle) -> int | None:
        goal, (_, slack, rate, _) = self.base.goal, self._options
        if isinstance(slack, int):
            return slack
        if rate is not None:
            return slack_for_rate(goal.eta, goal.delta, rate) if rate else None
        return None if slack == "off" or goal.audit_rate == 0 else bundle.default_slack

    def _audit(self, frames: list[IncomingFrame], promise: Promise, at: float) -> dict[IncomingFrame, Cover]:
        decided = []
        with self._accounts.transaction() as sql:
            self._accounts.booked_at = max(self._accounts.booked_at, at)
            accounts = {feed: self._open_account(feed, promise) for feed in {each.feed for each in frames}}
            for each in frames:
                if not each.answered:
                    self._auditor.give_up(each)
                elif not self._has_ended(account := accounts[each.feed]):
                    decided.append((each, account, self._auditor.decide(sql, account, each, self._tightening(account))))
                    self._end_if_spent(account)
            if not self.base.policy.video:
                self.protected.book(sql, [(each, decision) for each, _, decision in decided], at)
        covers = {}
        for each, account, (each.outcome, each.audit, counted, *_) in decided:
            ledger, certified = account.ledger, each.frame.exact or self._certifies(account, each.bundle)
            covers[each] = (
                Cover("ledger", certified, ledger.promise.slack, ledger.balance) if counted else _uncounted(each)
            )
        return covers

    def _holder(self, feed: Feed) -> str:
        return f"feed:{feed.name}" if self.base.policy.video else self._shared

    def _open_account(self, feed: Feed, promise: Promise) -> Account:
        if self.base.policy.video:  # a migrated state knows a camera's ledger only by its sensor
            self._accounts.hand_over(f"sensor:{feed.claim.sensor}", self._holder(feed))
            if self._options.slack is self._options.audit_rate is self.base.goal.audit_rate is None:
                promise = promise._replace(slack=self.cameras.of(feed).slack)
        account, grace = self._accounts.by_holder.get(self._holder(feed)), max(GRACE, default_window(self.base.policy))
        if account and account.ended_under and not self._has_ended(account):
            logger.info("a new promise to %s begins: %s", account, promise)
            self._alarm_from = 0
            return self._accounts.begin(account.holder, promise, grace)
        return self._accounts.use(self._holder(feed), promise, grace)

    def _watching(self, holder: str) -> Account | None:
        account = self._accounts.by_holder.get(holder)
        return account if self.promise and not self._has_ended(account) else None

    def _has_ended(self, account: Account | None) -> bool:
        """Another bundle, or another --on-drift, begins a new promise."""
        return account is not None and self._on_drift == "alert" and account.ended_under == self._latest.id

    def _end_if_spent(self, account: Account) -> None:
        if self._on_drift == "alert":
            account.update_level()
            if account.level == NEARLY_EMPTY:
                account.ended_under = self._latest.id
                logger.error("DRIFT: the ledger of %s is nearly empty, so its promise ends", account)

    def _tightening(self, account: Account) -> float:
        """Refining a video costs a hundred times what a finer base does, so it comes last."""
        waits = self._on_drift == "alert" or (self.base.policy.video and account.level < NEARLY_EMPTY)
        return 0.0 if waits else account.ledger.tightening

    def _certifies(self, account: Account, bundle: Bundle) -> bool:
        """A certificate counts while its ledger bears it out. Anything else counts once B is no more than ηT."""
        if self.without_ledger(bundle) == "certificate":
            return account.level < NEARLY_EMPTY
        eta, _, slack = account.ledger.promise
        return slack <= eta * account.ledger.frames and not (bundle.id in self._refuted and account.level)

    def _bare_cover(self, incoming: IncomingFrame) -> Cover:
        guarantee = self.without_ledger(incoming.bundle)
        return Cover(guarantee, True) if guarantee != "none" and incoming.opening.original else _uncounted(incoming)

    def _raise_alarm(self) -> None:
        shared = None if self.base.policy.video else self._accounts.by_holder.get(self._shared)
        if not (self.promise and shared and self._latest.certificate) or self.standing.alarmed:
            return
        if self._has_ended(shared) or (shared.level == NEARLY_EMPTY and shared.ledger.frames >= self._alarm_from):
            self._refuted.add(self._latest.id)
            with self._saved.update() as (standing, _):
                standing.alarmed = True
            effects = {
                "alert": "Answers are marked uncertified; calibrate on recent frames, and replace the bundle",
                "exact": "The promise now costs many more bytes; calibrate on recent frames, and replace the bundle",
                "recalibrate": "Sensors now send exact frames, to calibrate on",
            }
            logger.error(
                "DRIFT: the frames are unlike those of bundle %s. %s", self._latest.id, effects[self._on_drift]
            )

    @contextmanager
    def _errors_logged(self) -> Iterator[None]:
        """Exact frames need no certificate, so trouble with a live calibration holds no answer back."""
        try:
            yield
        except EdgepacbError as error:
            self._errors.warn(f"the live calibration waits, and frames stay exact: {error}")


def _uncounted(incoming: IncomingFrame) -> Cover:
    return Cover("exact", True) if incoming.frame.exact and incoming.opening.original else Cover("none", False)
