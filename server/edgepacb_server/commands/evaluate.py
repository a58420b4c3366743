"""Replay frames through a bundle, offline: the answers and bytes are those that an agent and a server would give."""

import argparse
import json

from scipy.stats import binom

from edgepacb.sources import open_source
from edgepacb.sources.options import add_source_arguments, source_options
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.certificate import amount, percent
from edgepacb_server.inference.evaluation import evaluate

_BEYOND_CHANCE = 0.001
_TOTALS = ("frames", "flips", "mean_code_length", "mean_rounds", "longest_run")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s BUNDLE DATA [options]"
    parser.add_argument("bundle", metavar="BUNDLE", help="a file from `edgepacb calibrate`")
    parser.add_argument("data", metavar="DATA", help="frames; use others than those that it was calibrated on")
    parser.add_argument("--json", action="store_true", help="print the totals as one JSON object")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    source = open_source(args.data, source_options(args))
    bundle = Bundle.load(args.bundle)
    result = evaluate(bundle, source, progress=True)
    if args.json:
        totals = {name: getattr(result, name) for name in _TOTALS}
        protected = [each._asdict() for each in result.protected]
        totals |= {"eta": bundle.goal.eta, "estimate": bundle.estimate}
        print(json.dumps(totals | {"protected": protected, "skipped": source.skipped}))
        return 0
    by_frames = not (bundle.estimate or bundle.policy.video or (bundle.certificate and bundle.certificate.groups))
    testable = by_frames and not source.overlapping and "fps" not in source.takes
    print(_line("frames", bundle.goal.eta, result.frames, result.flips, testable))
    for name, eta, frames, flips in result.protected:
        print(" ", _line(f"frames labelled {printable(name)}", eta, frames, flips, testable))
    print(f"{amount(result.mean_code_length)} bytes of payload a frame, in {result.mean_rounds:.2f} rounds.")
    print(f"The longest run of flips is {result.longest_run:,}.")
    if bundle.certificate and bundle.certificate.audit_share:
        print("This replay has no ledger. A server's would add audits, and more bytes while flips run above η.")
    return 0


def _line(subject: str, eta: float, frames: int, flips: int, testable: bool) -> str:
    """Chance can be judged only for independent frames, against a certificate about such frames."""
    line = f"{flips:,} of {frames:,} {subject} flipped ({percent(flips / max(frames, 1))}; η = {percent(eta)})."
    if testable and binom.sf(flips - 1, frames, eta) < _BEYOND_CHANCE:
        return (
            f"{line} If they are independent, that is beyond chance: they are unlike the calibration data, so "
            "calibrate on them."
        )
    return line
