"""Write a bundle's policy for sensors with no connection. It holds no model and no frames."""

import argparse
import logging
from pathlib import Path

from edgepacb.storage.files import check_outputs
from edgepacb_server.bundle import Bundle
from edgepacb_server.firmware import export_c

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="from `edgepacb calibrate` with --max-rounds 1 or --max-bytes")
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="POLICY", help="the file, or the folder for --c"
    )
    parser.add_argument("--c", action="store_true", help="write an encoder in C, for a microcontroller")


def run(args: argparse.Namespace) -> int:
    bundle = Bundle.load(args.bundle)
    if args.c:
        export_c(bundle.policy, args.output)
    else:
        check_outputs([args.output], [args.bundle])
        bundle.export(args.output)
    print(f"Wrote {args.output}: {bundle.describe_policy()}.")
    if args.c:
        print("Check it in that folder with: cc *.c -o self_test && ./self_test")
    print("Packets have no refinement and no audits, so a server can show only signs of drift, and no proof.")
    if bundle.estimate:
        logger.warning(
            "this bundle's flip rate is only an estimate, and packets have no ledger to enforce it, so their results "
            "say certified: false. For a certificate, calibrate on independent frames, or with --group"
        )
    return 0
