"""The sensor side of edgepacb: send a model the fewest bytes that keep its answer."""

from importlib import import_module
from typing import TYPE_CHECKING

from edgepacb.errors import AgentTimeoutError, EdgepacbError, FrameError, RejectedError
from edgepacb.result import Detection, Result

if TYPE_CHECKING:
    from edgepacb.code import Code, compress, decompress
    from edgepacb.sensor.agent import Agent

__all__ = [
    "Agent",
    "AgentTimeoutError",
    "Code",
    "Detection",
    "EdgepacbError",
    "FrameError",
    "RejectedError",
    "Result",
    "compress",
    "decompress",
]

_MODULES = {"Agent": "sensor.agent", "Code": "code", "compress": "code", "decompress": "code"}


def __getattr__(name: str) -> object:
    """Import on first use, so that a program which codes no frame does not wait for numba and ZeroMQ."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
