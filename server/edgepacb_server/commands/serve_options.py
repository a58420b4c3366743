"""The options of `edgepacb serve`, and the checks that need nothing loaded."""

import argparse
import re
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from edgepacb.cli import values
from edgepacb.cli.settings import add_named, each_named
from edgepacb.errors import UsageError
from edgepacb.net.broker import is_broker
from edgepacb.net.endpoints import DEFAULT_METRICS, DEFAULT_SERVER, Endpoint
from edgepacb.protocol.messages import MAX_WINDOW
from edgepacb.sources.base import unicode_name
from edgepacb_server.bounds.ledger import MAX_SLACK
from edgepacb_server.bundle import BUNDLE_FILE
from edgepacb_server.commands.options import add_goal_arguments
from edgepacb_server.serving.guarantee.guarantee import OnDrift
from edgepacb_server.serving.zeromq.memory import VIDEO_MEMORY


class ModelChoice(NamedTuple):
    """One model to serve."""

    name: str
    named: bool  # by the operator, and not after its file
    source: str  # a bundle's file, or for a cold start a model
    cold: bool
    args: argparse.Namespace  # with this model's own options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = (everyday := parser.add_argument_group("everyday options")).add_argument
    add_named(parser, "bundle", "models", "from `edgepacb calibrate`; or a model, with --eta. There may be several")
    add("--bind", default=DEFAULT_SERVER, metavar="tcp://HOST:PORT", help="default: %(default)s")
    add("--key", type=Path, metavar="FILE", help="the server's .key file")
    add("--allow", type=Path, metavar="DIR", help="a folder with the .pub file of each sensor that may connect")
    add("--mqtt", metavar="mqtt://HOST:PORT/TOPIC", help="also answer the packets that are published there")
    add("--fport", type=_port, action="append", metavar="N", help="LoRaWAN: take uplinks on this port; may be repeated")
    add("--metrics", metavar="HOST:PORT", help=f"of the page and the metrics; default: {DEFAULT_METRICS}, if free")
    add("--webhook", metavar="URL", help="post each event's start and end there")

    add = parser.add_argument_group("what is kept").add_argument
    add("--state", type=Path, metavar="DIR", help="what must outlast a restart; default: RESULTS.state or BUNDLE.state")
    add("--results", metavar="FILE|off", help="each frame's answer, in SQLite; default: results.db in the state folder")
    add("--rotate-size", type=values.size, metavar="SIZE", help="move the results to a dated file at this size")
    add("--rotate-age", type=_duration, metavar="TIME", help="or when the oldest is this old, such as 12h or 7d")
    add("--prune-size", type=values.size, metavar="SIZE", help="delete the oldest dated files beyond this total")
    add("--prune-age", type=_duration, metavar="TIME", help="delete the dated files that are older than this")
    add("--publish", metavar="URL", help="publish each result as JSON, at tcp://HOST:PORT or mqtt://HOST:PORT/TOPIC")
    add("--keep-dir", type=Path, metavar="DIR", help="keep the decoded frames here")
    add("--keep-limit", type=values.size, default=1 << 30, metavar="SIZE", help="then the oldest go; default: 1GiB")

    add = parser.add_argument_group("the ledger").add_argument
    add("--slack", type=_slack, metavar="B|off", help="keep any T frames within ηT + B flips; default: by the bundle")
    add("--on-drift", choices=get_args(OnDrift), default="exact", help="what a low ledger does; default: exact")
    add("--cold-start", action="store_true", help="start a model with exact frames, and certify from them; needs --eta")
    add("--gather-gap", type=values.seconds, metavar="SECONDS", help="between frames gathered live; default: found")

    add = parser.add_argument_group("rarely needed").add_argument
    add("--insecure", action="store_true", help="listen beyond loopback without keys")
    add("--max-open-frames", type=int, metavar="N", help="of each feed; default: by the frame's size, up to 256")
    add("--video-memory", type=values.size, default=VIDEO_MEMORY, metavar="SIZE", help="for all cameras; default: 8GiB")
    add("--json", action="store_true", help="print the addresses as JSON once ready")
    add_goal_arguments(parser, everyday)


