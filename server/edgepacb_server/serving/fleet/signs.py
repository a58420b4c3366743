"""Signs of drift in feeds that have no audits: noise or margins that leave the range of calibration's."""

import logging
from collections import deque
from weakref import WeakKeyDictionary

from edgepacb.text import printable
from edgepacb_server.bundle.certificate import UNUSUAL_SHARE, Usual
from edgepacb_server.bundle.receiving import Verdict
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import IncomingFrame

logger = logging.getLogger(__name__)

WINDOW = 60  # packets, of which calibration's mix would put three past each end
_RAISED_AT, _CLEARED_AT = 20, 10
_ROUNDING = 1e-3  # by which another batch or machine may move a margin
_SIGNS = ("lower noise σ_c²", "higher noise σ_c²", "smaller margins", "larger margins")


class DriftSigns:
    """A warning for each feed of whose latest packets too many are unusual in the same way."""

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}  # by feed
        self._latest = WeakKeyDictionary[Feed, deque[tuple[bool, ...]]]()

    def see(self, incoming: IncomingFrame) -> None:
        """A packet that a cap has cut short is noisier for that reason, and is left out."""
        certificate, verdict, name = incoming.bundle.certificate, incoming.outcome, incoming.feed.name
        if not (certificate and certificate.usual and isinstance(verdict, Verdict) and incoming.opening.original):
            return
        latest = self._latest.setdefault(incoming.feed, deque(maxlen=WINDOW))
        latest.append(_unusual(certificate.usual, incoming.frame.sigma2, verdict.margin))
        count, sign = max(zip(map(sum, zip(*latest, strict=True)), _SIGNS, strict=True))
        if count >= _RAISED_AT and name not in self.warnings:
            self.warnings[name] = (
                f"{name} may have drifted: {count} of {len(latest)} packets in a row had {sign} than all but "
                f"{UNUSUAL_SHARE:.0%} of calibration's. This is a sign and not a proof. Check the node, and "
                "`edgepacb evaluate` some of its original frames."
            )
            logger.warning("%s", printable(self.warnings[name]))
        elif count <= _CLEARED_AT and name in self.warnings:
            del self.warnings[name]
            logger.info("%s", printable(f"the packets of {name} are like calibration's again"))


def _unusual(usual: Usual, noise: float, margin: float) -> tuple[bool, ...]:
    """Whether each of the signs shows."""
    leeway = _ROUNDING * abs(margin)
    margins = margin + leeway < usual.least_margin, margin - leeway > usual.most_margin
    return noise < usual.least_noise, noise > usual.most_noise, *margins
