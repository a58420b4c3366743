"""The `edgepacb` command."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from importlib import metadata

from edgepacb.cli import commands
from edgepacb.cli.settings import parse_with_settings
from edgepacb.errors import EdgepacbError, UsageError
from edgepacb.system.logs import discard_output

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 failed or cannot certify, 2 wrong usage."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = _top_parser().parse_args(arguments[:1]).command
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name or an η must not fail on a narrow encoding
    logging.basicConfig(format="edgepacb: %(message)s")
    for package in ("edgepacb", "edgepacb_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        command = commands.load(name)
        parser = argparse.ArgumentParser(f"edgepacb {name}", description=command.__doc__, allow_abbrev=False)
        command.add_arguments(parser)
        return int(command.run(parse_with_settings(parser, name, arguments[1:])))
    except BrokenPipeError:  # as under `| head`
        discard_output()
        return 1
    except (EdgepacbError, OSError) as error:
        print(f"edgepacb {name}: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "edgepacb", description="Send a model the fewest bytes that keep its answer, with a certificate."
    )
    parser.add_argument("--version", action="version", version=f"edgepacb {metadata.version('edgepacb')}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in commands.COMMANDS.items():
        choices.add_parser(name, help=summary)
    return parser
