"""SIGKILL for an agent and a server at random moments, while the results rotate under a reader.

Each process is forked from one that has loaded the code and the kernels, so a restart takes a fraction of a second.
"""

import itertools
import logging
import multiprocessing
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from edgepacb import Agent
from edgepacb.cli import commands, main
from edgepacb_server import calibrate, evaluate
from edgepacb_server.serving import server
from edgepacb_server.serving.reloading import warmed_up
from tests import toy
from tests.live import rows
from tests.processes import eventually, free_port

FORK = multiprocessing.get_context("fork")
FRAMES = toy.frames(1000, seed=2)
RENAME_EVERY = 50  # kills


class KillRun:
    """The files and the port that an agent, a server and a reader share, and what each of them does."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.results, self.bundle = folder, folder / "results.db", folder / "toy.bundle"
        self.url = f"tcp://127.0.0.1:{free_port()}"
        self.labels, self.cursors = FORK.RawValue("q"), FORK.RawValue("q")

    def server(self) -> None:
        logging.disable(logging.WARNING)
        server._PERIODIC_SECONDS = 0.05  # so that even a short life has rotations for a kill to interrupt
        flags = ["--bind", self.url, "--metrics", "127.0.0.1:0", "--audit-rate", "0.1", "--rotate-size", "60kB"]
        sys.exit(main(["serve", str(self.bundle), "--results", str(self.results), *flags]))

    def agent(self) -> None:
        """Notes each frame's name once `submit` has accepted it. The name ends in the frame's place in FRAMES."""
        logging.disable(logging.WARNING)
        with self._agent() as agent, (self.folder / "accepted").open("a", buffering=1) as accepted:
            for index in itertools.count():
                agent.submit(FRAMES[index % len(FRAMES)], name=(name := f"{time.time_ns()}-{index % len(FRAMES)}"))
                print(name, file=accepted)
                time.sleep(0.005)

    def last_agent(self) -> None:
        with self._agent() as agent:
            agent.classify(FRAMES[0], name="last-0")  # behind all that the spool holds

    def reader(self) -> None:
        while True:
            time.sleep(0.05)
            with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{self.results}?mode=rw", uri=True)) as reader:
                cursor = reader.execute("SELECT * FROM results")
                if cursor.fetchone():
                    self.cursors.value += 1
                    time.sleep(1)

    def await_label(self) -> None:
        before = self.labels.value
        eventually(lambda: self.labels.value > before)

    def _agent(self) -> Agent:
        def count(_: object) -> None:
            self.labels.value += 1

        return Agent(self.url, spool=self.folder / "spool", on_result=count)


def kill_run(kills: int) -> str:
    """Call it in a process that has no other threads, since it forks."""
    with tempfile.TemporaryDirectory() as folder:
        run = KillRun(Path(folder))
        warmed_up(calibrate(toy.model, toy.frames(1500, seed=1), eta=0.02)).save(run.bundle)
        commands.load("serve")
        began = time.monotonic()
        victims = _kill(run, kills)
        seconds = time.monotonic() - began
        return (
            f"{victims['agent']} kills of the agent and {victims['server']} of the server in {seconds:.0f} s, under "
            f"{run.cursors.value} open cursors; {_check(run)}"
        )


def _start(work: Callable[[], None]) -> multiprocessing.process.BaseProcess:
    process = FORK.Process(target=work)
    process.start()
    return process


def _kill(run: KillRun, kills: int) -> Counter[str]:
    """One kill in five comes without waiting for frames to flow, so that starts and recoveries are hit too."""
    draw, victims = random.Random(0), Counter[str]()
    processes = {role: _start(getattr(run, role)) for role in ("server", "agent", "reader")}
    try:
        for number in range(1, kills + 1):
            if number % RENAME_EVERY == 0:
                run.await_label()
                run.results.rename(run.folder / f"renamed-{number}.db")
                eventually(run.results.exists)
            elif draw.random() < 0.8:
                run.await_label()
            time.sleep(draw.uniform(0, 0.1))
            assert all(each.is_alive() for each in processes.values()), "a process ended by itself"
            victims[role := draw.choice(["agent", "server"])] += 1
            processes[role].kill()
            processes[role].join()
            processes[role] = _start(getattr(run, role))
        processes["agent"].kill()
        processes["agent"].join()
        processes["agent"] = _start(run.last_agent)
        processes["agent"].join(300)
        assert processes["agent"].exitcode == 0, "the last agent did not empty the spool"
    finally:
        for process in processes.values():
            process.kill()
            process.join()
    return victims


def _check(run: KillRun) -> str:
    files, merged = sorted(run.folder.glob("*.db")), run.folder / "merged"
    logging.disable(logging.INFO)
    assert main(["merge", *map(str, files), "-o", str(merged)]) == 0
    assert all(rows(file, "PRAGMA integrity_check") == [{"integrity_check": "ok"}] for file in files)
    recorded, accepted = rows(merged), (run.folder / "accepted").read_text().split()
    names, expected = Counter(row["name"] for row in recorded), evaluate(run.bundle, FRAMES).labels
    lost, doubled = sum(name not in names for name in accepted), len(recorded) - len(names)
    places, originals = [int(row["name"].split("-")[1]) for row in recorded], toy.model(FRAMES).argmax(axis=1)
    # An audit, or a low ledger, may put a frame right.
    wrong = sum(row["label"] not in (expected[at], originals[at]) for row, at in zip(recorded, places, strict=True))
    repeated = sum(len(rows(file)) for file in files) - len(recorded)
    found = (
        f"of {len(accepted):,} accepted frames, {lost} were lost, {doubled} doubled and {wrong} mislabelled after "
        f"merging {len(files)} files, which repeated {repeated:,} rows"
    )
    assert not (lost or doubled or wrong), found
    return found
