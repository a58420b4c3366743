"""Audits: which frames get one, and counting each of them once."""

import hashlib

from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee import alarm
from edgepacb_server.serving.guarantee.state import SavedState
from edgepacb_server.serving.sessions.session import Identity, PendingAudit


def coin(secret: bytes, frame: bytes) -> float:
    """Uniform on [0, 1), by a keyed hash, so that a sensor cannot foresee it."""
    return (int.from_bytes(hashlib.blake2b(frame, digest_size=8, key=secret).digest()) >> 11) / 2**53


class Auditor:
    """Draws the frames to audit, counts their flips, and says when they exceed η."""

    def __init__(self, saved: SavedState, rate: float, secret: bytes) -> None:
        self.rate = rate
        self._saved, self._secret = saved, secret

    def is_audited(self, identity: Identity) -> bool:
        """By its identity, so that a sensor cannot escape an audit by sending the frame again."""
        return coin(self._secret, bytes(identity)) < self.rate

    def count(self, bundle: Bundle, audits: list[PendingAudit]) -> str | None:
        """Commit the audits that were not counted before. If they raise the alarm, gives the evidence in words."""
        with self._saved.update() as (state, is_new):
            evidence = [alarm.observe(state, bundle, audit) for audit in audits if is_new(audit.identity)]
        return next(filter(None, evidence), None)
