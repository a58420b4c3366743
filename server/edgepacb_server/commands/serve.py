"""Answer the frames that agents send. SIGTERM finishes the open frames first; a replaced BUNDLE is taken up live."""

import argparse
import hashlib
import json
import logging
import math
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import zmq

from edgepacb.cli import values
from edgepacb.errors import InputError, RejectedError, StorageError, UsageError
from edgepacb.net import keys
from edgepacb.net.broker import Broker, is_broker
from edgepacb.net.endpoints import DEFAULT_METRICS, DEFAULT_SERVER, Endpoint
from edgepacb.protocol.messages import MAX_WINDOW
from edgepacb.storage.archive import Archive
from edgepacb.system import systemd
from edgepacb_server.bounds.ledger import MAX_SLACK
from edgepacb_server.bundle import BUNDLE_FILE, Bundle
from edgepacb_server.commands.options import add_goal_arguments, cold_start
from edgepacb_server.serving.guarantee.accounts import Accounts
from edgepacb_server.serving.guarantee.guarantee import Guarantee, GuaranteeOptions, OnDrift
from edgepacb_server.serving.guarantee.state import StateStore
from edgepacb_server.serving.monitoring.routes import MonitorServer
from edgepacb_server.serving.mqtt.intake import Intake, subscription
from edgepacb_server.serving.mqtt.link import BrokerLink
from edgepacb_server.serving.reloading import Reloader, warmed_up
from edgepacb_server.serving.results.outputs import Outputs
from edgepacb_server.serving.results.publishers import MqttPublisher, Publisher, ZmqPublisher
from edgepacb_server.serving.results.recorder import Recorder
from edgepacb_server.serving.results.rotation import Limit
from edgepacb_server.serving.server import Server, max_message
from edgepacb_server.serving.sessions.allowlist import AllowList
from edgepacb_server.serving.sessions.listener import Context, Listener, ServerKeys
from edgepacb_server.serving.sessions.memory import VIDEO_MEMORY

logger = logging.getLogger(__name__)

_BROKER_SECONDS = 5.0  # that the start waits for the subscription


class Addresses(NamedTuple):
    """Where a server listens, with the ports that it got."""

    bind: str
    metrics: str | None
    publish: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", help="from `edgepacb calibrate`; with --cold-start, a MODEL")
    add("--bind", default=DEFAULT_SERVER, metavar="tcp://HOST:PORT", help="default: %(default)s")
    add("--key", type=Path, metavar="FILE", help="the server's .key file")
    add("--allow", type=Path, metavar="DIR", help="a folder with the .pub file of each sensor that may connect")
    add("--insecure", action="store_true", help="listen beyond loopback without keys")
    add("--mqtt", metavar="mqtt://HOST:PORT/TOPIC", help="also answer the packets that are published there")
    add("--results", type=Path, metavar="FILE", help="record each frame once, in SQLite")
    add("--rotate-size", type=values.size, metavar="SIZE", help="move the results to a dated file at this size")
    add("--rotate-age", type=_duration, metavar="TIME", help="or when the oldest is this old, such as 12h or 7d")
    add("--prune-size", type=values.size, metavar="SIZE", help="delete the oldest dated files beyond this total")
    add("--prune-age", type=_duration, metavar="TIME", help="delete the dated files that are older than this")
    add("--publish", metavar="URL", help="publish each result as JSON, at tcp://HOST:PORT or mqtt://HOST:PORT/TOPIC")
    add("--keep-dir", type=Path, metavar="DIR", help="keep the decoded frames here")
    add("--keep-limit", type=values.size, default=1 << 30, metavar="SIZE", help="then the oldest go; default: 1GiB")
    add("--metrics", metavar="HOST:PORT", help=f"/metrics, /health and /status; default: {DEFAULT_METRICS}, if free")
    add(
        "--slack",
        type=_slack,
        metavar="B|off",
        help="keep any T frames within ηT + B flips, by the audit ledger; default: on if the bundle is an estimate",
    )
    add("--on-drift", choices=get_args(OnDrift), default="alert", help="when audits show flips above η; default: alert")
    add("--gather-gap", type=values.seconds, metavar="SECONDS", help="between frames gathered live; default: found")
    add(
        "--state",
        type=Path,
        metavar="DIR",
        help="the ledger, the alarm and live bundles; default: RESULTS.state, else BUNDLE.state",
    )
    add("--max-open-frames", type=int, metavar="N", help="of each session; default: by the frame's size, up to 256")
    add("--video-memory", type=values.size, default=VIDEO_MEMORY, metavar="SIZE", help="for all cameras; default: 8GiB")
    add("--cold-start", action="store_true", help="start with exact frames, and certify from them; needs --eta")
    add("--json", action="store_true", help="print the addresses as JSON once ready")
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> int:
    _allow_many_connections()
    with assembled(args) as (server, addresses):
        _handle_signals(server)
        _announce(args, server, addresses)
        server.run()
    return 0


