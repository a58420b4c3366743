"""CURVE keys on disk. A key file is one line: `edgepacb secret-key 1 KEY` or `edgepacb public-key 1 KEY`."""

import logging
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

import zmq

from edgepacb.errors import InputError
from edgepacb.storage.files import write_atomically
from edgepacb.text import decode

logger = logging.getLogger(__name__)

_LINE = re.compile(r"edgepacb (secret|public)-key 1 ([-0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#]{40})")
_MAX_FILE_BYTES = 1024


class KeyPair(NamedTuple):
    """A public key and its secret, in Z85, as ZeroMQ takes them."""

    public: bytes
    secret: bytes


def generate(stem: Path) -> tuple[Path, Path]:
    """Write STEM.key, for its owner's eyes alone, and STEM.pub."""
    secret_path, public_path = (Path(f"{stem}{suffix}") for suffix in (".key", ".pub"))
    for path in (secret_path, public_path):
        if path.exists():
            raise InputError(f"{path} exists already; choose another name, or remove it first")
    pair = KeyPair(*zmq.curve_keypair())
    write_atomically(secret_path, b"edgepacb secret-key 1 %s\n" % pair.secret)
    try:
        write_atomically(public_path, b"edgepacb public-key 1 %s\n" % pair.public, mode=0o644)
    except InputError:
        secret_path.unlink()  # half a pair would only block the next try
        raise
    return secret_path, public_path


def read_pair(path: Path) -> KeyPair:
    secret = _read(path, "secret")
    if os.name == "posix" and path.stat().st_mode & 0o007:
        logger.warning("every user can read the secret key %s; run: chmod 600 %s", path, path)
    try:
        return KeyPair(zmq.curve_public(secret), secret)
    except zmq.ZMQError:
        raise InputError(f"the key in {path} is damaged; copy it again") from None


def read_public(path: Path) -> bytes:
    return _read(path, "public")


def _read(path: Path, kind: Literal["secret", "public"]) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise InputError(f"cannot read the key {path}: {error.strerror}. `edgepacb keygen` makes keys") from None
    try:
        found = _LINE.fullmatch(decode(content).strip())
    except InputError:
        found = None
    wanted = f"the {'.key' if kind == 'secret' else '.pub'} file from `edgepacb keygen`"
    if found is None:
        raise InputError(f"{path} is not an edgepacb key; give {wanted}")
    if found[1] != kind:
        raise InputError(f"{path} holds a {found[1]} key where a {kind} one is needed; give {wanted}")
    return found[2].encode()
