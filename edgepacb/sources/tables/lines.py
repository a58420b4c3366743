"""A table's lines as they arrive from a file or a pipe, whatever their encoding and line ends."""

import codecs
import io
import os
import re
import select
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import InputError
from edgepacb.sources.formats import open_unzipped
from edgepacb.text import encoding_of

MAX_LINE = 1 << 22  # characters
MAX_LINES_IN_CELL = 10
BINARY = "it holds binary data in no format that edgepacb reads; give images, video, sound, CSV, .npy, .npz or IDX"

_CHUNK = 1 << 20
_POLL_SECONDS = 0.1
# No part of the text: the zeros that a logger leaves when its power fails, and a serial line's framing and noise.
_STRAY_BYTES = re.compile(rb"\0{4,}|[\x01-\x08\x0e-\x1f]")
_LINE_END = re.compile(r"\r\n|\r|\n")
_CONTROL = re.compile("[\0-\x08\x0e-\x19\x1c-\x1f\ue000-\uf8ff]")
_OPENS_CELL = re.compile(r'(^|[,;\t|] *)"[^"]*(""[^"]*)*$')


class Line(NamedTuple):
    """A line of text, with any that a quoted cell runs on to."""

    number: int
    text: str


def read_lines(path: Path | None, title: str, closed: Callable[[], bool]) -> Iterator[Line | None]:
    """The lines at `path`, or of standard input. None says that a pipe is quiet for the moment."""
    chunks = _file_chunks(path) if path and path.is_file() else _pipe_chunks(path, closed)
    try:
        yield from _join_quoted(_split(_decode(chunks)))
    except InputError as error:
        raise InputError(f"cannot read {title}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {title} ({error}); check it, or copy it again") from None


def is_noise(line: Line) -> bool:
    """Whether it holds control characters, other than those that pad or frame it."""
    return _CONTROL.search(line.text.strip("\0\2\3 \t")) is not None


def looks_binary(sample: Sequence[Line]) -> bool:
    filled = [line for line in sample if line.text.strip("\0 \t")]
    return 2 * sum(map(is_noise, filled)) >= len(filled) > 0


def _file_chunks(path: Path) -> Iterator[bytes]:
    with open_unzipped(path) as file:
        yield from iter(lambda: file.read(_CHUNK), b"")


def _pipe_chunks(pipe: Path | None, closed: Callable[[], bool]) -> Iterator[bytes]:
    """Unbuffered, because a thread that waits within `sys.stdin` holds a lock that the interpreter needs to exit."""
    with io.FileIO(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) if pipe else os.dup(0)) as file:
        while not closed():
            chunk = file.read(_CHUNK) if select.select([file], [], [], _POLL_SECONDS)[0] else None
            if chunk == b"":
                return
            yield chunk or b""


def _decode(chunks: Iterator[bytes]) -> Iterator[str]:
    head, encoding = b"", encoding_of(b"")
    for chunk in filter(None, chunks):
        head += chunk
        encoding = encoding_of(_STRAY_BYTES.sub(lambda stray: b" " * len(stray[0]), head))
        if (encoding and (b"\n" in head or b"\r" in head)) or len(head) >= _CHUNK:
            break
    if not encoding:
        raise InputError(BINARY)
    decoder = codecs.getincrementaldecoder(encoding.replace("ascii", "utf-8"))  # later rows may have accents
    yield from map(decoder("replace").decode, chain([head], chunks))


def _split(texts: Iterator[str]) -> Iterator[Line | None]:
    """Unlike `io`, this gives a line that ends in a carriage return without waiting to see if a line feed follows."""
    number, rest, after_return = 0, "", False
    for text in texts:
        if not text:
            yield None
            continue
        *whole, rest = _LINE_END.split(rest + (text.removeprefix("\n") if after_return else text))
        yield from map(Line._make, enumerate(whole, number + 1))
        number, after_return = number + len(whole), text.endswith("\r")
        if len(rest) > MAX_LINE:
            raise InputError(f"line {number + 1} is over the limit of {MAX_LINE:,} characters; give CSV")
    if rest:
        yield Line(number + 1, rest)


def _join_quoted(lines: Iterator[Line | None]) -> Iterator[Line | None]:
    """Unlike `csv`, this lets a quote that never closes spoil its own line alone."""
    held: deque[Line] = deque()
    for line in lines:
        if line is None or not (held or '"' in line.text):
            yield line
            continue
        held.append(line)
        if len(held) > 1 and '"' in line.text and not _is_open(text := "\n".join(each.text for each in held)):
            yield Line(held[0].number, text)
            held.clear()
        while held and (len(held) > MAX_LINES_IN_CELL or not _is_open(held[0].text)):
            yield held.popleft()
    yield from held


def _is_open(text: str) -> bool:
    return text.count('"') % 2 == 1 and _OPENS_CELL.search(text) is not None
