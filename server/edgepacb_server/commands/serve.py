"""Answer the frames that agents send. SIGTERM finishes the open frames first; a replaced BUNDLE is taken up live."""

import argparse
import json
import logging
import signal
from contextlib import suppress

from edgepacb.system import systemd
from edgepacb.text import printable
from edgepacb_server.commands.serve_assembly import Addresses, assembled
from edgepacb_server.commands.serve_options import add_arguments
from edgepacb_server.serving.server import Server

__all__ = ["add_arguments", "assembled", "run"]

logger = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    _allow_many_connections()
    with assembled(args) as (server, addresses):
        _handle_signals(server)
        _announce(args, server, addresses)
        server.run()
    return 0


def _allow_many_connections() -> None:
    """The usual limit of 1,024 descriptors is below the limit on sessions."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def _handle_signals(server: Server) -> None:
    def terminate(*_: object) -> None:
        systemd.notify("STOPPING=1")
        server.drain()

    signal.signal(signal.SIGTERM, terminate)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: server.reload())


def _announce(args: argparse.Namespace, server: Server, addresses: Addresses) -> None:
    bundles = {name: model.guarantee.bundle.id for name, model in server.pipeline.models.items()}
    for name, guarantee, _ in server.pipeline.models.values():
        promise = f". The ledger promises {guarantee.promise}" if guarantee.in_force == "ledger" else ""
        logger.info("%s is bundle %s%s", printable(name), bundles[name], promise)
        if device := guarantee.bundle.predictor.model.device:
            logger.info("%s runs on: %s", printable(name), device)
        for warning in guarantee.warnings:
            logger.warning("Warning: %s", printable(warning))
    if server.intake:
        logger.info("packets get no audits and no ledger, so drift in them shows only as a sign")
    if addresses.results:
        logger.info("answers are kept in %s", addresses.results)
    status = f"; its page is at {addresses.page}" if addresses.page else ""
    logger.info("listening on %s%s", addresses.bind, status)
    if args.json:
        print(
            json.dumps({**addresses._asdict(), "bundle": next(iter(bundles.values())), "models": bundles}), flush=True
        )
    systemd.notify("READY=1")
