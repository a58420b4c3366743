"""A file of packets with their names and times, in which damage loses only the records that it touches.

Records are framed as in SLIP (RFC 1055), so a reader finds the next one after any damage.
docs/reference/packet-formats.md defines it.
"""

import os
import re
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, NamedTuple, Self

import msgpack

from edgepacb.codecs.exact import CHECKSUM_BYTES, checksum
from edgepacb.errors import InputError, StorageError
from edgepacb.frames import MAX_SAMPLES
from edgepacb.frames.placement import Size
from edgepacb.protocol.messages import MAX_SEQ, MAX_TEXT, MAX_TIME_MS
from edgepacb.storage.files import private, spare_other_kinds, sync_folder

_VERSION = 1
_TITLE = b"edgepacb packets %d\n" % _VERSION
_ANY_TITLE = re.compile(rb"edgepacb packets (\d{1,9})\n")
_EDGE, _ESCAPE = b"\xc1", b"\xdb"  # the first is the one byte with which no msgpack value starts
_ESCAPED_EDGE, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_RECORD_START = b"\x95"  # an array of five
_LONGEST_RECORD = 9 * MAX_SAMPLES  # the largest exact frame, escaped
_LONGEST_JUNK = 64 << 20  # before the first title or whole record
_BLOCK = 1 << 16
_MOST_ZEROS = 16  # blocks in a row; a frame with so many would have been compressed
_SYNC_SECONDS = 1.0


class StoredPacket(NamedTuple):
    """A packet, with what its source knew of the frame."""

    position: int  # in that source
    captured_ms: int
    name: str | None
    size: Size | None  # of the image as it was read, where boxes need it
    packet: bytes


class Damage(NamedTuple):
    """A stretch of a file that holds no whole record."""

    start: int
    end: int


class PacketFileWriter:
    """A file of packets, open for adding to. Each record is on disk within about a second."""

    def __init__(self, path: Path) -> None:
        self._path, self._unsynced, self._packer = path, False, msgpack.Packer()
        self._closing, self._failure = threading.Event(), list[OSError]()
        try:
            self._file = open(path, "ab", opener=private)  # noqa: SIM115
            if not os.fstat(self._file.fileno()).st_size:
                self._file.write(_TITLE)
        except OSError as error:
            raise self._explained(error) from None
        sync_folder(path.parent)
        self._syncer = threading.Thread(target=self._keep_synced, name="edgepacb-syncer", daemon=True)
        self._syncer.start()

    def write(self, record: StoredPacket) -> None:
        body: bytes = self._packer.pack(record)
        escaped = (body + checksum(body)).replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_EDGE, _ESCAPED_EDGE)
        try:
            if self._failure:
                raise self._failure[0]
            self._file.write(_EDGE + escaped + _EDGE)
        except OSError as error:
            raise self._explained(error) from None
        self._unsynced = True

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._closing.set()
        self._syncer.join()
        try:
            with self._file:
                self._sync()
        except OSError as failure:
            self._failure.append(failure)
        if self._failure:
            raise self._explained(self._failure[0])

    def _keep_synced(self) -> None:
        try:
            while not self._closing.wait(_SYNC_SECONDS):
                if self._unsynced:
                    self._sync()
        except OSError as error:
            self._failure.append(error)

    def _sync(self) -> None:
        self._unsynced = False
        self._file.flush()
        if self._path.is_file():  # a pipe or a serial port cannot be synced
            os.fsync(self._file.fileno())

    def _explained(self, error: OSError) -> StorageError:
        return StorageError(f"cannot write {self._path}: {error.strerror}. Check the folder and its free space")


def check_target(path: Path) -> None:
    """Refuse a file that writing packets would spoil. One whose title a power cut tore, or left as zeros, will do."""
    spare_other_kinds(path, "packets")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(len(_TITLE)).rstrip(b"\0")
        if not _TITLE.startswith(start):
            try:
                next(read_packets(path), None)
            except InputError:
                raise InputError(f"{path} exists, and holds no packets to add to; give -o another name") from None


def read_packets(path: Path) -> Iterator[StoredPacket | Damage]:
    """The records of an untrusted file, in order. Files may have been joined end to end."""
    damage, version, found = None, 0, False
    try:
        with path.open("rb") as file:
            for start, end, chunk in _chunks(file):
                if title := _ANY_TITLE.fullmatch(chunk):
                    version = int(title[1])
                elif record := _record(chunk):
                    if damage:
                        yield damage
                    yield record
                    damage, found = None, True
                else:
                    damage = Damage(damage.start if damage else start, end)
                    if end > _LONGEST_JUNK and not (found or version):
                        break
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path") from None
    if version > _VERSION and (damage or not found):  # the title has no checksum, so whole records outweigh it
        raise InputError(f"{path} holds packets of version {version}; upgrade edgepacb to read them")
    if not (found or version):
        raise InputError(f"{path} is not a file of packets; give the file that `edgepacb encode` wrote")
    if damage:
        yield damage


def _chunks(file: BinaryIO) -> Iterator[tuple[int, int, bytes]]:
    """What lies between edges, with where it starts and ends. What can be no record comes in several parts."""
    start, end, held, zeros = 0, 0, bytearray(), 0
    for block in iter(partial(file.read, _BLOCK), b""):
        for number, part in enumerate(block.split(_EDGE)):
            if number:
                if held:
                    yield start, end, bytes(held)
                start = end = end + 1
                held.clear()
            end += len(part)
            held += part
        zeros = zeros + 1 if block == bytes(_BLOCK) else 0
        if zeros > _MOST_ZEROS or len(held) > (_LONGEST_RECORD if held.startswith(_RECORD_START) else _BLOCK):
            yield start, end, b""
            start, held = end, bytearray()
    if held:
        yield start, end, bytes(held)


def _record(chunk: bytes) -> StoredPacket | None:
    content = chunk.replace(_ESCAPED_EDGE, _EDGE).replace(_ESCAPED_ESCAPE, _ESCAPE)
    body = content[:-CHECKSUM_BYTES]
    if checksum(body) != content[-CHECKSUM_BYTES:]:
        return None
    try:
        fields = msgpack.unpackb(body, use_list=False, max_array_len=len(StoredPacket._fields), max_map_len=0)
    except ValueError:
        return None
    match fields:
        case [int(position), int(ms), None | str() as name, None | [int(), int()] as size, bytes()]:
            sized = all(0 < side <= MAX_SAMPLES for side in size or ())
            if sized and 0 <= position < MAX_SEQ and abs(ms) <= MAX_TIME_MS and len(name or "") <= MAX_TEXT:
                return StoredPacket(*fields)
    return None
