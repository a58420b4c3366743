"""Write a packet for each frame to a file, for `edgepacb decode`. It needs no server and no network."""

import argparse

from edgepacb.cli import process, values
from edgepacb.sources import open_source
from edgepacb.sources.options import add_source_arguments, source_options
from edgepacb.storage.files import check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help="a file from `edgepacb export`")
    add("source", metavar="SOURCE", help="a folder, an array or CSV file, a video, a camera, or - for standard input")
    add("-o", "--output", required=True, type=values.file, metavar="FILE", help="the file to add packets to")
    add("--append", action="store_true", help="add even the packets that the file holds already")
    process.add_threads_argument(parser)
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_outputs([args.output], [args.policy, args.source])
    process.stay_small()
    from edgepacb.cli.source_encoder import SourceEncoder

    return SourceEncoder(args, open_source(args.source, source_options(args))).run()
