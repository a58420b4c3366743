"""Every policy for packets that a server has served, so that a new bundle strands no node.

The state keeps a copy of each policy's latest bundle, model included, since only that model is certified for it.
"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from edgepacb.errors import EdgepacbError, InputError, RejectedError
from edgepacb.frames import FrameSpec
from edgepacb.packets.packet import is_made_under
from edgepacb.policy import Policy
from edgepacb.storage.files import private_folder
from edgepacb.text import printable
from edgepacb_server.bundle import BUNDLE_FILE, Bundle
from edgepacb_server.bundle.certificate import ESTIMATE_ASSUMPTIONS
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.serving.packets import Route
from edgepacb_server.serving.pipeline import Pipeline
from edgepacb_server.tasks import unpack_task

logger = logging.getLogger(__name__)

_DIGEST_DIGITS, _CHECK_DIGITS = 12, 4  # of a policy's digest: those in a file's name, and those that a packet checks


class _Copy(NamedTuple):
    """The name of a bundle's copy."""

    policy: str
    bundle: str
    model: str

    def __str__(self) -> str:
        return f"{self.policy}-{self.bundle}-{quote(self.model, safe='')}.bundle"


class ServedPolicies:
    """The way from a packet to the bundle that answers it: one that is served now, or else a former one."""

    def __init__(self, folder: Path, pipeline: Pipeline) -> None:
        self._folder, self._pipeline = folder, pipeline
        self._bundles: dict[_Copy, Bundle] = {}  # the latest last
        for name, guarantee, _ in pipeline.models.values():
            self.remember(name, guarantee.base)
        self._bundles = {copy: bundle for copy in self._copies() if (bundle := self._load(copy))}

    def route(self, model: str, packet: bytes) -> Route:
        """`model` may be empty. Where no policy fits, the route leads to one that will refuse the packet."""
        served = [Route(name, each.base, worker) for name, each, worker in self._pipeline.models.values()]
        current = [each for each in served if each.bundle.for_packets and model in ("", each.model)]
        fitting = [each for each in current if is_made_under(each.bundle.policy, packet)]
        if len(fitting) > 1:
            raise RejectedError(
                f"{' and '.join(each.model for each in fitting)} have the same policy; give --model one"
            )
        if fitting:
            return fitting[0]
        for copy, bundle in reversed(self._bundles.items()):
            if model in ("", copy.model) and is_made_under(bundle.policy, packet):
                host = next((each for each in served if each.model == copy.model), served[0])
                return Route(copy.model, bundle, host.worker)
        if not current:
            name = self._pipeline.model_named(model).name
            raise RejectedError(
                f"the model {name} is not for packets; calibrate it with --max-rounds 1 or --max-bytes N"
            )
        return current[0]

    def knows(self, packet: bytes) -> bool:
        return any(is_made_under(each.policy, packet) for each in self._bundles.values())

    def remember(self, model: str, bundle: Bundle) -> None:
        """Call it before a bundle is served. It raises if the bundle must not be."""
        if not (bundle.for_packets and bundle.certificate):
            return
        new, copies = _Copy(bundle.policy.digest[:_DIGEST_DIGITS], bundle.id, model), self._copies()
        for copy in copies:
            if copy.policy != new.policy and copy.policy[:_CHECK_DIGITS] == new.policy[:_CHECK_DIGITS]:
                raise InputError(
                    f"by a rare chance, the packets of bundle {bundle.id} cannot be told from those of "
                    f"{self._path(copy)}; calibrate again with a few frames fewer, or delete that file if no node "
                    "has its policy"
                )
        if new not in copies:
            private_folder(self._folder)
            bundle.save(self._path(new))
        self._bundles[new] = bundle
        for copy in copies:
            if copy != new and (copy.policy, copy.model) == (new.policy, new.model):
                self._path(copy).unlink()
                self._bundles.pop(copy, None)

    def give_up(self, bundle: Bundle) -> None:
        """A former bundle's model has failed on its probes. It is tried again at the next start."""
        if any(bundle is each.guarantee.base for each in self._pipeline.models.values()):
            return
        for copy in [copy for copy, each in self._bundles.items() if each is bundle]:
            del self._bundles[copy]
            if stand_in := self._stand_in(copy, "its model fails, or has changed"):
                self._bundles[copy] = stand_in

    def _copies(self) -> list[_Copy]:
        """The latest last."""
        paths = sorted(self._folder.glob("*-*-*.bundle"), key=lambda path: path.stat().st_mtime_ns)
        return [_Copy(*map(unquote, path.stem.split("-", 2))) for path in paths]

    def _path(self, copy: _Copy) -> Path:
        return self._folder / str(copy)

    def _load(self, copy: _Copy) -> Bundle | None:
        """Bundles of one model share it."""
        if copy in self._bundles:
            return self._bundles[copy]
        try:
            bundle = Bundle.load(self._path(copy))
        except Exception as error:  # a user's module may raise anything, and must not keep the server from starting
            return self._stand_in(copy, str(error))
        same = (each.predictor for each in self._bundles.values())
        shared = next((each for each in same if each.identity() == bundle.predictor.identity()), bundle.predictor)
        self._bundles[copy] = replace(bundle, predictor=shared)
        return self._bundles[copy]

    def _stand_in(self, copy: _Copy, cause: str) -> Bundle | None:
        """The former policy with today's model, if that answers the same question about the same frames."""
        models = self._pipeline.models
        successor = models.get(copy.model) or (next(iter(models.values())) if len(models) == 1 else None)
        bundle = successor and _under_former_policy(successor.guarantee.base, self._path(copy))
        effect = "Today's model answers its packets, uncertified" if bundle else "Its packets are kept, unanswered"
        logger.warning("%s", printable(f"the former bundle {copy.bundle} cannot be used ({cause}). {effect}"))
        return bundle


def _under_former_policy(today: Bundle, path: Path) -> Bundle | None:
    """With a certificate that claims nothing."""
    try:
        stored = BUNDLE_FILE.load(path)
        policy, was = Policy.unpack(stored["policy"]), stored["predictor"]
        question = FrameSpec.unpack(was["spec"]), unpack_task(was["task"]).name, tuple(was["class_names"])
        policy.check_installation()
    except EdgepacbError:
        return None
    now = today.predictor
    if today.certificate is None or question != (now.spec, now.task.name, now.class_names):
        return None
    unproved = replace(today.certificate, estimate=True, exact=False, bound=1.0, frames=0, flips=0, allowed=0)
    unproved = replace(unproved, protected=(), error_rate=None, paper=None, packet_caps=(), usual=None)
    unproved = replace(unproved, policy_digest=policy.digest, assumptions=ESTIMATE_ASSUMPTIONS)
    return replace(today, policy=policy, stop=StopRule(), certificate=unproved)