def check(args: argparse.Namespace) -> None:
    if (args.key is None) != (args.allow is None):
        raise UsageError("--key and --allow go together: the server's secret key, and the folder of sensors' keys")
    if not ((bind := Endpoint.parse(args.bind)).loopback or args.key or args.insecure):
        raise UsageError(
            f"anyone who can reach {bind.url} could send frames and read answers. Give --key and --allow "
            "(see `edgepacb keygen`), or --insecure on a network that you trust"
        )
    if args.publish and not (is_broker(args.publish) or Endpoint.parse(args.publish).loopback or args.insecure):
        raise UsageError("anyone who can reach --publish can read every result; use 127.0.0.1, or add --insecure")
    if args.fport and not args.mqtt:
        raise UsageError("--fport picks among a network's uplinks; give its broker with --mqtt")
    if (args.prune_size or args.prune_age) and not (args.rotate_size or args.rotate_age):
        raise UsageError("only rotated files are pruned; add --rotate-size or --rotate-age")
    if (args.rotate_size or args.rotate_age) and args.results == "off":
        raise UsageError("there is nothing to rotate; leave out --results off")
    if args.webhook and args.results == "off":
        raise UsageError("alerts wait in the results until they have arrived; leave out --results off")
    if args.max_open_frames is not None and not 1 <= args.max_open_frames <= MAX_WINDOW:
        raise UsageError(f"--max-open-frames is {args.max_open_frames}; give 1 to {MAX_WINDOW}")


def model_choices(args: argparse.Namespace) -> list[ModelChoice]:
    choices = [_choice(name, own) for name, own in each_named(args)]
    for place, choice in enumerate(choices):
        if choice.name in [each.name for each in choices[:place]]:
            raise UsageError(f"two models are called {choice.name}; name each, as in NAME={choice.source}")
        _check_goal(choice, any(each.cold for each in choices))
    return [each._replace(named=True) for each in choices] if len(choices) > 1 else choices


def _choice(name: str, args: argparse.Namespace) -> ModelChoice:
    source = args.bundle
    is_bundle = Path(source).is_file() and BUNDLE_FILE.recognises(Path(source))
    cold = not is_bundle and (args.cold_start or args.eta is not None)
    return ModelChoice(
        name or unicode_name(Path(source.rpartition(":")[2]).stem or source), bool(name), source, cold, args
    )


def _check_goal(choice: ModelChoice, has_a_use: bool) -> None:
    """`has_a_use` says that some model starts cold."""
    args, goal_parser = choice.args, argparse.ArgumentParser()
    if not 0 <= (args.audit_rate or 0) <= 1:
        raise UsageError(f"--audit-rate is {args.audit_rate}; give a share from 0 to 1")
    if choice.cold and args.eta is None:
        raise UsageError("--cold-start needs --eta, such as --eta 0.01")
    add_goal_arguments(goal_parser)
    for name, default in vars(goal_parser.parse_args([])).items():
        if not has_a_use and name != "audit_rate" and getattr(args, name) != default:
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"a bundle fixes {flag}; give it to `calibrate`, or serve a model with --eta")


def _duration(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", text.strip())
    if not (found and float(found[1])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time; write it like 90s, 30m, 12h or 7d")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(found[2], 1)


def _port(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 223):
        raise argparse.ArgumentTypeError(f"{text!r} is no application's port; give a whole number from 1 to 223")
    return int(text)


def _slack(text: str) -> int | Literal["off"]:
    if text == "off":
        return "off"
    if not (text.isdecimal() and 1 <= int(text) <= MAX_SLACK):
        raise argparse.ArgumentTypeError(f"{text!r} is no slack; give a whole number from 1 to {MAX_SLACK}, or off")
    return int(text)