@contextmanager
def assembled(args: argparse.Namespace) -> Iterator[tuple[Server, Addresses]]:
    """A server that listens, and is ready to run."""
    bind, server_keys = Endpoint.parse(args.bind), _read_keys(args)
    _check(args, bind)
    broker = Broker.parse(args.mqtt, wildcards=True) if args.mqtt else None
    reloader = None if args.cold_start else Reloader(Path(args.bundle))
    bundle = warmed_up(cold_start(args.bundle, args) if args.cold_start else _load(Path(args.bundle)))
    if broker:
        bundle.require_packets()
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        listener = stack.enter_context(closing(Listener(context, bind, server_keys, max_message(bundle.policy.spec))))
        results = args.results and stack.enter_context(closing(_recorder(args)))
        publisher = args.publish and _publisher(args.publish, context, stack)
        outputs = Outputs(results, publisher, args.keep_dir and Archive(args.keep_dir, args.keep_limit, rotate=True))
        state = stack.enter_context(closing(_state(args, stack)))
        # Replicas share their key, and so their draw: a retry on another replica meets the same audit.
        shared = server_keys and hashlib.sha256(b"edgepacb audits" + server_keys.pair.secret).digest()
        secret = shared or state.audit_secret
        options = GuaranteeOptions(args.on_drift, args.audit_rate, secret, args.gather_gap, args.slack)
        accounts = Accounts(state, used_before=bool(results and results.ends_under_ledger()))
        guarantee = Guarantee(bundle, accounts, options)
        intake = _intake(broker, listener, publisher, stack) if broker else None
        server = Server(listener, outputs, guarantee, reloader, args.max_open_frames, intake)
        server.table.video_memory = args.video_memory
        monitor = _monitor(args, server, stack)
        metrics, publish = str(monitor.address) if monitor else None, publisher.url if publisher else None
        yield server, Addresses(listener.address.url, metrics, publish)


