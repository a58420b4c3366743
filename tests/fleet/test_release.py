"""This checkout against each release: its sensors are told to upgrade, and what it stored still opens."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from edgepacb.net.endpoints import Endpoint
from edgepacb_server import Bundle, calibrate, evaluate
from edgepacb_server.commands.status import fetch
from tests import toy
from tests.live import rows
from tests.processes import ROOT, Process, Serve, eventually, free_port

pytestmark = pytest.mark.fleet

RELEASES = ("bdf90ba", "01edb7c")
FRAMES = toy.frames(200, seed=41)
SERVER_KEYS = ("--key", "server.key", "--allow", "allowed")
SENSOR_KEYS = ("--key", "sensor.key", "--server-key", "server.pub")


class Installation(NamedTuple):
    """An edgepacb whose commands run in `folder`, where the checkout cannot be imported in its place."""

    python: Path
    folder: Path

    @property
    def options(self):
        return {"python": self.python, "cwd": self.folder, "env": {"PYTHONPATH": str(self.folder)}}

    def run(self, *arguments, status=0):
        with Process(*arguments, **self.options) as process:
            assert process.wait(600) == status, process.log
            return process.lines if "--json" in arguments else process.log

    @contextmanager
    def serving(self, *arguments):
        with Serve(*arguments, **self.options) as server:
            yield server
            server.popen.terminate()
            assert server.wait() == 0, server.log

    def stream(self, server, *arguments):
        return self.run("agent", "frames.npy", "--server", server.url, "--json", "--timeout", 300, *arguments)


@pytest.fixture(scope="module", params=RELEASES)
def commit(request):
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory, commit):
    folder = tmp_path_factory.mktemp(commit)
    shutil.copy(toy.__file__, folder)
    np.save(folder / "frames.npy", FRAMES)
    np.save(folder / "calibration.npy", toy.frames(600, seed=40))
    return folder


@pytest.fixture(scope="module")
def release(tmp_path_factory, folder, commit):
    home = tmp_path_factory.mktemp("release")
    subprocess.run(["git", "archive", "-o", home / "source.zip", commit], cwd=ROOT, check=True)
    shutil.unpack_archive(home / "source.zip", home / "source")
    subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
    install = [home / "venv/bin/pip", "install", "-q", "-c", "constraints.txt", ".[server]"]
    subprocess.run(install, cwd=home / "source", check=True)
    release = Installation(home / "venv/bin/python", folder)
    for name in ("server", "sensor"):
        release.run("keygen", name)
    (folder / "allowed").mkdir()
    shutil.copy(folder / "sensor.pub", folder / "allowed")
    return release


@pytest.fixture(scope="module")
def checkout(folder):
    return Installation(Path(sys.executable), folder)


def answers(results):
    return [(each["label"], each["code_length"], each["rounds"]) for each in results]


def replayed(bundle):
    result = evaluate(bundle, FRAMES)
    return list(zip(result.labels, result.code_lengths, result.rounds, strict=True))


def test_an_old_sensor_is_told_to_upgrade_and_its_spool_is_sent_once_it_has(release, checkout, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    release.run("calibrate", "toy:model", "calibration.npy", "--eta", 0.05, "--codec", "jpeg", "-o", "jpeg.bundle")
    spooling = ("agent", "frames.npy", *SENSOR_KEYS, "--spool", "waiting.spool")
    release.run(*spooling, "--server", f"127.0.0.1:{free_port()}", "--timeout", 2, status=1)
    with checkout.serving("jpeg.bundle", *SERVER_KEYS, "--slack", "off") as server:
        assert "upgrade edgepacb on this sensor" in release.run(*spooling, "--server", server.url, status=1)
        assert answers(checkout.run(*spooling, "--server", server.url, "--json")) == replayed(folder / "jpeg.bundle")


def test_what_a_killed_release_left_opens_whole(release, checkout, folder, commit):
    frames = toy.frames(6000, seed=43, fragile=0.05)
    np.save(folder / "many.npy", frames)
    np.savez(folder / "training.npz", x=FRAMES, y=toy.model(FRAMES).argmax(axis=1))
    release.run("train", "training.npz", "-o", "old.model")
    release.run("calibrate", "old.model", "calibration.npy", "--eta", 0.05, "-o", "old.bundle")
    ledger, spooling = ("--slack", 300) * (commit != RELEASES[0]), ("agent", "many.npy", "--spool", "old.spool")
    stored = ("old.bundle", "--results", "old.db", "--state", "old.state", *ledger)
    with Serve(*stored, **release.options) as server:
        with Process(*spooling, "--server", server.url, **release.options):
            eventually(lambda: len(rows(folder / "old.db")) > 500, 300)
            server.kill()
    old_rows = rows(shutil.copytree(folder, folder.with_suffix(".copy")) / "old.db", "SELECT * FROM results")
    assert len(old_rows) < len(frames)
    assert Bundle.load(folder / "old.bundle").id == old_rows[0]["certificate"]
    again = calibrate(folder / "old.model", folder / "calibration.npy", eta=0.05)
    assert np.array_equal(*(evaluate(each, FRAMES).original_labels for each in (again, folder / "old.bundle")))

    with checkout.serving(*stored) as server:
        checkout.run(*spooling, "--server", server.url)
        (account,) = fetch(Endpoint.parse(server.metrics))["ledgers"]
        assert "was lost" not in server.log
    new_rows = rows(folder / "old.db", f"SELECT {', '.join(old_rows[0])} FROM results ORDER BY rowid")
    assert (len(new_rows), new_rows[: len(old_rows)]) == (len(frames), old_rows)
    assert account["frames"] == len(frames) or not ledger  # the promise went on, and no frame earned twice
