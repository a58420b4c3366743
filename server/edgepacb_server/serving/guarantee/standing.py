"""What the server has learnt of a bundle that the operator gave: whether it has drifted, and its live calibration."""

import copy
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

from edgepacb_server.serving.incoming import Identity
from edgepacb_server.serving.state import State

logger = logging.getLogger(__name__)

_REMEMBERED = 100_000  # identities of the frames gathered last


@dataclass
class Standing:
    """A bundle's alarm, and the attempts to certify a successor."""

    alarmed: bool = False  # its ledger was nearly emptied, so its certificate no longer describes the frames
    successor: str | None = None  # the id of the latest bundle certified live
    attempts: int = 0  # live calibrations begun, failed ones too
    needed: int = 0  # frames for the attempt under way, fixed before the first of them; 0 if none is under way
    gathered: int = 0
    shares: list[float] = field(default_factory=list)  # of each protected class, as last seen
    gap: float = 0.0  # seconds between a feed's gathered frames, widened whenever they prove too alike


class SavedStanding:
    """One bundle's `standing`, which never says more than the disk does."""

    def __init__(self, state: State, key: str, initial: Standing) -> None:
        self.folder, self.key, self._database = state.folder, key, state.database
        with self._database.transaction() as sql:
            row = sql.execute("SELECT standing FROM standings WHERE base = ?", (key,)).fetchone()
        try:
            self.standing = Standing(**json.loads(row[0])) if row else initial
        except (ValueError, TypeError):
            logger.warning("the state in %s is damaged, so the drift alarm counts as raised", state.folder)
            self.standing = replace(initial, alarmed=True)

    @contextmanager
    def update(self) -> Iterator[tuple[Standing, Callable[[Identity], bool]]]:
        """Gives a copy to change, which is committed at the end, and a test that keeps a retry from counting twice."""
        standing = copy.deepcopy(self.standing)
        with self._database.transaction() as sql:

            def is_new(identity: Identity) -> bool:
                return sql.execute("INSERT OR IGNORE INTO counted VALUES (?)", (bytes(identity),)).rowcount == 1

            yield standing, is_new
            sql.execute("DELETE FROM counted WHERE rowid <= (SELECT max(rowid) FROM counted) - ?", (_REMEMBERED,))
            sql.execute("REPLACE INTO standings VALUES (?, ?)", (self.key, json.dumps(asdict(standing))))
        self.standing = standing
