"""Text in and out: decoding the files that people save, and making text safe to show."""

from collections.abc import Sequence

from edgepacb.errors import InputError

ENCODINGS = ("utf_8", "utf_16", "utf_32", "cp1252")  # the wide ones are known by their byte-order mark

_MOST_MESS = 3.0  # keys and tables look messy beside prose, but UTF-16 read as single bytes scores 4


def encoding_of(content: bytes, among: Sequence[str] = ENCODINGS, most_mess: float = _MOST_MESS) -> str:
    """The first of those encodings that fits. The library's own favourite may read "°C" in UTF-8 as "Â°C"."""
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=list(among), threshold=most_mess, preemptive_behaviour=False)
    if not matches:
        raise InputError("it is not text in an encoding that edgepacb reads; save it as UTF-8")
    return min((match.encoding for match in matches), key=among.index)


def decode(content: bytes) -> str:
    """The text without its byte-order mark, or an InputError whose message follows the file's name."""
    return content.decode(encoding_of(content)).removeprefix("\ufeff")


def printable(text: str) -> str:
    """With control characters escaped, so that it cannot forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
