"""What the server knows of its guarantee, kept on disk so that a restart forgets none of it."""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.storage.database import Database, Schema
from edgepacb_server.serving.guarantee.drift import DriftTest
from edgepacb_server.serving.sessions.session import Identity

_REMEMBERED = 100_000  # identities of the frames counted last

_SCHEMA = Schema(
    "server state",
    b"epST",
    version=1,
    tables="""
    CREATE TABLE secret (audit_secret BLOB NOT NULL);
    CREATE TABLE standings (base TEXT PRIMARY KEY, standing TEXT NOT NULL);
    CREATE TABLE counted (identity BLOB NOT NULL UNIQUE)
    """,
    exclusive=True,
)


@dataclass
class Standing:
    """How the guarantee stands for one bundle that the operator gave, and for those certified live after it."""

    detectors: list[DriftTest]  # all frames, then each protected class by column
    alarmed: bool = False
    successor: str | None = None  # the id of the latest bundle certified live
    attempts: int = 0  # live calibrations begun, failed ones too
    needed: int = 0  # frames for the attempt under way, fixed before the first of them; 0 if none is under way
    gathered: int = 0
    shares: list[float] = field(default_factory=list)  # of each protected class, as last seen
    gap: float = 0.0  # seconds between a sensor's gathered frames, widened whenever they prove too alike


class StateStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StorageError(f"cannot make {folder}: {error.strerror}. Give --state a writable folder") from None
        self._database = Database(folder / "state.db", _SCHEMA)
        with self._database.transaction() as sql:
            sql.execute(
                "INSERT INTO secret SELECT ? WHERE NOT EXISTS (SELECT * FROM secret)", (secrets.token_bytes(32),)
            )
            self.audit_secret: bytes = sql.execute("SELECT audit_secret FROM secret").fetchone()[0]

    def standing(self, base: str) -> Standing | None:
        with self._database.transaction() as sql:
            row = sql.execute("SELECT standing FROM standings WHERE base = ?", (base,)).fetchone()
        if row is None:
            return None
        fields = json.loads(row[0])
        return Standing(**{**fields, "detectors": [DriftTest(**each) for each in fields["detectors"]]})

    @contextmanager
    def update(self, base: str, standing: Standing) -> Iterator[Callable[[Identity], bool]]:
        """Commit `standing` as it is at the end. Gives a test of whether a frame is new: a retry must not count."""
        with self._database.transaction() as sql:

            def first_sight(identity: Identity) -> bool:
                cursor = sql.execute("INSERT OR IGNORE INTO counted VALUES (?)", (bytes(identity),))
                return cursor.rowcount == 1

            yield first_sight
            sql.execute("DELETE FROM counted WHERE rowid <= (SELECT max(rowid) FROM counted) - ?", (_REMEMBERED,))
            sql.execute("REPLACE INTO standings VALUES (?, ?)", (base, json.dumps(asdict(standing))))

    def bundle_path(self, bundle_id: str) -> Path:
        return self.folder / f"{bundle_id}.bundle"

    def close(self) -> None:
        self._database.close()
