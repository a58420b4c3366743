"""The sensors that may connect: one .pub file each, in a folder that is read again while the server runs."""

import logging
from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.net import keys
from edgepacb.text import printable

logger = logging.getLogger(__name__)


class AllowList:
    """The public keys that may connect. A file or a folder that cannot be read admits no one."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"--allow {folder} is not a folder; make it, and put each sensor's .pub file in it")
        self.folder = folder
        self.names: dict[str, str] = {}  # by public key; replaced whole, since the handshake thread reads it
        self.refused = 0
        self._files: dict[Path, tuple[tuple[int, int, int], str]] = {}  # each one's version and key
        self._warnings: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        """Only new and changed files are opened, so a process out of descriptors still keeps and revokes its keys."""
        files, warnings = {}, set()
        try:
            paths = sorted(self.folder.glob("*.pub"))
        except OSError:
            paths = list(self._files)
        for path in paths:
            try:
                status = path.stat()
                version = (status.st_ino, status.st_size, status.st_ctime_ns)
                known = self._files.get(path)
                files[path] = known if known and known[0] == version else (version, keys.read_public(path).decode())
            except (OSError, InputError) as error:
                warnings.add(str(error))
        if not files:
            warnings.add(f"{self.folder} holds no sensor's .pub file, so no sensor can connect")
        for warning in warnings - self._warnings:
            logger.warning("%s", printable(warning))
        self._files, self._warnings = files, warnings
        self.names = {key: path.stem for path, (_, key) in files.items()}

    def callback(self, domain: str, key: bytes) -> bool:
        """What pyzmq's authenticator asks at each handshake."""
        allowed = key.decode() in self.names
        self.refused += not allowed
        return allowed
