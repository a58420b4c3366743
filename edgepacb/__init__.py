"""The sensor side of edgepacb: send a model the fewest bytes that keep its answer."""

from importlib import import_module
from typing import TYPE_CHECKING

from edgepacb.errors import AgentTimeoutError, DecodeError, EdgepacbError, FrameError, RejectedError
from edgepacb.result import Detection, Result

if TYPE_CHECKING:
    from edgepacb.code import Code, compress, decompress
    from edgepacb.packets.encoder import PacketEncoder as Encoder
    from edgepacb.sensor.agent import Agent

__all__ = [
    "Agent",
    "AgentTimeoutError",
    "Code",
    "DecodeError",
    "Detection",
    "EdgepacbError",
    "Encoder",
    "FrameError",
    "RejectedError",
    "Result",
    "compress",
    "decompress",
]

_LAZY = {
    "Agent": ("sensor.agent", "Agent"),
    "Code": ("code", "Code"),
    "Encoder": ("packets.encoder", "PacketEncoder"),
    "compress": ("code", "compress"),
    "decompress": ("code", "decompress"),
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a program which codes no frame does not wait for numba and ZeroMQ."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = _LAZY[name]
    globals()[name] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
