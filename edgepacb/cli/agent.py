"""Stream frames to a server, and print each one's answer. It reconnects for ever unless given --timeout."""

import argparse
from pathlib import Path

from edgepacb.cli import process, values
from edgepacb.errors import UsageError
from edgepacb.net.endpoints import DEFAULT_SERVER
from edgepacb.sources import open_source
from edgepacb.sources.options import add_source_arguments, source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder, an array or CSV file, a video, a camera, or - for standard input")
    add("--server", default=DEFAULT_SERVER, metavar="URL", help="default: %(default)s; or mqtt://HOST:PORT/TOPIC")
    add("--policy", type=Path, metavar="FILE", help="from `edgepacb export`; MQTT needs it")
    add("--one-way", action="store_true", help="over MQTT, expect no reply, and trust the broker with each frame")
    add("--key", type=Path, metavar="FILE", help="this sensor's .key file")
    add("--server-key", type=Path, metavar="FILE", help="the server's .pub file")
    add("--name", help="what a server without keys calls this sensor; default: the host's name")
    add("--spool", type=Path, metavar="DIR", help="keep frames on disk until the server has recorded their answers")
    add("--spool-limit", type=values.size, metavar="SIZE", help="default: 1GiB on disk, 64MiB in memory")
    add(
        "--spool-after",
        type=values.seconds,
        default=0.0,
        metavar="SECONDS",
        help="write a frame only once it has waited this long for its answer; a crash loses those not yet written",
    )
    add("--when-full", choices=("wait", "drop"), help="default: cameras drop their oldest frame, and the rest wait")
    add("--keep", action="append", default=[], metavar="CLASS", help="keep this class's originals; may be repeated")
    add("--keep-dir", type=Path, metavar="DIR", help="where to keep them")
    add("--keep-limit", type=values.size, default=1 << 30, metavar="SIZE", help="then the oldest go; default: 1GiB")
    add("--timeout", type=values.seconds, metavar="SECONDS", help="give up after this long without an answer")
    add("--json", action="store_true", help="print a line of JSON for each frame")
    process.add_threads_argument(parser)
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.keep) != bool(args.keep_dir):
        raise UsageError("--keep and --keep-dir go together; name the classes and the folder")
    if args.keep and args.one_way:
        raise UsageError("with --one-way the agent hears no labels, so it cannot --keep a class; drop one of the two")
    process.stay_small()
    from edgepacb.cli.source_agent import SourceAgent

    return SourceAgent(args, open_source(args.source, source_options(args))).run()
