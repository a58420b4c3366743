"""A spool on a disk that really is full: a small tmpfs, in a mount namespace of its own."""

import subprocess
import sys

import numpy as np
import pytest

from edgepacb_server import calibrate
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


def full(folder, *commands):
    """Each `edgepacb` command's status, and all that they logged, with `folder` on a disk of 64 kB."""
    script = 'mount -t tmpfs -o size=64k small "$0"'
    script += "".join(f"; {sys.executable} -m edgepacb {command} >&2; echo $?" for command in commands)
    folder.mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script + '; ls -A "$0"/k*', folder]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in ran.stderr
    return ran.stdout.split(), ran.stderr


def test_the_other_writers_say_that_the_disk_is_full_and_keep_what_they_wrote(tmp_path):
    np.save(source := tmp_path / "x.npy", toy.frames(3000, seed=40))
    bundle = calibrate(toy.model, toy.frames(100, seed=1), eta=0.1, max_rounds=1)
    bundle.save(tmp_path / "b"), bundle.export(tmp_path / "p")
    disk = tmp_path / "disk"
    with serving(tmp_path / "b") as live:
        agent = f"agent {source} --limit 100 --server {live.url}"
        said, log = full(
            disk,
            f"encode {tmp_path}/p {source} -o {disk}/card",
            f"decode {tmp_path}/b {disk}/card",
            f"keygen {disk}/key",
            f"{agent} --spool {disk}/spool",
            f"{agent} --keep 0 --keep-dir {disk}/archive",
        )
    assert (said[0], said[2:]) == ("1", ["1"] * 3)
    assert log.count("space") >= 4 and log.count(" bytes\n") > 1000


def test_kept_originals_make_room_for_newer_ones(toy_bundle, tmp_path):
    np.save(source := tmp_path / "x.npy", toy.frames(200, seed=40))
    with serving(toy_bundle) as live:
        said, _ = full(
            disk := tmp_path / "disk", f"agent {source} --server {live.url} --keep left --keep-dir {disk}/kept"
        )
    assert said[0] == "0" and any("-19" in name for name in said)
