"""The subcommands. Each is a module with `add_arguments(parser)` and `run(args) -> int`."""

import importlib
from importlib import metadata
from types import ModuleType

from edgepacb.errors import EdgepacbError

_SENSOR_COMMANDS = ("agent", "encode", "keygen", "compile")
COMMANDS = {
    "demo": "run the whole loop on MNIST digits",
    "train": "fit a MinCq vote or a Gaussian-process classifier",
    "calibrate": "find the fewest bytes that keep flips within η, and certify them",
    "evaluate": "replay frames through a bundle, offline",
    "serve": "answer the frames that agents send",
    "agent": "stream frames to a server",
    "export": "write a bundle's policy, for sensors with no connection",
    "encode": "write a packet for each frame to a file",
    "decode": "answer the packets in a file",
    "keygen": "make a key pair for a server or a sensor",
    "status": "show what a running server sees of each sensor",
    "fetch": "bring an event's original from its sensor",
    "merge": "merge replicas' results into one row a frame",
    "compile": "compile the sensor's kernels ahead of their first use",
}


def load(name: str) -> ModuleType:
    """Only the command that runs is imported, so the agent never loads the server."""
    if name in _SENSOR_COMMANDS:
        return importlib.import_module(f"edgepacb.cli.{name}")
    try:
        command: ModuleType = metadata.entry_points(group="edgepacb.commands")[name].load()
    except ModuleNotFoundError as error:
        extra = "all" if name == "demo" else "server"
        raise EdgepacbError(
            f"this command needs {error.name}, which is not installed. In edgepacb's folder, run: "
            f'pip install ".[{extra}]"'
        ) from None
    return command
