"""What crosses a sensor's link besides its payload, when it wakes for each frame and when it streams.

The bytes are those inside TCP, both ways together. A bundle with one round is also sent through Mosquitto.
"""

import argparse
import logging
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from bench.links import locked_server
from edgepacb import Agent, Result
from edgepacb_server import Bundle, evaluate
from tests.live import rows
from tests.mosquitto import Mosquitto
from tests.processes import eventually
from tests.relay import Relay


def send(frames: Any, target: str, url: str, **options: Any) -> tuple[list[Result], float]:
    """One connection's results, and its overhead for each frame. `url` has {} for the host and the port."""
    with Relay(target) as relay:
        with Agent(url.format(relay.url.removeprefix("tcp://")), name="node", **options) as agent:
            results = list(agent.stream(frames))
        eventually(lambda: not relay.live)
    return results, (relay.up + relay.down - sum(each.code_length for each in results)) / len(results)


def wakes(title: str, frames: Any, target: str, url: str, **options: Any) -> None:
    first, *later = (send([frame], target, url, **options) for frame in frames)
    by_rounds = defaultdict(list)
    for [result], overhead in later:
        by_rounds[result.rounds].append(overhead)
    print(f"{title}: the first wake {first[1]:,.0f}")
    for rounds, overheads in sorted(by_rounds.items()):
        print(f"  {len(overheads)} later, of {rounds} rounds: {min(overheads):,.0f} to {max(overheads):,.0f}")


def through_broker(bundle: Path, frames: Any, count: int) -> None:
    results, expected = bundle.with_name("results.db"), evaluate(bundle, frames)
    Bundle.load(bundle).export(policy := bundle.with_name("policy"))
    with Mosquitto(bundle.parent) as broker, locked_server(bundle, "--mqtt", broker.url, "--results", results):
        link = f"127.0.0.1:{broker.port}", "mqtt://{}/site"
        heard, overhead = send(frames, *link, policy=policy)
        told, recorded = [each.code_length for each in heard], [row["code_length"] for row in rows(results)]
        assert told == recorded == expected.code_lengths.tolist()
        print(f"MQTT: a stream {overhead:.1f} a frame")
        print(f"MQTT, one way: a stream {send(frames, *link, policy=policy, one_way=True)[1]:.1f} a frame")
        wakes("MQTT", frames[:count], *link, policy=policy)
        wakes("MQTT, one way", frames[:count], *link, policy=policy, one_way=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("frames", type=Path, help="an .npz file with them as x")
    parser.add_argument("--wakes", type=int, default=100)
    args = parser.parse_args()
    logging.disable(logging.INFO)
    frames = np.load(args.frames)["x"]
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(shutil.copy(args.bundle, folder))
        with locked_server(bundle, "--audit-rate", 0, "--state", Path(folder, "state")) as server:
            spool = Path(folder, "spool")
            wakes("ZeroMQ with CURVE", frames[: args.wakes], server.url, "tcp://{}", spool=spool, **server.keys)
        if len(Bundle.load(bundle).policy.ladder) == 1:
            through_broker(bundle, frames, args.wakes)


if __name__ == "__main__":
    main()
