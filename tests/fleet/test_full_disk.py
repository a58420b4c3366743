"""A spool on a disk that really is full: a small tmpfs, in a mount namespace of its own."""

import subprocess
import sys

import numpy as np
import pytest

from tests import toy
from tests.live import rows, serving
from tests.processes import free_port
from tests.relay import Relay

pytestmark = pytest.mark.fleet

DROPPING = """
import sys, numpy, edgepacb
with edgepacb.Agent(sys.argv[1], spool=sys.argv[2], when_full="drop") as agent:
    futures = [agent.submit(numpy.zeros((100, 100), "uint8")) for _ in range(400)]
    kept = [not future.done() for future in futures]
assert 50 < sum(kept) < 400 and kept == sorted(kept), kept
"""


def on_a_small_disk(folder, *arguments):
    script = 'mount -t tmpfs -o size=4m small "$0" && exec "$@"'
    folder.mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder, sys.executable, *arguments]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, "counts as full" in ran.stderr) == (0, True), ran.stderr


def test_a_finite_source_waits_and_loses_nothing(toy_bundle, tmp_path):
    np.save(tmp_path / "x.npy", np.kron(toy.frames(600, seed=40), np.ones((1, 16, 16), np.uint8)))
    with serving(toy_bundle, "--results", tmp_path / "r.db", "--max-open-frames", 1) as live:
        with Relay(live.url, delay=0.005) as relay:
            agent = ("-m", "edgepacb", "agent", tmp_path / "x.npy", "--server", relay.url)
            on_a_small_disk(tmp_path / "disk", *agent, "--spool", tmp_path / "disk")
    assert [row["seq"] for row in rows(tmp_path / "r.db")] == list(range(600))


def test_a_live_source_drops_its_oldest(tmp_path):
    on_a_small_disk(tmp_path / "disk", "-c", DROPPING, f"127.0.0.1:{free_port()}", tmp_path / "disk")
