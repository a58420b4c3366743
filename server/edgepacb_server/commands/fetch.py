"""Bring an event's original from its sensor, which must run with --keep. It counts towards the link's budget."""

import argparse
import logging
import time
from functools import partial
from pathlib import Path
from urllib.parse import quote

from edgepacb.errors import EdgepacbError
from edgepacb.net.endpoints import Endpoint
from edgepacb.storage.files import check_outputs, write_atomically
from edgepacb.text import printable
from edgepacb_server.commands.client import add_address_argument, request, request_json

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("event", metavar="EVENT", help="its id, from the page, an alert or the `events` table")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="a video's clip is Matroska (.mkv)")
    add_address_argument(parser)
    add("--token", help="the page's, if it is not on loopback; EDGEPACB_FETCH_TOKEN keeps it off the command line")


def run(args: argparse.Namespace) -> int:
    check_outputs([args.output], [])
    endpoint, event = Endpoint.parse(args.metrics), f"/events/{quote(args.event, safe='')}"
    ask = partial(request_json, endpoint, path=f"{event}/fetch", token=args.token)
    clip, said = ask("POST"), set[str]()
    while not (clip["ready"] or clip["failure"]):
        news = clip["size"] and f"fetching {clip['size']:,} bytes", clip["waiting"] and f"waiting: {clip['waiting']}"
        for each in set(filter(None, news)) - said:
            said.add(each)
            logger.info("%s", printable(each))
        time.sleep(_POLL_SECONDS)
        clip = ask("GET")
    if clip["failure"]:
        raise EdgepacbError(f"the original cannot be fetched: {printable(clip['failure'])}")
    write_atomically(args.output, request(endpoint, "GET", f"{event}/clip", args.token))
    logger.info("wrote %s bytes to %s, as %s", f"{clip['size']:,}", args.output, clip["suffix"])
    return 0
