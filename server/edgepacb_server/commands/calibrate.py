"""Find the fewest bytes that keep flips within η, certify them, and write a bundle for `edgepacb serve`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgepacb.errors import UsageError
from edgepacb.sources.options import add_source_arguments, source_options
from edgepacb.storage.files import check_outputs, spare_other_kinds
from edgepacb_server.calibration import calibrate, prices
from edgepacb_server.commands.options import add_goal_arguments, by_class, goal_options, task_options
from edgepacb_server.inference.price import in_a_table
from edgepacb_server.models.options import model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s MODEL DATA --eta E -o BUNDLE [options]\n       %(prog)s MODEL DATA [options]  (the price of each η)"
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="an .onnx file, a file from `edgepacb train`, package.module:name, or a URL")
    add("data", metavar="DATA", help="frames that the model was not trained on; labels are optional")
    everyday = parser.add_argument_group("everyday options")
    add = everyday.add_argument
    add("-o", "--output", type=Path, metavar="BUNDLE", help="the file to write")
    add("--report", type=Path, metavar="FILE.html", help="also write a page that shows the evidence")
    add("--json", action="store_true", help="print the certificate as one JSON object")
    add_goal_arguments(parser, everyday)

    add = parser.add_argument_group("frames that depend on each other").add_argument
    add(
        "--group",
        type=_group,
        metavar="folder|file|SECONDS",
        help="the independent units, where frames within one are alike; certifies the mean group's rate",
    )
    add("--thin", type=float, default=0.0, metavar="SECONDS", help="keep only frames that are this far apart in time")
    add("--every", type=int, default=1, metavar="N", help="keep only every Nth frame")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options: dict[str, Any] = goal_options(args) | {"protect": by_class(args.protect, "--protect")}
    options.update(asdict(model_options(args)) | asdict(task_options(args)), **source_options(args).given())
    options.update(group=args.group, every=args.every, thin=args.thin, progress=True)
    if args.eta is None:
        return _forecast(args, options)
    if args.output is None:
        raise UsageError("name the bundle to write with -o, such as -o model.bundle")
    check_outputs([path for path in (args.output, args.report) if path], [args.model, args.data, args.class_names])
    spare_other_kinds(args.output, "bundle")
    if args.report:
        spare_other_kinds(args.report, "report")
    bundle = calibrate(args.model, args.data, report=args.report, **options)
    bundle.save(args.output)
    certificate, policy = bundle.certificate, bundle.policy
    assert certificate is not None
    if args.json:
        described = {"id": bundle.id, "codec": policy.codec_name, "ladder": policy.ladder, "relative": policy.relative}
        described |= {"caps": policy.caps, "grain": bundle.stop.grain, "max_bytes": bundle.goal.max_bytes}
        derived = {name: getattr(certificate, name) for name in ("mean_traffic", "slack", "audit_share")}
        print(json.dumps(certificate.pack() | derived | described))
    else:
        print(certificate.summary())
        print(f"Policy: {bundle.describe_policy()}.")
        if bundle.goal.max_bytes:
            print("Packets get no audits and no ledger. What is said of those here holds only on a live link.")
        print(f"Wrote {args.output} (bundle {bundle.id})" + (f" and {args.report}." if args.report else "."))
    return 0


def _forecast(args: argparse.Namespace, options: dict[str, Any]) -> int:
    """A command that asked for files gets none, so a script must not take it for done."""
    found = prices(args.model, args.data, **options)
    if args.json:
        print(json.dumps({"prices": [each._asdict() for each in found]}))
    else:
        print(in_a_table(found, "groups" if args.group else "frames"))
    if args.output or args.report:
        raise UsageError("nothing was written; choose a row, and give its η, as in --eta 0.02")
    return 0


def _group(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text
