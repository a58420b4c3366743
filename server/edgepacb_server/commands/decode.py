"""Answer the packets in a file from `edgepacb encode`. A damaged record is reported, and loses only itself."""

import argparse
import logging
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from edgepacb.cli import values
from edgepacb.errors import InputError
from edgepacb.result import json_line, text_line
from edgepacb.sources.base import unicode_name
from edgepacb.storage.files import check_outputs
from edgepacb.system.logs import discard_output
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.feeds import Claim, Feeds
from edgepacb_server.serving.guarantee.accounts import Accounts
from edgepacb_server.serving.guarantee.auditor import Auditor
from edgepacb_server.serving.guarantee.guarantee import Guarantee, GuaranteeOptions
from edgepacb_server.serving.packet_file import FileIntake
from edgepacb_server.serving.pipeline import Pipeline
from edgepacb_server.serving.results.outputs import Outputs
from edgepacb_server.serving.results.store import ResultStore
from edgepacb_server.serving.state import State

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", help="the one that the sensor's policy was exported from")
    add("file", metavar="FILE", type=values.file, help="a file from `edgepacb encode`")
    add("--json", action="store_true", help="print a line of JSON for each frame")
    add("--results", type=Path, metavar="FILE", help="also record each frame, once, in this SQLite file")
    add("--name", help="the sensor's and the feed's name in the results; default: the file's")


def run(args: argparse.Namespace) -> int:
    check_outputs([args.results] if args.results else [], [args.bundle, args.file])
    bundle = Bundle.load(args.bundle)
    bundle.require_packets()
    if bundle.estimate:
        logger.warning("this bundle's flip rate is only an estimate, and packets have no ledger to enforce it")
    name, line, answered = unicode_name(args.name or args.file.name), json_line if args.json else text_line, 0
    claim = Claim(f"file:{unicode_name(args.name or '')}", name, name)
    with ExitStack() as stack:
        intake = FileIntake(args.file, claim, _pipeline(bundle, args, stack))
        for each in intake.answers():
            answered += 1
            about = each.identity.seq, each.opening.name, each.opening.captured_ms / 1000
            try:
                print(end=line(bundle.packet_result(each.frame, each.served, *about)))
            except BrokenPipeError:  # as under `| head`, which must not cut the results short
                if not args.results:
                    raise
                discard_output()
    logger.info("%s frames answered", f"{answered:,}")
    if intake.strangers:
        raise InputError(
            f"{intake.strangers:,} packets of {args.file} were made under another policy, and have no answer; decode "
            "them with the bundle that their policy was exported from"
        )
    return int(intake.lost)


def _pipeline(bundle: Bundle, args: argparse.Namespace, stack: ExitStack) -> Pipeline:
    """No ledger hears of packets, so the state need not last."""
    state = stack.enter_context(closing(State(Path(stack.enter_context(tempfile.TemporaryDirectory())))))
    guarantee = Guarantee("", bundle, state, Auditor(Accounts(state), state.audit_secret), GuaranteeOptions())
    outputs = Outputs(args.results and stack.enter_context(closing(ResultStore(args.results))))
    pipeline = Pipeline({unicode_name(Path(args.bundle).stem): guarantee}, Feeds(state), outputs)
    return stack.enter_context(closing(pipeline))
