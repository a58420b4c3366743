"""Text in and out: decoding the files that people save, and making text safe to show."""

import re

from edgepacb.errors import InputError

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]?)(i?)b?", re.IGNORECASE)


def encoding_of(content: bytes) -> str | None:
    """The encoding of a text or of its beginning, or None for binary data."""
    import chardet

    return chardet.detect(content, max_bytes=1 << 20, include_encodings=_ENCODINGS)["encoding"]


def decode(content: bytes) -> str:
    """The text without its byte-order mark, or an InputError whose message follows the file's name."""
    if not (encoding := encoding_of(content)):
        raise InputError("it is not text; save it as UTF-8")
    return content.decode(encoding, "replace")


def parse_size(text: str) -> int:
    """Bytes, as in 4096, 500MB or 2GiB; 0 if it is no size."""
    found = _SIZE.fullmatch(text.strip())
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".find(found[2].lower() or " ")) if found else 0


def printable(text: str) -> str:
    """With control characters escaped, so that it cannot forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
