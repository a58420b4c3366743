"""The `edgepacb` command. A subcommand is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from types import ModuleType

from edgepacb.cli.settings import parse_with_settings
from edgepacb.errors import EdgepacbError, UsageError

_SENSOR_COMMANDS = ("agent", "keygen", "compile")
_SUMMARIES = {
    "demo": "run the whole loop on MNIST digits",
    "train": "fit a MinCq vote or a Gaussian-process classifier",
    "calibrate": "find the fewest bytes that keep flips within η, and certify them",
    "evaluate": "replay frames through a bundle, offline",
    "serve": "classify the frames that agents send",
    "agent": "stream frames to a server",
    "keygen": "make a key pair for a server or a sensor",
    "status": "show what a running server sees of each sensor",
    "merge": "merge replicas' results into one row a frame",
    "compile": "compile the sensor's kernels ahead of their first use",
}
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 failed or cannot certify, 2 wrong usage."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = _top_parser().parse_args(arguments[:1]).command
    logging.basicConfig(format="edgepacb: %(message)s")
    for package in ("edgepacb", "edgepacb_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        command = _load(name)
        parser = argparse.ArgumentParser(f"edgepacb {name}", description=command.__doc__, allow_abbrev=False)
        command.add_arguments(parser)
        return int(command.run(parse_with_settings(parser, name, arguments[1:])))
    except BrokenPipeError:  # as under `| head`; the interpreter's last flush must not complain either
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (EdgepacbError, OSError) as error:
        print(f"edgepacb {name}: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "edgepacb", description="Send a classifier the fewest bytes that keep its label, with a certificate."
    )
    parser.add_argument("--version", action="version", version=f"edgepacb {metadata.version('edgepacb')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _SUMMARIES.items():
        commands.add_parser(name, help=summary)
    return parser


def _load(name: str) -> ModuleType:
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
