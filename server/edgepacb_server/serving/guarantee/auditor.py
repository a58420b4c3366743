"""Audits: which frames get one, and counting each of them once."""

import hashlib

from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee import alarm
from edgepacb_server.serving.guarantee.state import SavedState
from edgepacb_server.serving.sessions.session import Identity, PendingAudit


class Auditor:
    """Draws the frames to audit, counts their flips, and says when they exceed η."""

    def __init__(self, saved: SavedState, rate: float, secret: bytes) -> None:
        self.rate = rate
        self._saved, self._secret = saved, secret

    def is_audited(self, identity: Identity) -> bool:
        """By a keyed hash, so that a sensor can neither foresee an audit nor escape it by sending the frame again."""
        draw = hashlib.blake2b(bytes(identity), digest_size=8, key=self._secret).digest()
        return int.from_bytes(draw) < self.rate * 2**64

    def count(self, bundle: Bundle, audits: list[PendingAudit]) -> str | None:
        """Commit the audits that were not counted before. If they raise the alarm, gives the evidence in words."""
        with self._saved.update() as (state, is_new):
            evidence = [alarm.observe(state, bundle, audit) for audit in audits if is_new(audit.identity)]
        return next(filter(None, evidence), None)
