"""This checkout against the first release: each end talks to the other's, and what the release stored still opens."""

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
from tests.processes import ROOT, Process, Serve, free_port

pytestmark = pytest.mark.fleet

RELEASE = "bdf90ba"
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
            return process.lines if "--json" in arguments else None

    @contextmanager
    def serving(self, *arguments):
        with Serve(*arguments, **self.options) as server:
            yield server
            server.popen.terminate()
            assert server.wait() == 0, server.log

    def stream(self, server, *arguments):
        return self.run("agent", "frames.npy", "--server", server.url, "--json", "--timeout", 300, *arguments)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    shutil.copy(toy.__file__, folder)
    np.save(folder / "frames.npy", FRAMES)
    np.save(folder / "calibration.npy", toy.frames(600, seed=40))
    return folder


@pytest.fixture(scope="module")
def release(tmp_path_factory, folder):
    home = tmp_path_factory.mktemp("release")
    subprocess.run(["git", "archive", "-o", home / "source.zip", RELEASE], cwd=ROOT, check=True)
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


@pytest.mark.parametrize(("codec", "keys"), [("embedded", False), ("embedded", True), ("jpeg", False)])
@pytest.mark.parametrize("calibrator", ["release", "checkout"])
def test_each_end_gets_equal_labels_and_bytes_from_the_other(release, checkout, request, calibrator, codec, keys):
    bundle = f"{calibrator}-{codec}-{keys}.bundle"
    goal = ("--eta", 0.05, "--codec", codec, "--round-cost", 0, "--audit-rate", 0.2)
    request.getfixturevalue(calibrator).run("calibrate", "toy:model", "calibration.npy", *goal, "-o", bundle)
    served = []
    # A released server need not open a later bundle.
    for server_side in (release, checkout) if calibrator == "release" else (checkout,):
        with server_side.serving(bundle, *SERVER_KEYS * keys) as server:
            served += [answers(sensor.stream(server, *SENSOR_KEYS * keys)) for sensor in (release, checkout)]
    assert len(served[0]) == len(FRAMES)
    assert len({code_length for _, code_length, _ in served[0]}) > 1
    assert all(each == served[0] for each in served)


@pytest.mark.parametrize("rounds", [1, 8])
def test_a_released_sensor_and_bundle_work_under_the_ledger(release, checkout, folder, rounds):
    bundle, frames = f"ledger-{rounds}.bundle", toy.frames(1500, seed=43, fragile=1.0)
    np.save(folder / "fragile.npy", frames)
    goal = ("--eta", 0.05, "--round-cost", 0, "--max-rounds", rounds)
    release.run("calibrate", "toy:model", "calibration.npy", *goal, "-o", bundle)
    with checkout.serving(bundle, "--slack", 300, "--results", f"{bundle}.db") as server:
        results = release.run("agent", "fragile.npy", "--server", server.url, "--json", "--timeout", 300)
    (alone,) = checkout.run("evaluate", bundle, "fragile.npy", "--json")
    flipped = [each["label"] for each in results] != toy.model(frames).argmax(axis=1)
    audited = np.array([row["audit_bytes"] is not None for row in rows(folder / f"{bundle}.db")])
    assert flipped.sum() <= 0.05 * len(frames) + 300 < alone["flips"]
    assert audited.any() and not flipped[audited].any()
    assert all(each["certified"] for each in results)


def test_what_the_release_stored_opens_whole(release, checkout, folder):
    training = toy.frames(400, seed=42)
    np.savez(folder / "training.npz", x=training, y=toy.model(training).argmax(axis=1))
    release.run("train", "training.npz", "-o", "old.model")
    release.run("calibrate", "old.model", "calibration.npy", "--eta", 0.05, "--audit-rate", 1, "-o", "old.bundle")
    stored = ("old.bundle", "--results", "old.db", "--state", "old.state")
    with release.serving(*stored) as server:
        before = answers(release.stream(server))
        status = fetch(Endpoint.parse(server.metrics))
    old_rows = rows(folder / "old.db", "SELECT * FROM results")
    offline = ("--server", f"127.0.0.1:{free_port()}", "--timeout", 2)
    release.run("agent", "frames.npy", *offline, "--spool", "old.spool", status=1)
    assert status["constraints"][0]["audits"] == len(old_rows) == len(FRAMES)

    assert Bundle.load(folder / "old.bundle").id == status["bundle"]
    assert replayed(folder / "old.bundle") == before
    again = calibrate(folder / "old.model", folder / "calibration.npy", eta=0.05)
    assert np.array_equal(*(evaluate(each, FRAMES).original_labels for each in (again, folder / "old.bundle")))

    np.save(folder / "one.npy", FRAMES[:1])
    with checkout.serving(*stored) as server:
        assert server.url
        counts = fetch(Endpoint.parse(server.metrics))["constraints"][0]
        assert counts.items() >= status["constraints"][0].items()
        # The spooled frames come first, then the new one. The spool also remembers that it took all of frames.npy.
        spooled = checkout.run("agent", "one.npy", "--server", server.url, "--json", "--spool", "old.spool")
        assert answers(spooled) == [*before, before[0]]
        assert checkout.stream(server, "--spool", "old.spool") == []
    new_rows = rows(folder / "old.db", f"SELECT {', '.join(old_rows[0])} FROM results")
    assert len(new_rows) == 2 * len(FRAMES) + 1
    assert all(row in new_rows for row in old_rows)
