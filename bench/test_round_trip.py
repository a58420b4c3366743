"""One digit from an agent to a server process and its label back, on loopback with CURVE."""

import itertools

from bench import data
from bench.links import locked_server
from edgepacb import Agent
from edgepacb_server import calibrate


def test_round_trip(benchmark, tmp_path):
    digits = data.digits()
    calibrate("bench.transport:halves", digits[:2000], eta=0.01).save(bundle := tmp_path / "halves.bundle")
    frames = itertools.cycle(digits[2000:])
    with locked_server(bundle) as server, Agent(server.url, **server.keys) as agent:
        agent.classify(next(frames))
        assert benchmark(lambda: agent.classify(next(frames))).certified
