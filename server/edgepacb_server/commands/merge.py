"""Merge rotated files or replicas' results into one, with one row a frame. It is safe to repeat, and while they run."""

import argparse
import logging
from contextlib import closing
from pathlib import Path

from edgepacb_server.serving.results.store import ResultStore

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", type=Path, nargs="+", help="files from `serve --results`")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="made, or added to")


def run(args: argparse.Namespace) -> int:
    with closing(ResultStore(args.output)) as merged:
        for path in args.results:
            if not (path.exists() and path.samefile(args.output)):
                merged.absorb(path)
        logger.info("%s holds %s frames", args.output, f"{merged.count():,}")
    return 0
