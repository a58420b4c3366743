"""What the server knows of its guarantee, kept on disk so that a restart forgets none of it."""

import copy
import json
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from edgepacb.errors import InputError, StorageError
from edgepacb.storage.database import Database, Schema, run_script
from edgepacb.storage.files import write_atomically
from edgepacb_server.serving.guarantee.drift import DriftTest
from edgepacb_server.serving.sessions.session import Identity

logger = logging.getLogger(__name__)

_REMEMBERED = 100_000  # identities of the frames counted last

_LEDGER_TABLES = """
    CREATE TABLE promise (words TEXT, opening REAL NOT NULL, debits INTEGER NOT NULL);
    CREATE TABLE ledgers (
        key TEXT PRIMARY KEY, balance REAL NOT NULL, frames INTEGER NOT NULL, since REAL NOT NULL,
        used_at REAL NOT NULL, level INTEGER NOT NULL, audits INTEGER NOT NULL, flips INTEGER NOT NULL
    );
    CREATE TABLE stakes (
        frame BLOB NOT NULL UNIQUE, ledger TEXT NOT NULL, amount REAL NOT NULL, drawn_at INTEGER NOT NULL,
        withheld BLOB NOT NULL
    );
    CREATE TABLE decisions (frame BLOB NOT NULL UNIQUE, answer BLOB)
"""
_SCHEMA = Schema(
    "server state",
    b"epST",
    version=2,
    tables=f"""
    CREATE TABLE secret (audit_secret BLOB NOT NULL);
    CREATE TABLE standings (base TEXT PRIMARY KEY, standing TEXT NOT NULL);
    CREATE TABLE counted (identity BLOB NOT NULL UNIQUE);
    {_LEDGER_TABLES}
    """,
    exclusive=True,
    migrate=lambda sql, found: run_script(sql, _LEDGER_TABLES),
)


@dataclass
class GuaranteeState:
    """The audit counts, the alarm and the live calibration of one bundle that the operator gave."""

    detectors: list[DriftTest]  # all frames, then each protected class by column
    alarmed: bool = False
    successor: str | None = None  # the id of the latest bundle certified live
    attempts: int = 0  # live calibrations begun, failed ones too
    needed: int = 0  # frames for the attempt under way, fixed before the first of them; 0 if none is under way
    gathered: int = 0
    shares: list[float] = field(default_factory=list)  # of each protected class, as last seen
    gap: float = 0.0  # seconds between a sensor's gathered frames, widened whenever they prove too alike

    @property
    def stage(self) -> tuple[int, bool, bool]:
        """Rises when the alarm is raised, and when an attempt begins or ends. It never falls."""
        return self.attempts, not self.needed, self.alarmed


class StateStore:
    """The state folder: its database, the bundles certified live, and the frames gathered for them."""

    def __init__(self, folder: Path, *, lasting: bool = True) -> None:
        self.folder, self.lasting = folder, lasting
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StorageError(f"cannot make {folder}: {error.strerror}. Give --state a writable folder") from None
        self.database = Database(folder / "state.db", _SCHEMA)
        with self.database.transaction() as sql:
            sql.execute(
                "INSERT INTO secret SELECT ? WHERE NOT EXISTS (SELECT * FROM secret)", (secrets.token_bytes(32),)
            )
            self.audit_secret: bytes = sql.execute("SELECT audit_secret FROM secret").fetchone()[0]

    def bundle_path(self, bundle_id: str) -> Path:
        return self.folder / f"{bundle_id}.bundle"

    def write(self, name: str, content: bytes) -> None:
        """A file beside the database, even if the folder has been deleted meanwhile."""
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self.folder / name, content)
        except (OSError, InputError) as error:
            raise StorageError(str(error)) from None

    def close(self) -> None:
        self.database.close()


class SavedState:
    """One bundle's `state`, which never says more than the disk does.

    Each new stage is also written to a backup file, so that losing the database forgets neither an alarm nor spent δ.
    """

    def __init__(self, store: StateStore, key: str, initial: GuaranteeState) -> None:
        self.store, self.key, self._backup = store, key, store.folder / f"{key}.json"
        with store.database.transaction() as sql:
            row = sql.execute("SELECT standing FROM standings WHERE base = ?", (key,)).fetchone()
        texts = [*(row or ()), *([self._backup.read_bytes()] if self._backup.exists() else ())]
        readable = [state for state in map(_parse, texts) if state]
        self.state = max(readable, key=lambda state: state.stage, default=replace(initial, alarmed=bool(texts)))
        if texts and not (row and _parse(row[0]) == self.state):
            outcome = "its latest audit counts are lost" if readable else "the alarm counts as raised"
            logger.warning("the state in %s was emptied or damaged, so %s", store.folder, outcome)
        if self.state.stage != initial.stage:  # the first release wrote no backup
            self._write_backup(self.state)

    @contextmanager
    def update(self) -> Iterator[tuple[GuaranteeState, Callable[[Identity], bool]]]:
        """Gives a copy to change, which is committed at the end, and a test that keeps a retry from counting twice."""
        state = copy.deepcopy(self.state)
        with self.store.database.transaction() as sql:

            def is_new(identity: Identity) -> bool:
                return sql.execute("INSERT OR IGNORE INTO counted VALUES (?)", (bytes(identity),)).rowcount == 1

            yield state, is_new
            sql.execute("DELETE FROM counted WHERE rowid <= (SELECT max(rowid) FROM counted) - ?", (_REMEMBERED,))
            sql.execute("REPLACE INTO standings VALUES (?, ?)", (self.key, json.dumps(asdict(state))))
            if state.stage != self.state.stage:
                self._write_backup(state)
        self.state = state

    def _write_backup(self, state: GuaranteeState) -> None:
        self.store.write(self._backup.name, json.dumps(asdict(state)).encode())


def _parse(text: str | bytes) -> GuaranteeState | None:
    with suppress(ValueError, TypeError, KeyError):
        fields = json.loads(text)
        return GuaranteeState(**{**fields, "detectors": [DriftTest(**each) for each in fields["detectors"]]})
    return None
