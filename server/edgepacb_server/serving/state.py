"""The state folder: what a server must not forget when it restarts."""

import secrets
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.storage.database import Database
from edgepacb_server.serving.state_format import SCHEMA


class State:
    """One server's folder, with its database. Bundles certified live and frames gathered for them lie beside that."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = Database(folder / "state.db", SCHEMA)
        except (OSError, StorageError) as error:
            raise StorageError(f"{error}. Each server needs a writable --state folder of its own") from None
        with self.database.transaction() as sql:
            sql.execute(
                "INSERT INTO secret SELECT ? WHERE NOT EXISTS (SELECT * FROM secret)", (secrets.token_bytes(32),)
            )
            self.audit_secret: bytes = sql.execute("SELECT audit_secret FROM secret").fetchone()[0]

    def close(self) -> None:
        self.database.close()
