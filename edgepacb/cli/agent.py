"""Send the frames of one or more sources to a server, and print each one's answer. It reconnects by itself."""

import argparse
from pathlib import Path

from edgepacb.cli import process, settings, values
from edgepacb.cli.feeds import plan_feeds
from edgepacb.net.endpoints import DEFAULT_SERVER
from edgepacb.sources.options import add_source_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources = "a camera, a video, a folder, an array or CSV file, or - for standard input; each is one feed"
    settings.add_named(parser, "source", "feeds", sources)
    add = parser.add_argument
    add("--server", default=DEFAULT_SERVER, metavar="URL", help="default: %(default)s; or mqtt://HOST:PORT/TOPIC")
    add("--feed", metavar="NAME", help="what the results call this source; default: a short name from it")
    add("--model", metavar="NAME", help="which of the server's models answers, if it has several")
    add("--budget", metavar="SIZE/PERIOD", help="billed bytes for all feeds together, as in 5GB/month or 200MB/day")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="X1,Y1,X2,Y2",
        help="grey out this part of the picture, in shares from 0 to 1; may be repeated",
    )
    add("--json", action="store_true", help="print a line of JSON for each frame")
    add("--arrays", action="store_true", help="also get back embeddings, masks and other answers of over 256 bytes")

    add = parser.add_argument_group("reaching the server").add_argument
    add("--key", type=Path, metavar="FILE", help="this sensor's .key file")
    add("--server-key", type=Path, metavar="FILE", help="the server's .pub file")
    add("--name", help="what a server without keys calls this sensor; default: the host's name")
    add("--timeout", type=values.seconds, metavar="SECONDS", help="give up after this long without an answer")
    add("--policy", type=Path, metavar="FILE", help="MQTT: the file from `edgepacb export`")
    add("--one-way", action="store_true", help="MQTT: expect no reply, and trust the broker with each frame")

    add = parser.add_argument_group("keeping frames through outages").add_argument
    add("--spool", metavar="DIR|off", help="where frames wait; default: a state folder for cameras, else memory")
    add("--spool-limit", type=values.size, metavar="SIZE", help="of each feed; default: 1GiB on disk, 64MiB in memory")
    add(
        "--spool-after",
        type=values.seconds,
        metavar="SECONDS",
        help="write a frame only once it has waited this long for its answer; default: 5 for cameras, else 0",
    )
    add("--when-full", choices=("wait", "drop"), help="default: cameras drop their oldest frame, and the rest wait")

    add = parser.add_argument_group("keeping originals").add_argument
    add("--keep", action="append", default=[], metavar="CLASS", help="keep its originals, for `fetch`; may be repeated")
    add("--keep-dir", type=Path, metavar="DIR", help="default: in the user's state folder")
    add("--keep-limit", type=values.size, default=1 << 30, metavar="SIZE", help="then the oldest go; default: 1GiB")
    process.add_threads_argument(parser)
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    process.stay_small()
    feeds = plan_feeds(args)
    from edgepacb.cli.feed_agent import run_feeds

    return run_feeds(feeds)
