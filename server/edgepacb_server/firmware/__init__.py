"""The encoder for microcontrollers: the C sources in `c/`, and the files that are generated beside them."""

from collections.abc import Iterator
from pathlib import Path

from edgepacb.codecs.embedded.header import is_colour
from edgepacb.codecs.embedded.params import MAX_SORTED
from edgepacb.errors import InputError, UsageError
from edgepacb.policy import Policy
from edgepacb.storage.files import write_atomically
from edgepacb_server.firmware.known import known_packets
from edgepacb_server.firmware.tables import PolicyTables

_SOURCES = Path(__file__).with_name("c")


def require_c(policy: Policy) -> None:
    """Raise InputError unless the C encoder gives this policy's packets."""
    if not (policy.length and policy.params):
        raise InputError(
            "the C encoder sends packets of one fixed length, and this bundle has none; calibrate again with "
            "--max-bytes N, and without --video, --codec, --method and --max-rounds"
        )
    if is_colour(policy.spec) and policy.spec.size > MAX_SORTED:
        raise InputError(
            f"the C encoder takes colour images of up to {MAX_SORTED:,} samples, and this is a {policy.spec}; "
            "calibrate with --max-bytes N for a model that takes grey images, or colour ones of at most 36×36"
        )


def export_c(policy: Policy, folder: Path) -> None:
    """Write all that a C compiler or Arduino needs. An earlier export in the folder is replaced."""
    require_c(policy)
    tables = PolicyTables(policy)
    generated = {
        "edgepacb_policy.h": tables.header(),
        "edgepacb_policy.c": tables.source(),
        "edgepacb_known.h": known_packets(policy),
    }
    files = {Path(name): text.encode() for name, text in generated.items()} | dict(_sources())
    for name, content in files.items():
        path = folder / name
        if path.exists() and (
            name.suffix == ".ino" or name.name == "library.properties"
        ):  # the user may have edited it
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {path.parent}: {error.strerror}. Give -o a folder") from None
        write_atomically(path, content, 0o644)


def _sources() -> Iterator[tuple[Path, bytes]]:
    return ((path.relative_to(_SOURCES), path.read_bytes()) for path in sorted(_SOURCES.rglob("*")) if path.is_file())
