"""Agents and servers under strain: a crowd, a long link, overload, a stall, kills, damage and a cold start."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path
from subprocess import PIPE

import numpy as np
import psutil

from bench.cases import Case, add_case_arguments, digit_case
from bench.kills import kill_run
from bench.links import locked_server
from edgepacb import Agent
from edgepacb.net import keys
from edgepacb.net.endpoints import Endpoint
from edgepacb_server import calibrate, evaluate
from edgepacb_server.commands.status import fetch
from tests import toy
from tests.live import rows
from tests.mutants import fuzz
from tests.processes import Process, Serve, eventually
from tests.relay import Relay

SENSORS = 200
STALL_SECONDS = 25


def crowd(bundle: Path, case: Case, args: argparse.Namespace) -> str:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    frames, expected = case.stream[:100], evaluate(bundle, case.stream[:100]).labels.tolist()
    with (
        locked_server(bundle, "--results", bundle.with_name("crowd.db"), "--slack", 10**9) as server,
        ExitStack() as stack,
    ):
        secrets = [keys.generate(bundle.parent / "allowed" / f"sensor-{number}")[0] for number in range(SENSORS)]
        time.sleep(1)
        agents = [stack.enter_context(Agent(server.url, **server.keys | {"key": secret})) for secret in secrets]
        eventually(lambda: sum(sensor["sessions"] for sensor in server.status()["sensors"]) == SENSORS)
        began = time.perf_counter()
        futures = [[agent.submit(frame) for agent in agents] for frame in frames]
        served = [[future.result(120).label for future in each] for each in zip(*futures, strict=True)]
        seconds, memory = time.perf_counter() - began, _megabytes(server.process)
    right = sum(labels == expected for labels in served)
    return f"{right} of {SENSORS} sensors got all {len(frames)} labels in {seconds:.1f} s; server: {memory:.0f} MB"


def long_link(bundle: Path, case: Case, args: argparse.Namespace) -> str:
    with (
        locked_server(bundle) as server,
        Relay(server.url, delay=0.2) as relay,
        Agent(relay.url, **server.keys) as agent,
    ):
        agent.classify(case.stream[0])
        in_step = _rate(lambda: [agent.classify(frame) for frame in case.stream[:10]])
        pipelined = _rate(lambda: list(agent.stream(case.stream)))
    return f"with 200 ms each way, {pipelined:.0f} digits a second pipelined, and {in_step:.1f} one at a time"


def slow_model(frames: np.ndarray) -> np.ndarray:
    time.sleep(0.005 * len(frames))
    return frames.reshape(len(frames), 2, -1).mean(axis=2)


def overload(bundle: Path, case: Case, args: argparse.Namespace) -> str:
    """A model that takes 200 frames a second, and two agents that offer far more: one drops, and one waits."""
    calibrate("bench.field:slow_model", case.calibration[:300], eta=0.05).save(slow := bundle.with_name("slow.bundle"))
    np.save(source := bundle.with_name("endless.npy"), np.resize(case.stream, (400_000, *case.stream.shape[1:])))
    with locked_server(slow, "--results", bundle.with_name("overload.db")) as server:
        spooling = ("--spool", bundle.with_name("spool"), "--spool-limit", "20MB")
        with (
            Process("agent", source, "--server", server.url, *server.flags, *spooling) as waiting,
            Process("agent", "-", "--when-full", "drop", "--server", server.url, *server.flags, stdin=PIPE) as dropping,
        ):
            lines = "".join(",".join(map(str, frame.ravel())) + "\n" for frame in case.stream[:100]).encode()
            processes = {"server": server.process, "waiting agent": waiting, "dropping agent": dropping}
            samples, began = [], time.monotonic()
            for tick in count(1):
                dropping.popen.stdin.write(lines)
                time.sleep(max(0, began + tick / 10 - time.monotonic()))
                if time.monotonic() > began + 60 * (len(samples) + 1):
                    samples.append([_megabytes(process) for process in processes.values()])
                if len(samples) == args.minutes:
                    break
            labelled = sum(sensor["frames"] for sensor in server.status()["sensors"])
    memory = ", ".join(
        f"{name} {each[0]:.0f} → {each[-1]:.0f}" for name, each in zip(processes, np.transpose(samples), strict=True)
    )
    return f"MB after 1 and {args.minutes} minutes: {memory}; {labelled:,} frames labelled"


def stalling_model(frames: np.ndarray) -> np.ndarray:
    """It stalls on each sight of a frame that is all sevens."""
    time.sleep(STALL_SECONDS * int((frames == 7).all(axis=(1, 2)).sum()))
    return frames.mean(axis=(1, 2))


def stall(bundle: Path, case: Case, args: argparse.Namespace) -> str:
    """Two models and three feeds. A frame that ran twice would wait twice as long."""
    slow = ("slow=bench.field:stalling_model", "--eta", 0.01, "--tolerance", 1, "--shape", "8,8", "--dtype", "uint8")
    with Serve(f"quick={bundle}", *slow, "--state", state := bundle.with_name("stall")) as server, ExitStack() as stack:
        feeds = {"shed": "slow", "gate": "quick", "yard": "quick"}
        shed, *quick = (stack.enter_context(Agent(server.url, feed=feed, model=feeds[feed])) for feed in feeds)
        frames = cycle(case.stream)

        def waits() -> list[float]:
            time.sleep(0.05)
            return [1 / _rate(lambda agent=agent: [agent.classify(next(frames))]) for agent in quick]

        before, during = [waits() for _ in range(100)][10:], []
        began, stalled = time.monotonic(), shed.submit(np.full((8, 8), 7, np.uint8))
        while not stalled.done():
            during.append(waits())
        seconds = time.monotonic() - began
    counts = Counter(f"{row['feed']} under {row['model']}" for row in rows(state / "results.db"))
    times = [f"{1000 * np.median(each):.0f} ms (at most {1000 * np.max(each):.0f})" for each in (before, during)]
    return (
        f"a frame stalled for {seconds:.1f} s; others took {times[0]} before, and {times[1]} meanwhile; {dict(counts)}"
    )


def kills(bundle: Path, case: Case, args: argparse.Namespace) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(kill_run, args.kills).result()


def damage(bundle: Path, case: Case, args: argparse.Namespace) -> str:
    calibrate(toy.model, toy.frames(1500, seed=1), eta=0.02).save(path := bundle.with_name("toy.bundle"))
    with Serve(path) as server:
        fuzz(server.url, 5000, seed=0)
        before = _megabytes(server)
        answered, after = fuzz(server.url, 100_000, seed=1), _megabytes(server)
        assert "Traceback" not in server.log
    return f"100,000 mutants all got a reply, {answered:,} of them from the decoder; {before:.0f} → {after:.0f} MB"


def cold_start(bundle: Path, case: Case, args: argparse.Namespace) -> str:
    goal = ("--cold-start", "--eta", case.eta, "--state", bundle.with_name("cold"))
    with Serve(case.model_path(bundle.parent), *goal) as server, Agent(server.url) as agent:
        eventually(lambda: "gathering" in server.log)
        needed = fetch(Endpoint.parse(server.metrics))["needed"]
        exact = np.mean([result.code_length for result in agent.stream(case.calibration[:needed])])
        eventually(lambda: fetch(Endpoint.parse(server.metrics))["phase"] == "certified", 600)
        return f"certified after {needed:,} exact frames of {exact:.0f} bytes, {_flip_rate(agent, bundle, case.stream)}"


def _flip_rate(agent: Agent, bundle: Path, frames: np.ndarray) -> str:
    results = list(agent.stream(frames))
    flips = np.mean([result.label for result in results] != evaluate(bundle, frames).original_labels)
    size = np.mean([result.code_length for result in results])
    return f"then {flips:.2%} of {len(frames):,} frames flipped, at {size:.1f} bytes a frame"


def _rate(work: Callable[[], list]) -> float:
    began = time.perf_counter()
    return len(work()) / (time.perf_counter() - began)


def _megabytes(process: Process) -> float:
    """Resident, without the files that it has mapped."""
    memory = psutil.Process(process.popen.pid).memory_info()
    return (memory.rss - memory.shared) / 1e6


CHECKS = {check.__name__: check for check in (crowd, long_link, overload, stall, kills, damage, cold_start)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser)
    parser.add_argument("--only", action="append", choices=CHECKS, help="run this check; may be repeated")
    parser.add_argument("--minutes", type=int, default=10, help="of overload (default: 10)")
    parser.add_argument("--kills", type=int, default=1000, help="of the agent and the server together (default: 1000)")
    args = parser.parse_args()
    case = digit_case(args)
    with tempfile.TemporaryDirectory() as folder:
        case.calibrate().save(bundle := Path(folder, "digits.bundle"))
        for name in args.only or CHECKS:
            print(f"- {name}: {CHECKS[name](bundle, case, args)}", flush=True)


if __name__ == "__main__":
    main()
