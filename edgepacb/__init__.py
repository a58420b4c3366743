"""The sensor side of edgepacb: send a classifier the fewest bytes that keep its label."""

from edgepacb.code import Code, compress, decompress
from edgepacb.errors import AgentTimeoutError, EdgepacbError, FrameError, RejectedError
from edgepacb.result import Result
from edgepacb.sensor.agent import Agent

__all__ = [
    "Agent",
    "AgentTimeoutError",
    "Code",
    "EdgepacbError",
    "FrameError",
    "RejectedError",
    "Result",
    "compress",
    "decompress",
]
