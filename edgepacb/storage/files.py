"""Files that are never seen half-written, and the envelope of edgepacb's own formats."""

import hashlib
import os
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from edgepacb.errors import InputError, StorageError, UsageError

_DIGEST_BYTES = 32
_TITLE = re.compile(rb"edgepacb ([a-z-]+) \d")


def private(name: str, flags: int) -> int:
    """An opener for `open`, whose new files only their owner can read: they may hold people's pictures."""
    return os.open(name, flags, 0o600)


def state_folder() -> Path:
    """Where this user's agents keep what no option places."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "edgepacb")


def private_folder(folder: Path) -> None:
    """Make it for its owner alone, unless it exists."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"cannot make the folder {folder}: {error.strerror}. Choose a writable one") from None


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """After a crash, `path` holds its old content or the new one, whole."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise InputError(f"cannot write {path}: {error.strerror}. Check the folder and its free space") from None


def check_outputs(outputs: list[Path], inputs: list[str | None]) -> None:
    """Refuse files that cannot be written, or that would replace an input: before minutes of work, not after."""
    taken = [os.path.realpath(name) for name in inputs if name]
    for path in outputs:
        if os.path.realpath(path) in taken:
            raise UsageError(f"{path} is named twice, and writing it would destroy the other; give another name")
        if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise InputError(f"cannot write {path}; name a file in a folder that exists and can be written")
        taken.append(os.path.realpath(path))


def spare_other_kinds(path: Path, kind: str) -> None:
    """Refuse to replace another kind of edgepacb's files. Without its bundle, for one, no packet can be answered."""
    if path.is_file():
        with path.open("rb") as file:
            title = _TITLE.match(file.read(64))
        if title and (found := title[1].decode()) != kind:
            raise UsageError(f"{path} holds edgepacb's {found}, which this would destroy; give another name")


def sync_folder(folder: Path) -> None:
    """Make a rename in it survive a power cut, on the systems that can sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class FileFormat:
    """A kind of versioned file: a line `edgepacb NAME VERSION`, a msgpack map, and the SHA-256 of both."""

    name: str
    version: int

    @property
    def _magic(self) -> bytes:
        return f"edgepacb {self.name} ".encode()

    def recognises(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(self._magic)) == self._magic

    def save(self, path: Path, fields: dict[str, Any]) -> None:
        content = self._magic + b"%d\n" % self.version + msgpack.packb(fields)
        write_atomically(path, content + hashlib.sha256(content).digest())

    def load(self, path: Path) -> dict[str, Any]:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read the {self.name} {path}: {error.strerror}. Check the path") from None
        if not content.startswith(self._magic):
            raise InputError(f"{path} is not an edgepacb {self.name}; give the file that edgepacb wrote")
        version, _, body = content[len(self._magic) : -_DIGEST_BYTES].partition(b"\n")
        if version.isdigit() and int(version) > self.version:
            raise InputError(f"{path} is a version {int(version)} {self.name}; upgrade edgepacb to read it")
        if hashlib.sha256(content[:-_DIGEST_BYTES]).digest() != content[-_DIGEST_BYTES:]:
            raise InputError(f"{path} is cut short or damaged; copy it again")
        fields: dict[str, Any] = msgpack.unpackb(body)
        return fields
