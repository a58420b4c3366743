"""The real commands as real processes."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
ANY_PORT = ("--bind", "tcp://127.0.0.1:0", "--metrics", "127.0.0.1:0")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    """The condition's first true value. The limit is only there so that a failure ends."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Process:
    """`edgepacb ARGUMENTS`, killed when its block ends. Its output goes to files, so that it never blocks."""

    def __init__(self, *arguments, env=None, python=sys.executable, **options):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = Path(self._folder.name, "out"), Path(self._folder.name, "err")
        folders = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": folders, **(env or {})}
        command = [python, "-m", "edgepacb", *map(str, arguments)]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(command, stdout=out, stderr=err, env=environment, **options)

    @property
    def log(self):
        return self._err.read_text()

    @property
    def printed(self):
        """Bytes of standard output."""
        return self._out.stat().st_size

    @property
    def lines(self):
        """Each whole line of JSON printed so far."""
        return [json.loads(line) for line in self._out.read_text().split("\n")[:-1]]

    def wait(self, seconds=200):
        status = self.popen.wait(seconds)
        assert "Traceback" not in self.log, self.log
        return status

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()


class Serve(Process):
    """`edgepacb serve` on free loopback ports, unless the arguments name others."""

    def __init__(self, *arguments, **options):
        super().__init__("serve", *ANY_PORT, "--json", *arguments, **options)

    def _address(self, name):
        eventually(lambda: self.lines or self.popen.poll() is not None, 200)
        assert self.lines, self.log
        return self.lines[0][name]

    @property
    def url(self):
        """Waits until the server is ready."""
        return self._address("bind")

    @property
    def metrics(self):
        return self._address("metrics")


def stream(source, url, *arguments):
    """The results of an agent process that must succeed."""
    with Process("agent", source, "--server", url, "--json", *arguments) as agent:
        assert agent.wait() == 0, agent.log
        return agent.lines
