"""The page and the alerts at full size: 50 cameras under an open page, 100,000 events, and a receiver that is away.

Run `python -m bench.page`. The server's load is its CPU time over the clock's, so other work hardly changes it.
"""

import argparse
import sqlite3
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

from edgepacb import Agent
from tests.browser import chromium
from tests.live import rows
from tests.processes import Serve, eventually
from tests.receiver import Receiver
from tests.visits import START, get, play, site

FEEDS, EVENTS, SIDE = 50, 100_000, 352
SECONDS = 20  # of each turn, with the page open and closed


def corner(frames: np.ndarray) -> list:
    """A detector that costs next to nothing, so that the page's share stands out."""
    return [
        (np.array([[20, 20, 120, 300]]), np.array([frame[:32, :32].mean() / 255]), np.array([0])) for frame in frames
    ]


def open_page(folder: Path) -> str:
    """Each camera sends a changed picture every 2 s, so the page always has new ones to show."""
    model = ("bench.page:corner", "--video", "--codec", "h264", "--eta", 0.05, "--shape", f"{SIDE},{SIDE},3")
    scenery = np.random.default_rng(0).integers(0, 255, (SIDE // 8, SIDE // 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    stop, loads = threading.Event(), {False: [], True: []}

    def film(agents: list[Agent]) -> None:
        for step in range(10**6):
            frame = scenery.copy()
            frame[:32, :32] = 240 if step // FEEDS % 5 == 0 else 20 * (step // FEEDS % 2)
            agents[step % FEEDS].submit(frame)
            if stop.wait(2 / FEEDS):
                return

    with Serve(*model, "--min-score", 0.5, "--state", folder) as server, chromium() as browser, ExitStack() as stack:
        agents = [stack.enter_context(Agent(server.url, feed=f"camera {number}")) for number in range(FEEDS)]
        (camera := threading.Thread(target=film, args=(agents,))).start()
        eventually(lambda: sum(bool(each["frames"]) for each in get(server, "/status").json()["feeds"]) == FEEDS, 200)
        process = psutil.Process(server.popen.pid)
        for is_open in (False, True, True, False):
            browser.get(f"http://{server.metrics}/" if is_open else "about:blank")
            time.sleep(2)
            before, began = sum(process.cpu_times()[:2]), time.monotonic()
            time.sleep(SECONDS)
            loads[is_open].append((sum(process.cpu_times()[:2]) - before) / (time.monotonic() - began))
        stop.set()
        camera.join()
    closed, opened = (np.mean(loads[each]) for each in (False, True))
    return f"with {FEEDS} cameras the server takes {closed:.1%} of a core, and {opened:.1%} under an open page"


def many_events(folder: Path) -> str:
    with Serve(*site(folder)) as server:
        with Agent(server.url, feed="rare") as agent:
            play(agent, "c.....")
        with closing(sqlite3.connect(folder / "state" / "results.db")) as sql, sql:
            sql.execute(
                f"""WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up LIMIT {EVENTS})
                INSERT INTO events SELECT printf('%012x', n), 'camera ' || (n % {FEEDS}), 'person', started_at + 60 * n,
                started_at + 60 * n + 5, score, late, model, answer, last_seen_at + 60 * n, recorded_at, 0, sensor,
                stream, seq, pace, parts, zeroblob(10000) FROM events, up"""
            )
        queries = {"the newest": "", "one feed's": "feed=camera 7", "the oldest": f"until={START + 6000}"}
        queries["a class seen once"] = "class=car"
        return f"of {EVENTS:,} events, a page of " + ", ".join(
            f"{name} takes {_milliseconds(server, f'/events?limit=48&{query}'):.0f} ms"
            for name, query in queries.items()
        )


def _milliseconds(server: Serve, path: str) -> float:
    def once() -> float:
        began = time.perf_counter()
        assert get(server, path).json()
        return time.perf_counter() - began

    return 1000 * float(np.median([once() for _ in range(9)]))


def receiver_away(folder: Path) -> str:
    receiver = Receiver()
    arguments = (*site(folder), "--webhook", receiver.url)
    with Serve(*arguments) as server, Agent(server.url, feed="gate") as agent:
        play(agent, "11.....22.....33.....")
        time.sleep(30)
    with Serve(*arguments) as server:
        assert server.url
        time.sleep(30)
        with receiver:
            began = time.monotonic()
            eventually(lambda: len(receiver.posts) >= 6)
            seconds = time.monotonic() - began
            time.sleep(3)
    events = len(rows(folder / "state" / "results.db", "SELECT id FROM events"))
    return f"after a minute away and a kill, {len(receiver.posts)} posts of {events} events came within {seconds:.0f} s"


CHECKS = {check.__name__: check for check in (open_page, many_events, receiver_away)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CHECKS, help="run this check; may be repeated")
    for name in parser.parse_args().only or CHECKS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"- {name}: {CHECKS[name](Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
