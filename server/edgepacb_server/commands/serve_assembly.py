"""A server put together from the options of `edgepacb serve`."""

import argparse
import hashlib
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import zmq

from edgepacb.errors import InputError, RejectedError, UsageError
from edgepacb.net import keys
from edgepacb.net.broker import Broker, is_broker
from edgepacb.net.endpoints import DEFAULT_METRICS, Endpoint
from edgepacb.storage.archive import Archive
from edgepacb_server.bundle import BUNDLE_FILE, Bundle
from edgepacb_server.commands.options import cold_start
from edgepacb_server.commands.serve_options import ModelChoice, check, model_choices
from edgepacb_server.serving.events.keeper import EventKeeper
from edgepacb_server.serving.events.receivers import HomeBroker, Recipient, Webhook
from edgepacb_server.serving.events.timeline import EventLog
from edgepacb_server.serving.feeds import Feeds
from edgepacb_server.serving.fleet.fleet import Fleet
from edgepacb_server.serving.guarantee.accounts import Accounts
from edgepacb_server.serving.guarantee.auditor import Auditor
from edgepacb_server.serving.guarantee.guarantee import Guarantee, GuaranteeOptions
from edgepacb_server.serving.mqtt.intake import Intake
from edgepacb_server.serving.mqtt.link import BrokerLink, subscription
from edgepacb_server.serving.page.access import read_token
from edgepacb_server.serving.page.history import Trends
from edgepacb_server.serving.page.latest import LatestScenes
from edgepacb_server.serving.page.web import WebServer
from edgepacb_server.serving.pipeline import Pipeline
from edgepacb_server.serving.reloading import Reloader, warmed_up
from edgepacb_server.serving.results.outputs import KeptFrames, Output, Outputs
from edgepacb_server.serving.results.publishers import MqttPublisher, ZmqPublisher
from edgepacb_server.serving.results.recorder import Recorder
from edgepacb_server.serving.results.rotation import Limit
from edgepacb_server.serving.server import Server
from edgepacb_server.serving.state import State
from edgepacb_server.serving.zeromq.allowlist import AllowList
from edgepacb_server.serving.zeromq.listener import Context, Listener, ServerKeys
from edgepacb_server.serving.zeromq.memory import max_message
from edgepacb_server.serving.zeromq.sessions import Sessions

logger = logging.getLogger(__name__)

_BROKER_SECONDS = 5.0  # that the start waits for the subscription


class Addresses(NamedTuple):
    """Where a server listens, with the ports that it got, and where its answers are."""

    bind: str
    metrics: str | None
    publish: str | None
    results: str | None
    page: str | None


@contextmanager
def assembled(args: argparse.Namespace) -> Iterator[tuple[Server, Addresses]]:
    """A server that listens, and is ready to run."""
    check(args)
    choices = model_choices(args)
    server_keys = ServerKeys(keys.read_pair(args.key), AllowList(args.allow)) if args.key else None
    broker = _broker(args, choices)
    recipients = _recipients(args, broker)
    reloaders = {each.name: Reloader(Path(each.source)) for each in choices if not each.cold}
    bundles = [warmed_up(_bundle(each)) for each in choices]
    if broker and not any(bundle.for_packets for bundle in bundles):
        bundles[0].require_packets()
    with ExitStack() as stack:
        context, longest = stack.enter_context(zmq.Context()), max(max_message(each.policy.spec) for each in bundles)
        listener = stack.enter_context(closing(Listener(context, Endpoint.parse(args.bind), server_keys, longest)))
        results_path = None if args.results in (None, "off") else Path(args.results)
        results = stack.enter_context(closing(_recorder(results_path, args))) if results_path else None
        state = stack.enter_context(closing(State(args.state or _default_state(results_path, choices))))
        if args.results is None:
            results = stack.enter_context(closing(_recorder(results_path := state.folder / "results.db", args)))
        accounts = Accounts(state)
        accounts.check_against(results.last_under_ledger() if results else 0.0)
        # Replicas share their key, and so their draw: a retry on another replica meets the same coin.
        shared = server_keys and hashlib.sha256(b"edgepacb audits" + server_keys.pair.secret).digest()
        auditor = Auditor(accounts, shared or state.audit_secret)
        guarantees = {
            each.name: Guarantee(each.name * each.named, bundle, state, auditor, _guarantee_options(each.args))
            for each, bundle in zip(choices, bundles, strict=True)
        }
        link = _subscribed(broker, longest, stack) if broker else None
        publisher = _publisher(args.publish, context, stack) if args.publish else None
        latest, feeds = LatestScenes(), Feeds(state)
        history = stack.enter_context(closing(Trends(state, feeds)))
        events = stack.enter_context(closing(EventKeeper(results, recipients, latest.by_feed))) if results else None
        others: list[Output] = [latest, history, *_other_outputs(args, publisher, link)]
        outputs = Outputs(results, others, events.tracker if events else None)
        pipeline = stack.enter_context(closing(Pipeline(guarantees, feeds, outputs)))
        sessions = Sessions(listener, pipeline, args.max_open_frames, args.video_memory, state.folder / "clips")
        intake = Intake(link, pipeline, Fleet(state, pipeline), longest, args.fport or ()) if link else None
        server = Server(pipeline, accounts, sessions, intake, events, reloaders)
        timeline = EventLog(results_path) if results_path else None
        token = read_token(state.folder / "page.token")
        web = _web(args.metrics, stack, lambda address: WebServer(address, server, latest, history, token, timeline))
        if events:
            pipeline.on_late_visit.append(events.take_late)
            events.picture_of = web.access.picture_url if web else events.picture_of
        places = web and web.address, publisher and publisher.url, results_path, web and web.access.page_url
        yield server, Addresses(listener.address.url, *(str(each) if each else None for each in places))


