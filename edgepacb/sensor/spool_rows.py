"""The format of the spool's file.

A frame's samples stand in its own row, or in a recording that several rows may share. A recording is a header and then
a video's packets (`sources/playback.py`), or one frame's samples, or one picture's planes.
"""

import sqlite3
import zlib
from contextlib import suppress
from typing import Any

import msgpack
import numpy as np

from edgepacb.codecs.video.stillness import Motion
from edgepacb.frames import FrameSpec
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.footage import Footage, Shot
from edgepacb.protocol.messages import MAX_TIME_MS, STREAM_ID_BYTES
from edgepacb.sensor.entry import ENTRY_OVERHEAD, UNREAD, Entry, Picture
from edgepacb.storage.database import Schema, run_script

SHARING_ROW = 64  # bytes that a row without samples is charged

_WATCHED, _STILL, _TICK, _STAND_IN = 1, 2, 4, 8
_SAMPLES, _PLANES = "samples", "planes"  # in a header, where a video's has its codec
_SINCE_3 = """
    CREATE TABLE recordings (id INTEGER PRIMARY KEY, last INTEGER NOT NULL); -- its rows have seqs from id to last
    CREATE TABLE parts (
        recording INTEGER, number INTEGER, checksum INTEGER, data BLOB, PRIMARY KEY (recording, number)
    );
    CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL)
"""


def migrate(sql: sqlite3.Connection, found: int) -> None:
    """The rows of version 1 stay without a checksum."""
    if found == 1:
        sql.execute("ALTER TABLE frames ADD COLUMN checksum INTEGER")
    run_script(sql, _SINCE_3)


SCHEMA = Schema(
    "spool",
    b"epSP",
    version=3,
    tables=f"""
    CREATE TABLE frames (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, stream BLOB NOT NULL, position INTEGER NOT NULL, name TEXT,
        captured_at REAL NOT NULL, layout BLOB NOT NULL, samples BLOB NOT NULL, checksum INTEGER
    );
    CREATE TABLE bookmarks (file BLOB NOT NULL UNIQUE, position INTEGER NOT NULL);
    {_SINCE_3}
    """,
    exclusive=True,
    reserve=2 << 20,
    migrate=migrate,
)


def pack(entry: Entry, shot: Shot | None) -> tuple[Any, ...]:
    """A row. Adding 0.0 turns a time of -0.0 into the 0.0 that SQLite gives back."""
    samples: bytes | memoryview
    if shot:
        flags = _STAND_IN * bool(entry.stand_in or not entry.original)
        flags |= _WATCHED | _STILL * entry.motion.still | _TICK * entry.motion.tick if entry.motion else 0
        layout, samples = msgpack.packb([flags, shot.recording.id, shot.part, shot.check]), b""
    else:
        rate = [entry.rate] if entry.rate else []
        layout, samples = (
            msgpack.packb([entry.frame.dtype.str, entry.frame.shape, entry.names, *rate]),
            entry.frame.data,
        )
    fields = [entry.seq, entry.stream, entry.position, (entry.name or "").encode(), entry.captured_at + 0.0, layout]
    return *fields[:3], entry.name, entry.captured_at, layout, samples, _checksum(fields, samples)


def unpack(seq: int, *columns: Any) -> Entry:
    stream, position, name, captured_at, layout, samples, checksum = columns
    with suppress(ValueError, TypeError, AttributeError, SyntaxError):  # a damaged column can hold anything
        whole = checksum in (None, _checksum([seq, stream, position, name or b"", captured_at, layout], samples))
        if whole and len(stream) == STREAM_ID_BYTES and abs(captured_at) * 1000 < MAX_TIME_MS:
            entry = Entry(seq, stream, position, None if name is None else name.decode(), captured_at, Picture(UNREAD))
            return _with_layout(entry, msgpack.unpackb(layout, use_list=False), samples)
    return damaged(seq, position, samples)


def damaged(seq: int, position: object, samples: object) -> Entry:
    remains = np.frombuffer(samples if isinstance(samples, bytes) else repr(samples).encode(), np.uint8)
    entry = Entry(seq, bytes(STREAM_ID_BYTES), position if type(position) is int else 0, None, 0.0, Picture(remains))
    entry.damaged, entry.stored = True, row_charge(remains.nbytes)
    return entry


def row_charge(samples: int) -> int:
    return samples + ENTRY_OVERHEAD if samples else SHARING_ROW


def parts_of(picture: Picture) -> list[bytes]:
    """Those of its recording that it needs."""
    frame, fitted, shot = picture
    assert shot is not None
    if shot.recording.parts:
        return shot.recording.parts[: shot.part + 1]
    if isinstance(frame, Decoded):
        return [msgpack.packb([_PLANES]), frame.pack()]
    header = [_SAMPLES, frame.dtype.str, frame.shape, fitted and [fitted[0].pack(), *fitted[1]]]
    return [msgpack.packb(header), frame.tobytes()]


def samples_in(shot: Shot) -> Picture | None:
    """The picture of a recording that holds samples, and not packets."""
    match msgpack.unpackb(shot.recording.parts[0]):
        case [kind, dtype, shape, fitted] if kind == _SAMPLES:
            frame = np.frombuffer(shot.recording.parts[1], dtype).reshape(shape).copy()
            return Picture(frame, fitted and (FrameSpec.unpack(fitted[0]), (fitted[1], fitted[2])), shot)
        case [kind] if kind == _PLANES:
            from edgepacb.sources.upright import Planes  # only a video's spool needs PyAV

            return Picture(Planes.unpack(shot.recording.parts[1]), None, shot)
    return None


def _with_layout(entry: Entry, layout: Any, samples: bytes) -> Entry:
    entry.stored = row_charge(len(samples))
    if isinstance(layout[0], int):
        flags, recording, part, check = layout
        entry.picture = Picture(UNREAD, None, Shot(Footage(id=recording), part, check))
        entry.motion = Motion(bool(flags & _STILL), bool(flags & _TICK)) if flags & _WATCHED else None
        entry.original = not flags & _STAND_IN
    else:
        dtype, shape, entry.names, *rate = layout
        entry.picture, entry.rate = Picture(np.frombuffer(samples, dtype).reshape(shape).copy()), next(iter(rate), None)
    return entry


def _checksum(fields: list[Any], samples: bytes | memoryview) -> int:
    return zlib.crc32(samples, zlib.crc32(msgpack.packb(fields)))
