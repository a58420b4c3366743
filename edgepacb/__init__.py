"""The sensor side of edgepacb: send a classifier the fewest bytes that keep its label."""

from edgepacb.agent import Agent
from edgepacb.code import Code, compress, decompress
from edgepacb.errors import AgentTimeoutError, EdgepacbError, FrameError, RejectedError
from edgepacb.result import Result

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