def _allow_many_connections() -> None:
    """The usual limit of 1,024 descriptors is below the limit on sessions."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def _read_keys(args: argparse.Namespace) -> ServerKeys | None:
    if (args.key is None) != (args.allow is None):
        raise UsageError("--key and --allow go together: the server's secret key, and the folder of sensors' keys")
    return ServerKeys(keys.read_pair(args.key), AllowList(args.allow)) if args.key else None


def _check(args: argparse.Namespace, bind: Endpoint) -> None:
    if not (bind.loopback or args.key or args.insecure):
        raise UsageError(
            f"anyone who can reach {bind.url} could send frames and read answers. Give --key and --allow "
            "(see `edgepacb keygen`), or --insecure on a network that you trust"
        )
    if args.publish and not (is_broker(args.publish) or Endpoint.parse(args.publish).loopback or args.insecure):
        raise UsageError("anyone who can reach --publish can read every result; use 127.0.0.1, or add --insecure")
    if (args.prune_size or args.prune_age) and not (args.rotate_size or args.rotate_age):
        raise UsageError("only rotated files are pruned; add --rotate-size or --rotate-age")
    if (args.rotate_size or args.rotate_age) and not args.results:
        raise UsageError("there is nothing to rotate; add --results FILE")
    if args.max_open_frames is not None and not 1 <= args.max_open_frames <= MAX_WINDOW:
        raise UsageError(f"--max-open-frames is {args.max_open_frames}; give 1 to {MAX_WINDOW}")
    if not 0 <= (args.audit_rate or 0) <= 1:
        raise UsageError(f"--audit-rate is {args.audit_rate}; give a share from 0 to 1")
    if args.cold_start and args.mqtt:
        raise UsageError("a cold start cannot tell its policy to sensors that send packets; calibrate first")
    if args.cold_start and args.eta is None:
        raise UsageError("--cold-start needs --eta, such as --eta 0.01")
    goal_parser = argparse.ArgumentParser()
    add_goal_arguments(goal_parser)
    for name, default in vars(goal_parser.parse_args([])).items():
        if not args.cold_start and name != "audit_rate" and getattr(args, name) != default:
            raise UsageError(f"a bundle fixes --{name.replace('_', '-')}; give it to `calibrate`, or add --cold-start")


def _load(path: Path) -> Bundle:
    if path.is_file() and not BUNDLE_FILE.recognises(path):
        raise InputError(f"{path} is not a bundle; make one with `edgepacb calibrate`, or add --cold-start and --eta")
    return Bundle.load(path)


def _duration(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", text.strip())
    if not (found and float(found[1])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time; write it like 90s, 30m, 12h or 7d")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(found[2], 1)


def _slack(text: str) -> int | Literal["off"]:
    if text == "off":
        return "off"
    if not (text.isdecimal() and 1 <= int(text) <= MAX_SLACK):
        raise argparse.ArgumentTypeError(f"{text!r} is no slack; give a whole number from 1 to {MAX_SLACK}, or off")
    return int(text)


def _recorder(args: argparse.Namespace) -> Recorder:
    rotate_at = Limit(args.rotate_size or math.inf, args.rotate_age or math.inf)
    return Recorder(args.results, rotate_at, Limit(args.prune_size or math.inf, args.prune_age or math.inf))


def _publisher(url: str, context: Context, stack: ExitStack) -> Publisher:
    if is_broker(url):
        return MqttPublisher(stack.enter_context(closing(BrokerLink(Broker.parse(url)))))
    return stack.enter_context(closing(ZmqPublisher(context, Endpoint.parse(url))))


def _intake(broker: Broker, listener: Listener, publisher: Publisher | None, stack: ExitStack) -> Intake:
    """A broker that is down may come up, so only one that rejects the server stops it."""
    link = stack.enter_context(closing(BrokerLink(broker, subscription(broker))))
    link.tried.wait(_BROKER_SECONDS)
    if link.rejected:
        raise RejectedError(link.trouble)
    published_there = publisher and publisher.url == broker.url
    return Intake(link, listener.max_message, publishes=not (broker.has_wildcards or published_there))


def _state(args: argparse.Namespace, stack: ExitStack) -> StateStore:
    if args.state:
        return StateStore(args.state)
    beside = args.results or (args.bundle if Path(args.bundle).is_file() else "edgepacb")
    folder = Path(f"{beside}.state")
    try:
        return StateStore(folder)
    except StorageError as error:  # read-only, or another server's. An alarm in it must still be heeded
        logger.warning("%s. This server works on a copy that it will not keep; give it a --state of its own", error)
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgepacb-")))
        for path in [*folder.glob("state.db*"), *folder.glob("*.json"), *folder.glob("*.bundle")]:
            shutil.copyfile(path, copy / path.name)
        return StateStore(copy, lasting=False)


def _monitor(args: argparse.Namespace, server: Server, stack: ExitStack) -> MonitorServer | None:
    try:
        return stack.enter_context(closing(MonitorServer(Endpoint.parse(args.metrics or DEFAULT_METRICS), server)))
    except InputError as error:
        if args.metrics:
            raise
        logger.warning("%s", error)
        return None


def _handle_signals(server: Server) -> None:
    def terminate(*_: object) -> None:
        systemd.notify("STOPPING=1")
        server.drain()

    signal.signal(signal.SIGTERM, terminate)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: server.reload())


def _announce(args: argparse.Namespace, server: Server, addresses: Addresses) -> None:
    bundle = server.guarantee.bundle
    if server.guarantee.promise:
        logger.info("bundle %s. The ledger promises %s", bundle.id, server.guarantee.promised)
    elif bundle.certificate and server.guarantee.phase == "certified":
        logger.info("bundle %s. %s", bundle.id, bundle.certificate.summary().partition("\n")[0])
    server.guarantee.log_warnings()
    if server.intake:
        logger.info("packets get no audits and no ledger, so drift in them goes unseen")
    status = f"; its status is at http://{addresses.metrics}/status" if addresses.metrics else ""
    logger.info("listening on %s%s", addresses.bind, status)
    if args.json:
        print(json.dumps({**addresses._asdict(), "bundle": bundle.id}), flush=True)
    systemd.notify("READY=1")
