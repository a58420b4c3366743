"""Checks of the untrusted values in a message. Each failure is a ProtocolError."""

from typing import Any

import msgpack

from edgepacb.errors import ProtocolError

MAX_WINDOW = 1024
MAX_TEXT = 1024  # characters of a name or a reason
MAX_SEQ = 1 << 62


def unpack(data: bytes, max_lists: int, max_items: int = MAX_WINDOW) -> Any:
    """A byte of msgpack can cost 70 of memory, so lists are counted and maps are not taken at all."""

    def count_list(items: list[Any]) -> list[Any]:
        nonlocal max_lists
        max_lists -= 1
        if max_lists < 0:
            raise ValueError("too many lists")
        return items

    def refuse(*_: object) -> None:
        raise ValueError("a map or an extension type")

    try:
        return msgpack.unpackb(
            data, list_hook=count_list, object_hook=refuse, ext_hook=refuse, max_array_len=max_items, max_map_len=0
        )
    except (ValueError, OverflowError) as error:
        raise ProtocolError(f"a message that is not msgpack within the limits ({type(error).__name__})") from None


def count(value: object) -> int:
    if type(value) is int and 0 <= value <= MAX_SEQ:
        return value
    raise ProtocolError("a count out of range")


def text(value: object) -> str:
    if isinstance(value, str) and len(value) <= MAX_TEXT:
        return value
    raise ProtocolError(f"a text that is none, or is over {MAX_TEXT} characters")
