"""Pictures as they are kept for later: a camera's own packets, from which its frames can be decoded again."""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from edgepacb.frames.decoded import Decoded
from edgepacb.frames.spec import Frame


@dataclass(eq=False, slots=True)
class Footage:
    """A header, and then the packets of one group of pictures, to which its source may still be adding."""

    parts: list[bytes] = field(default_factory=list)
    id: int | None = None  # in the spool's file, once it has been written there


class Shot(NamedTuple):
    """One picture of a recording. It needs no part after its own."""

    recording: Footage
    part: int
    check: int = 0  # the `fingerprint` of the frame that it decodes to
    read: int = 0  # bytes that its source had read by then


def fingerprint(frame: Frame | Decoded) -> int:
    """Enough to tell whether a decoder, perhaps of a later version, gave the same frame again."""
    planes = frame.planes() if isinstance(frame, Decoded) else [frame]
    return zlib.crc32(b"".join(plane[::16, ::16].tobytes() for plane in planes))
