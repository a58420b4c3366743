"""Origins for a CSV file's frames, by which a spool resumes a file that has grown and resends one that was replaced.

A file's size and time cannot tell those two apart, so a frame is known by a digest of it and of all before it. A
bookmark for each frame would fill the spool, so the frames of a whole block share the digest at its end. Those after
the last whole block have one each, and keep it as an alias once their block is whole.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.sources.base import Item, unicode_name

# Spools hold keys that depend on these two. Changing either sends every file again.
_BLOCK_FRAMES = 256
_BLOCK_BYTES = 1 << 22


def with_origins(items: Iterator[Item], path: Path, version: str) -> Iterator[Item]:
    """`version` is the key, made of the file's size and time, that the oldest spools hold."""
    digest = hashlib.blake2b(unicode_name(path.absolute()).encode(), digest_size=16)
    held: list[tuple[Item, str]] = []

    def release(shared_key: str | None) -> Iterator[Item]:
        for item, own_key in held:
            origin, *aliases = ((key, item.index) for key in (shared_key, own_key, version) if key)
            yield item._replace(origin=origin, aliases=tuple(aliases))
        held.clear()

    try:
        for item in items:
            # A block is whole only once a frame follows it, since the file's last line may be half written.
            if len(held) == _BLOCK_FRAMES or len(held) * item.frame.nbytes >= _BLOCK_BYTES:
                yield from release(f"block {digest.hexdigest()}")
            digest.update(repr((item.index, item.captured_at, item.label, item.frame.shape)).encode())
            digest.update(item.frame.astype("<f8").tobytes())
            held.append((item, f"frame {digest.hexdigest()}"))
    except InputError:
        yield from release(None)  # the frames before a bad line are good
        raise
    yield from release(None)
