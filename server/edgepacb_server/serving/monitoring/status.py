"""A snapshot of the server as plain values. Any thread may take one: it copies each collection in one step."""

import time
from collections import Counter
from typing import Any

from edgepacb_server.serving.feeds import Counters, Feed
from edgepacb_server.serving.guarantee.accounts import Account
from edgepacb_server.serving.guarantee.guarantee import Guarantee
from edgepacb_server.serving.guarantee.words import statement
from edgepacb_server.serving.server import Server


def snapshot(server: Server) -> dict[str, Any]:
    """The first model's keys also stand at the top, for a server that has one."""
    guarantees = {name: model.guarantee for name, model in server.pipeline.models.items()}
    known, keys = list(server.pipeline.feeds.by_name.values()), server.sessions.listener.keys
    accounts = {feed: guarantees[feed.model].account_of(feed) for feed in known if feed.model in guarantees}
    feeds = [_feed(feed, accounts.get(feed), guarantees.get(feed.model)) for feed in known]
    models = [_model(name, guarantee) for name, guarantee in guarantees.items()]
    ledgers = {account: _ledger(account, feed) for feed, account in accounts.items() if account}
    payload_bytes, audit_bytes = (sum(each[field] for each in feeds) for field in ("payload_bytes", "audit_bytes"))
    for_packets = next((each.without_ledger(each.base) for each in guarantees.values() if each.base.for_packets), None)
    waiting = [each.trouble for each in server.events.couriers if each.trouble] if server.events else []
    lost = ["The state was lost or set back, so the earlier promise ended, and a new one began."] * server.accounts.lost
    of_nodes = server.intake.fleet.warnings if server.intake else []
    return models[0] | {
        "trouble": server.trouble,
        "warnings": [*lost, *waiting, *of_nodes, *(warning for each in models for warning in each["warnings"])],
        "models": models,
        "feeds": feeds,
        "sensors": _sensors(known, keys.allowed.names if keys else {}),
        "ledgers": list(ledgers.values()),
        "audit_share": audit_bytes / max(payload_bytes + audit_bytes, 1),
        "refusals": {**server.refusals, "unknown_key": keys.allowed.refused if keys else 0},
        "packets": server.intake
        and {"broker": server.intake.link.broker.url, "guarantee": for_packets, "kept": server.intake.fleet.kept.count},
    }


def _model(name: str, guarantee: Guarantee) -> dict[str, Any]:
    promise, standing = guarantee.promise, guarantee.standing
    return {
        "model": name,
        "bundle": guarantee.bundle.id,
        "task": guarantee.base.predictor.task.name,
        "device": guarantee.bundle.predictor.model.device,
        "phase": guarantee.phase,
        "guarantee": guarantee.in_force,
        "promise": promise and {**promise._asdict(), "words": str(promise)},
        "warnings": guarantee.warnings,
        "alarm": standing.alarmed,
        "attempts": standing.attempts,
        "gathered": standing.gathered,
        "needed": standing.needed,
    }


def _feed(feed: Feed, account: Account | None, guarantee: Guarantee | None) -> dict[str, Any]:
    names = {"feed": feed.name, "model": feed.model, "sensor": feed.claim.sensor, "name": feed.claim.sensor_name}
    proved = {"proved": account.ledger.proved if account and feed.stream else None}
    video = bool(guarantee and guarantee.base.policy.video)
    link = feed.bill.shown(time.time(), feed.saving, video=video) | {"up_since": feed.up_since}
    return names | _counted(feed.counters) | proved | link | (statement(guarantee, feed) if guarantee else {})


def _counted(counters: Counters) -> dict[str, Any]:
    """`asdict` would copy each number deeply, and an open page asks every two seconds."""
    return {name: getattr(counters, name) for name in Counters.__dataclass_fields__}


def _ledger(account: Account, feed: Feed) -> dict[str, Any]:
    """The feed and the sensor are None for the one that a model's feeds share."""
    own = account.holder.startswith("feed:")
    return (
        {"model": feed.model, "feed": feed.name if own else None, "sensor": feed.claim.sensor if own else None}
        | {field: getattr(account.ledger, field) for field in ("balance", "free", "capacity", "frames", "proved")}
        | {field: getattr(account, field) for field in ("level", "audits", "flips", "since")}
        | {"slack": account.ledger.promise.slack, "ended": account.ended_under is not None}
    )


def _sensors(feeds: list[Feed], allowed: dict[str, str]) -> list[dict[str, Any]]:
    """The sums of each one's feeds. An allowed sensor that has none is listed too, so that it is seen to be missing."""
    names = allowed | {feed.claim.sensor: feed.claim.sensor_name for feed in feeds}
    totals: dict[str, Any] = {sensor: Counter(_counted(Counters())) for sensor in names}
    for feed in feeds:
        total = totals[feed.claim.sensor]
        last_heard = max(total["last_heard"], feed.counters.last_heard)
        total.update(_counted(feed.counters))
        total["last_heard"] = last_heard
    return [{"sensor": sensor, "name": name, **totals[sensor]} for sensor, name in names.items()]
