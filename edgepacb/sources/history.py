"""The identity of a file's frames, by which a spool resumes a file that has grown and resends one that was replaced."""

import hashlib
from collections.abc import Callable
from typing import TypeAlias

Origin: TypeAlias = tuple[str, int]  # a key for a file's content, and a frame's position there
HasTaken: TypeAlias = Callable[[Origin], bool]  # whether a spool's bookmark for that key has reached that position


class History:
    """A key for each length that a file may have had on its way to the present one.

    A key is a digest of the samples or packets so far, since a recorder rewrites the header as it goes. Frames are
    bookmarked under the last key, so a spool holds one bookmark for each time that it read the file.
    """

    def __init__(self, identity: str, version: str) -> None:
        """`identity` is the file's name with the options, and `version` has its size and time too."""
        self._digest = hashlib.blake2b(identity.encode(), digest_size=16)
        self.version = version
        self._keys = [version]
        self._bookmarked: list[str] | None = None

    def add(self, content: bytes) -> None:
        self._digest.update(content)
        self._keys.append(self._digest.hexdigest())

    def doubt_last(self) -> None:
        """For packets, of which the last may be half written."""
        del self._keys[max(1, len(self._keys) - 1) :]

    def origin(self, position: int) -> Origin:
        return self._keys[-1], position

    def covers(self, position: int, has_taken: HasTaken) -> bool:
        """Whether the frame at `position` was taken when the file had any of its lengths."""
        if self._bookmarked is None:
            self._bookmarked = [key for key in self._keys if has_taken((key, 0))]
        return any(has_taken((key, position)) for key in self._bookmarked)
