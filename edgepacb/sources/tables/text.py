"""A table's lines as they arrive, whatever their encoding and line ends."""

import codecs
import io
import os
import re
import select
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import InputError
from edgepacb.sources.formats import open_unzipped

MAX_LINE = 1 << 22  # characters
MAX_LINES_IN_CELL = 10

_CHUNK = 1 << 16
_POLL_SECONDS = 0.1
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE_END = re.compile(r"\r\n|\r|\n")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_OPENS_CELL = re.compile(r'(^|[,;\t|] *)"[^"]*(""[^"]*)*$')


class Line(NamedTuple):
    number: int
    text: str


def file_chunks(path: Path) -> Iterator[bytes]:
    try:
        with open_unzipped(path) as file:
            yield from iter(lambda: file.read(_CHUNK), b"")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path} ({error}); check it, or copy it again") from None


def pipe_chunks(pipe: Path | None, closed: Callable[[], bool]) -> Iterator[bytes]:
    """What a pipe, or else standard input, gives as soon as it does, and no bytes now and then while it is quiet.

    Unbuffered, because a thread that waits within `sys.stdin` holds a lock that the interpreter needs to exit.
    """
    descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY) if pipe else os.dup(0)
    with io.FileIO(descriptor) as file:
        while not closed():
            chunk = file.read(_CHUNK) if select.select([file], [], [], _POLL_SECONDS)[0] else None
            if chunk == b"":
                return
            yield chunk or b""


def lines(chunks: Iterable[bytes], title: str) -> Iterator[Line | None]:
    """Each line, with any that a quoted cell runs on to. None says that the input is quiet for the moment."""
    held: deque[Line] = deque()
    for line in _split(_decode(iter(chunks)), title):
        if line is None or not (held or '"' in line.text):
            yield line
            continue
        held.append(line)
        if len(held) > 1 and '"' in line.text and not _is_open(text := "\n".join(each.text for each in held)):
            yield Line(held[0].number, text)
            held.clear()
        # A quote that never closes spoils its own line alone.
        while held and (len(held) > MAX_LINES_IN_CELL or not _is_open(held[0].text)):
            yield held.popleft()
    yield from held


def _is_open(text: str) -> bool:
    return text.count('"') % 2 == 1 and _OPENS_CELL.search(text) is not None


def _decode(chunks: Iterator[bytes]) -> Iterator[str]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 4 or head.endswith(b"\n"):
            break
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), "utf-8-sig")
    if len(head) >= 4 and (zeros := [byte == 0 for byte in head[:4]]) in ([False, True] * 2, [True, False] * 2):
        encoding = "utf-16-be" if zeros[0] else "utf-16-le"
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if encoding == "utf-8-sig" else "replace")
    for chunk in chain([head], chunks):
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _split(texts: Iterator[str], title: str) -> Iterator[Line | None]:
    number, rest, after_return = 0, "", False
    for text in texts:
        if not text:
            yield None
            continue
        # A line that ends in a carriage return is given at once, before it is known whether a line feed follows.
        first, *others = _LINE_END.split(text.removeprefix("\n") if after_return else text)
        *whole, rest = rest + first, *others
        after_return = text.endswith("\r")
        for each in whole:
            number += 1
            yield Line(number, _legible(each))
        if len(rest) > MAX_LINE:
            raise InputError(f"line {number + 1} of {title} is over the limit of {MAX_LINE:,} characters; give CSV")
    if rest:
        yield Line(number + 1, _legible(rest))


def _legible(text: str) -> str:
    """A line that is not UTF-8 is taken to be Windows-1252, as Excel saves it."""
    if text.isascii() or not _NOT_UTF8.search(text):
        return text
    return text.encode(errors="surrogateescape").decode("cp1252", errors="replace")
