"""The server's last policy, kept beside the spool so that a node that wakes need not fetch it."""

import logging
from contextlib import suppress
from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.policy import Policy
from edgepacb.storage.files import FileFormat

logger = logging.getLogger(__name__)

_FILE = FileFormat("policy cache", 1)


class PolicyCache:
    """The policy that a hello names. It is used only if the server agrees, so a stale one costs a fetch and no more."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder and folder / "policy.cache"
        self.policy: Policy | None = None
        if self._path:
            with suppress(InputError):  # missing, damaged or of a later release
                self.policy = Policy.unpack(_FILE.load(self._path).get("policy"))

    def keep(self, policy: Policy) -> None:
        known, self.policy = self.policy, policy
        if self._path and not (known and known.digest == policy.digest):
            try:
                _FILE.save(self._path, {"policy": policy.pack()})
            except InputError as error:
                logger.warning("the next run will fetch the policy again: %s", error)
