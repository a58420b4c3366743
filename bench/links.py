"""What the benchmarks of real processes share: a server with keys, and the peak of a process's memory."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from edgepacb.net import keys
from edgepacb.net.endpoints import Endpoint
from edgepacb_server.commands.status import fetch
from tests.processes import Serve


class Locked(NamedTuple):
    process: Serve
    url: str
    keys: dict[str, Path]  # the keywords of an `Agent` that it admits

    @property
    def flags(self) -> tuple[object, ...]:
        return "--key", self.keys["key"], "--server-key", self.keys["server_key"]

    def status(self) -> dict[str, Any]:
        return fetch(Endpoint.parse(self.process.metrics))


@contextmanager
def locked_server(bundle: Path, *arguments: object) -> Iterator[Locked]:
    """Keys are made beside the bundle."""
    folder = bundle.parent
    if not (folder / "allowed").exists():
        (folder / "allowed").mkdir()
        keys.generate(folder / "server")
        shutil.copy(keys.generate(folder / "sensor")[1], folder / "allowed")
    with Serve(bundle, "--key", folder / "server.key", "--allow", folder / "allowed", *arguments) as process:
        yield Locked(process, process.url, {"key": folder / "sensor.key", "server_key": folder / "server.pub"})


def peak_megabytes(process: subprocess.Popen) -> float:
    """The kernel's own high-water mark, read until the process ends."""
    peak = 0
    while process.poll() is None:
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
        time.sleep(0.05)
    assert process.returncode == 0
    return peak * 1024 / 1e6
