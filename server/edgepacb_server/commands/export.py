"""Write a bundle's policy for sensors with no connection. It holds no model and no frames."""

import argparse
import logging
from pathlib import Path

from edgepacb.storage.files import check_outputs
from edgepacb_server.bundle import Bundle

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="from `edgepacb calibrate` with --max-rounds 1 or --max-bytes")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="POLICY", help="the file to write")


def run(args: argparse.Namespace) -> int:
    check_outputs([args.output], [args.bundle])
    bundle = Bundle.load(args.bundle)
    bundle.export(args.output)
    print(f"Wrote {args.output}: {bundle.describe_policy()}.")
    print("Packets have no refinement and no audits, so nothing will tell you if the frames drift from calibration's.")
    if bundle.estimate:
        logger.warning(
            "this bundle's flip rate is only an estimate, and packets have no ledger to enforce it, so their results "
            "say certified: false. For a certificate, calibrate on independent frames, or with --group"
        )
    return 0
