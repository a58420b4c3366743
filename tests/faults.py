"""A stream through killed processes and a cut link, checked against `evaluate`."""

import itertools
from contextlib import ExitStack

import numpy as np

from edgepacb.cli import main
from edgepacb_server import evaluate
from tests.live import rows
from tests.mosquitto import Mosquitto
from tests.processes import Process, Serve, eventually
from tests.relay import Relay


def fault_run(folder, bundle, frames, kills, ports, front, keyring):
    """Each replica has a pair of `ports`, for frames and metrics, and the agent reaches them at `front`.

    Faults come at even steps of progress: the agent and the replica in use are killed in turn, and the link is cut.
    """
    np.savez(source := folder / "frames.npz", x=frames)
    files = [folder / f"replica-{number}.db" for number in range(len(ports))]
    faults = [*itertools.islice(itertools.cycle(["agent", "server"]), kills)]
    faults.insert(kills // 2, "link")

    with ExitStack() as stack:
        relay = stack.enter_context(Relay(front, delay=0.005))

        def start_agent():
            keys = ("--key", keyring / "sensor.key", "--server-key", keyring / "server.pub")
            spool = ("--spool", folder / "spool", "--spool-limit", "1MB")
            return stack.enter_context(Process("agent", source, "--server", relay.url, "--json", *spool, *keys))

        def start_replica(number):
            key_flags = ("--key", keyring / "server.key", "--allow", keyring / "allowed", "--max-open-frames", 16)
            bind = ("--bind", f"127.0.0.1:{ports[number][0]}", "--metrics", f"127.0.0.1:{ports[number][1]}")
            return stack.enter_context(Serve(bundle, *bind, "--results", files[number], "--slack", 10**9, *key_flags))

        def recorded():
            return [rows(file, "SELECT count(*) AS n FROM results")[0]["n"] for file in files]

        replicas = [start_replica(number) for number in range(len(ports))]
        assert all(replica.url for replica in replicas)
        agent, before = start_agent(), recorded()
        for step, fault in enumerate(faults, 1):
            due = step * len(frames) // (len(faults) + 2)
            eventually(lambda due=due, before=before: sum(recorded()) >= max(due, sum(before) + 1), 200)
            assert agent.popen.poll() is None, "the stream ended before its faults did"
            if fault == "agent":
                agent.kill()
                agent = start_agent()
            elif fault == "server":
                in_use = int(np.argmax(np.subtract(recorded(), before)))
                replicas[in_use].kill()
                replicas[in_use] = start_replica(in_use)
            else:
                relay.cut()
            before = recorded()
        assert agent.wait() == 0, agent.log

    assert main(["merge", *map(str, files), "-o", str(folder / "merged.db")]) == 0
    merged, expected = rows(folder / "merged.db"), evaluate(bundle, frames)
    assert [row["seq"] for row in merged] == list(range(len(frames)))
    assert [row["label"] for row in merged] == expected.labels.tolist()
    assert [row["code_length"] for row in merged] == expected.code_lengths.tolist()
    return {"merged": len(merged), "by replica": recorded(), "streams": len({row["stream"] for row in merged})}


def broker_fault_run(folder, bundle, policy, frames, victims):
    """Through a Mosquitto that keeps nothing on disk, with a kill -9 of each victim at even steps of progress."""
    np.savez(source := folder / "frames.npz", x=frames)
    results = folder / "results.db"
    with Mosquitto(folder) as broker, Relay(f"127.0.0.1:{broker.port}", delay=0.03) as relay, ExitStack() as stack:
        # A small spool and a slow link keep the stream from ending before its faults do.
        link = "--server", relay.url.replace("tcp", "mqtt") + "/site", "--policy", policy
        starts = {
            "agent": lambda: Process("agent", source, *link, "--spool", folder / "spool", "--spool-limit", "150kB"),
            "server": lambda: Serve(bundle, "--mqtt", broker.url, "--results", results),
        }

        def recorded():
            return rows(results, "SELECT count(*) AS n FROM results")[0]["n"]

        running, before = {name: stack.enter_context(start()) for name, start in starts.items()}, 0
        assert running["server"].url
        for step, victim in enumerate(victims, 1):
            due = max(step * len(frames) // (len(victims) + 3), before + 1)
            eventually(lambda due=due: recorded() >= due, 200)
            (broker if victim == "broker" else running[victim]).kill()
            before = recorded()
            assert before < len(frames), "the stream ended before its faults did"
            if victim == "broker":
                broker.start()
            else:
                running[victim] = stack.enter_context(starts[victim]())
        assert running["agent"].wait() == 0, running["agent"].log

    found, expected = rows(results), evaluate(bundle, frames)
    assert [row["seq"] for row in found] == list(range(len(frames)))
    assert [row["label"] for row in found] == expected.labels.tolist()
    assert [row["code_length"] for row in found] == expected.code_lengths.tolist()
    return found
