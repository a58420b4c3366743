import numpy as np
import pytest

from edgepacb.errors import StorageError
from edgepacb.storage.archive import Archive
from edgepacb.storage.database import Database, Schema, run_script
from edgepacb.storage.files import FileFormat

FIRST = Schema("thing", b"test", 1, "CREATE TABLE a (x)", exclusive=False)


def test_a_migration_happens_whole_or_not_at_all(tmp_path):
    def second(script):
        return FIRST._replace(version=2, migrate=lambda sql, found: run_script(sql, script.format(found)))

    Database(path := tmp_path / "db", FIRST).close()
    with pytest.raises(StorageError, match="no such table"):
        Database(path, second("INSERT INTO a VALUES (0); DROP TABLE b"))
    for _ in range(2):
        database = Database(path, second("INSERT INTO a VALUES ('a;b'); INSERT INTO a VALUES ({})"))
        with database.transaction() as sql:
            assert sql.execute("SELECT x FROM a").fetchall() == [("a;b",), (1,)]
        database.close()


def test_only_the_owner_can_read_what_is_stored(tmp_path):
    databases = [Database(tmp_path / f"{reserve}.db", FIRST._replace(reserve=reserve)) for reserve in (0, 100)]
    Archive(tmp_path / "frames", 1 << 20, rotate=False).add(bytes(8), 0, np.zeros((4, 4), np.uint8))
    FileFormat("thing", 1).save(tmp_path / "file", {})
    assert [path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")] == [0] * 8
    for database in databases:
        database.close()
