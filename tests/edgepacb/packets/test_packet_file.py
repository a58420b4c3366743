import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from edgepacb.errors import InputError, StorageError
from edgepacb.packets.packet_file import Damage, PacketFileWriter, StoredPacket, read_packets
from tests.mutants import damage
from tests.processes import eventually

RECORDS = [
    StoredPacket(0, 1700000000250, "Straße.png", (480, 640), b"\xc1\xdb\xdc\xdb\xdd\xc1"),  # what framing must escape
    StoredPacket(1, 0, None, None, bytes(range(256))),
    StoredPacket(7, -5, "last", None, b"abc"),
]


def write(path, records):
    with PacketFileWriter(path) as writer:
        for record in records:
            writer.write(record)
    return path.read_bytes()


def whole(path):
    return [each for each in read_packets(path) if not isinstance(each, Damage)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "frames.packets"


def test_records_come_back_from_files_that_were_appended_to_or_joined(path):
    large = StoredPacket(2, 0, None, None, np.random.default_rng(0).bytes(200_000))
    write(path, RECORDS)
    content = write(path, [large])
    path.write_bytes(content * 2)
    assert list(read_packets(path)) == [*RECORDS, large] * 2


def test_any_changed_byte_loses_at_most_one_record_and_is_reported(path):
    content = write(path, RECORDS)
    for at in range(content.index(b"\n") + 1, len(content)):
        for value in {0, 0xC1, content[at] ^ 1} - {content[at]}:
            path.write_bytes(content[:at] + bytes([value]) + content[at + 1 :])
            read = list(read_packets(path))
            kept = [each for each in read if not isinstance(each, Damage)]
            assert kept in [RECORDS, *(RECORDS[:lost] + RECORDS[lost + 1 :] for lost in range(3))]
            assert len(read) > len(kept)


def test_a_record_torn_by_a_power_cut_does_not_harm_the_next_run(path):
    content = write(path, RECORDS)
    for missing in range(2, 20):
        path.write_bytes(content[:-missing])
        write(path, RECORDS[:1])
        assert whole(path) == [*RECORDS[:2], RECORDS[0]]


def test_a_record_reaches_the_disk_while_the_source_is_silent(path):
    with PacketFileWriter(path) as writer:
        writer.write(RECORDS[0])
        eventually(lambda: path.stat().st_size, 10)
        assert whole(path) == RECORDS[:1]


def test_mutated_files_give_no_record_that_was_not_written(path):
    content, random = write(path, RECORDS), np.random.default_rng(0)
    for _ in range(300):
        path.write_bytes(damage(content, random))
        with suppress(InputError):
            assert set(whole(path)) <= set(RECORDS)


@pytest.mark.parametrize(
    ("content", "mend"),
    [(b"", "edgepacb encode"), (b"a,b\n1,2\n", "edgepacb encode"), (b"edgepacb packets 2\n", "upgrade")],
)
def test_other_files_are_refused(path, content, mend):
    path.write_bytes(content)
    with pytest.raises(InputError, match=mend):
        whole(path)


def test_a_full_disk_is_reported(path):
    path.symlink_to("/dev/full")
    with pytest.raises(StorageError, match="free space"), PacketFileWriter(path) as writer:
        writer.write(RECORDS[0])


def test_zeros_are_refused_early_and_cost_no_memory_where_they_follow_a_record(tmp_path):
    with pytest.raises(InputError, match="not a file of packets"):
        next(read_packets(Path("/dev/zero")))
    with PacketFileWriter(path := tmp_path / "card") as writer:
        writer.write(record := StoredPacket(0, 0, None, None, b"packet"))
    with path.open("ab") as file:
        file.write(b"\x95")
        file.truncate(50 << 20)
    tracemalloc.start()
    first, damage = read_packets(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (first, damage.end, peak < 5 << 20) == (record, 50 << 20, True)
