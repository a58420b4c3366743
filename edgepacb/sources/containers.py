"""Opening a file of sound or video. FFmpeg stops at the end of the first recording, so joined ones are opened apart."""

import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias, TypeVar

import av
from av.container import InputContainer

from edgepacb.errors import InputError

Part: TypeAlias = slice  # of a file's bytes, which is a recording by itself

_Track = TypeVar("_Track")
_OPENINGS = [  # each is too long to occur by chance
    re.compile(opening, re.DOTALL)
    for opening in (
        rb"RIFF....(WAVE\w{3}|AVI LIST)",
        rb"FORM....AIF[FC]",
        rb"fLaC[\0\x80]\0\0\x22",
        rb"caff\0\x01\0\0desc",
        rb"FLV\x01.\0\0\0\x09\0\0\0\0",
        rb"riff\x2e\x91\xcf\x11\xa5\xd6",  # Wave64
        rb"\x1a\x45\xdf\xa3.{1,8}\x42\x86\x81\x01",  # Matroska and WebM
        rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9",  # ASF
    )
]
_ID3 = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})", re.DOTALL)
_OGG_FIRST_PAGE = re.compile(b"OggS\0\2")


@contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    """A file's bytes. What FFmpeg or the system raises within becomes an InputError."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content
    except InputError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}, which may be damaged ({cause}); copy or save it again") from None


def parts_of(content: mmap.mmap) -> list[Part]:
    """The recordings that lie end to end in a file. Most files are one."""
    return [Part(*ends) for ends in pairwise([*_starts(content), len(content)])]


def open_part(path: Path, part: Part, **limits: str) -> InputContainer:
    """A playlist in a recording's clothing must not make FFmpeg reach for the network."""
    address = f"subfile,,start,{part.start},end,{part.stop},,:file:{path}"
    return av.open(
        address, container_options=limits | {"protocol_whitelist": "subfile,file"}, metadata_errors="replace"
    )


def chosen_track(tracks: Sequence[_Track], number: int | None, title: object) -> _Track:
    """One of several cameras or microphones. Only the user knows which the model is for."""
    if len(tracks) > 1 and not 1 <= (number or 0) <= len(tracks):
        raise InputError(f"{title} has {len(tracks)} tracks; choose one with --track, from 1 to {len(tracks)}")
    return tracks[(number or 1) - 1 if len(tracks) > 1 else 0]


def _starts(content: mmap.mmap) -> list[int]:
    if _OGG_FIRST_PAGE.match(content):  # a link of the chain begins with such a page for each of its tracks
        pages = [page.start() for page in _OGG_FIRST_PAGE.finditer(content)]
        return [0, *(page for before, page in pairwise(pages) if content.find(b"OggS", before + 4) != page)]
    if _ID3.match(content):  # an MP3's tag may also stand twice, or after the sound
        return [0, *[tag.start() for tag in _ID3.finditer(content) if _leads_sound(content, tag)][1:]]
    if content[4:8] == b"ftyp":
        return [0, *_later_mp4s(content)]
    opening = next((each for each in _OPENINGS if each.match(content)), None)
    return [found.start() for found in opening.finditer(content)] if opening else [0]


def _leads_sound(content: mmap.mmap, tag: re.Match[bytes]) -> bool:
    end = tag.end() + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[1])))
    return content[end : end + 2] >= b"\xff\xe0"


def _later_mp4s(content: mmap.mmap) -> Iterator[int]:
    """An MP4 may carry a preview within one of its boxes, so only the outermost are looked at."""
    at = 0
    while size := int.from_bytes(content[at : at + 4]):
        at += max(8, int.from_bytes(content[at + 8 : at + 16]) if size == 1 else size)
        if content[at + 4 : at + 8] == b"ftyp":
            yield at