def _broker(args: argparse.Namespace, choices: list[ModelChoice]) -> Broker | None:
    if not args.mqtt:
        return None
    if all(each.cold for each in choices):
        raise UsageError("a cold start cannot tell its policy to sensors that send packets; calibrate first")
    broker = Broker.parse(args.mqtt, wildcards=True)
    if broker.has_wildcards and args.results == "off" and not args.publish:
        raise UsageError("these packets' answers would go nowhere; leave out --results off, or add --publish")
    return broker


def _bundle(choice: ModelChoice) -> Bundle:
    if choice.cold:
        return cold_start(choice.source, choice.args)
    if (path := Path(choice.source)).is_file() and not BUNDLE_FILE.recognises(path):
        raise InputError(f"{path} is not a bundle; make one with `edgepacb calibrate`, or add --eta to start cold")
    return Bundle.load(path)


def _guarantee_options(args: argparse.Namespace) -> GuaranteeOptions:
    return GuaranteeOptions(args.on_drift, args.slack, args.audit_rate, args.gather_gap)


def _default_state(results: Path | None, choices: list[ModelChoice]) -> Path:
    """Beside the results or the only model's file, else here. Where that is read-only, among the user's own state."""
    own_file = len(choices) == 1 and Path(choices[0].source).is_file()
    folder = Path(f"{results or (choices[0].source if own_file else 'edgepacb')}.state")
    if folder.exists() or os.access(folder.absolute().parent, os.W_OK):
        return folder
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "edgepacb", folder.name)


def _recorder(path: Path, args: argparse.Namespace) -> Recorder:
    rotate_at = Limit(args.rotate_size or math.inf, args.rotate_age or math.inf)
    return Recorder(path, rotate_at, Limit(args.prune_size or math.inf, args.prune_age or math.inf))


def _subscribed(broker: Broker, max_bytes: int, stack: ExitStack) -> BrokerLink:
    """A broker that is down may come up, so only one that rejects the server stops it."""
    link = stack.enter_context(closing(BrokerLink(broker, subscription(broker, max_bytes))))
    link.tried.wait(_BROKER_SECONDS)
    if link.rejected:
        raise RejectedError(link.trouble)
    return link


def _publisher(url: str, context: Context, stack: ExitStack) -> MqttPublisher | ZmqPublisher:
    if is_broker(url):
        return MqttPublisher(stack.enter_context(closing(BrokerLink(Broker.parse(url)))))
    return stack.enter_context(closing(ZmqPublisher(context, Endpoint.parse(url))))


def _other_outputs(
    args: argparse.Namespace, publisher: MqttPublisher | ZmqPublisher | None, link: BrokerLink | None
) -> list[Output]:
    outputs: list[Output] = [publisher] if publisher else []
    if link and not link.broker.has_wildcards and not (publisher and publisher.url == link.broker.url):
        outputs.append(MqttPublisher(link, packets_only=True))
    if args.keep_dir:
        outputs.append(KeptFrames(Archive(args.keep_dir, args.keep_limit, rotate=True)))
    return outputs


def _recipients(args: argparse.Namespace, broker: Broker | None) -> list[Recipient]:
    """Events go to the broker that results go to."""
    broker = Broker.parse(args.publish) if args.publish and is_broker(args.publish) else broker
    recipients: list[Recipient] = [Webhook(args.webhook)] if args.webhook else []
    return [*recipients, HomeBroker(broker)] if broker and not broker.has_wildcards else recipients


def _web(metrics: str | None, stack: ExitStack, start: Callable[[Endpoint], WebServer]) -> WebServer | None:
    try:
        web = start(Endpoint.parse(metrics or DEFAULT_METRICS))
    except InputError as error:
        if metrics:
            raise
        logger.warning("%s", error)
        return None
    return stack.enter_context(closing(web))
