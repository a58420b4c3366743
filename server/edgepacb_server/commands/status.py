"""Show a running server's guarantees, and each feed's frames, bytes, backlog and audited flip rate."""

import argparse
import json
import textwrap
import time
from typing import Any

from edgepacb.net.billing import in_words
from edgepacb.net.endpoints import Endpoint
from edgepacb.net.topics import SENSOR_PREFIX
from edgepacb.text import printable
from edgepacb_server.commands.client import add_address_argument, request_json

_PHASES = {
    "certified": "its guarantee holds",
    "uncertified": "UNCERTIFIED",
    "exact": "its ledger is nearly empty, so frames cost far more",
    "gathering": "gathering exact frames to calibrate on: {gathered:,} of {needed:,}",
    "calibrating": "calibrating on {gathered:,} fresh frames",
}
_HEADINGS = ("FEED", "LINK", "FRAMES", "BILLED", "A FRAME", "AUDIT BYTES", "BACKLOG", "DROPPED", "FAILED", "FLIPS")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_address_argument(parser)
    parser.add_argument("--json", action="store_true", help="print it all as one JSON object")


def run(args: argparse.Namespace) -> int:
    status = fetch(Endpoint.parse(args.metrics))
    print(
        json.dumps(status)
        if args.json
        else "\n".join([*_guarantee(status), "", *_feeds(status), *_bills(status), *_statements(status)])
    )
    return int(bool(status["trouble"]))


def fetch(endpoint: Endpoint) -> dict[str, Any]:
    return dict(request_json(endpoint, "GET", "/status"))


def _guarantee(status: dict[str, Any]) -> list[str]:
    lines = [f"NOT HEALTHY: {status['trouble']}"] if status["trouble"] else []
    for model in status["models"]:
        lines.append(f"Model {model['model']}, bundle {model['bundle']}: {_PHASES[model['phase']].format_map(model)}")
        lines += [f"  It runs on: {model['device']}"] if model["device"] else []
        lines += [f"  Promise: {model['promise']['words']}"] if model["guarantee"] == "ledger" else []
        lines += [f"  {_ledger(each)}" for each in status["ledgers"] if each["model"] == model["model"]]
    lines += [f"Warning: {warning}" for warning in status["warnings"]]
    if status["packets"]:
        lines.append(f"Packets from {status['packets']['broker']} have no audits and no ledger")
    if status["audit_share"]:
        lines.append(f"Audits' share of the payload: {status['audit_share']:.1%}")
    if refusals := [f"{count:,} {reason}" for reason, count in status["refusals"].items() if count]:
        lines.append(f"Refused: {', '.join(refusals).replace('_', ' ')}")
    return list(map(printable, lines))


def _ledger(ledger: dict[str, Any]) -> str:
    since = time.strftime("%Y-%m-%d %H:%M", time.localtime(ledger["since"]))
    proved = f"at most {ledger['proved']:.1%} flipped" if ledger["proved"] < 1 else "too few to prove anything yet"
    balance = (
        "the promise has ENDED" if ledger["ended"] else f"balance {ledger['balance']:,.1f} of {ledger['capacity']:,g}"
    )
    return (
        f"Ledger of {ledger['feed'] or 'all its feeds'}: {ledger['frames']:,} frames since {since}, {proved}; {balance}"
    )


def _feeds(status: dict[str, Any]) -> list[str]:
    with_feeds = {each["sensor"] for each in status["feeds"]}
    missing = [each | {"feed": each["name"]} for each in status["sensors"] if each["sensor"] not in with_feeds]
    if not (feeds := status["feeds"] + missing):
        return ["No sensor has connected yet."]
    rows = [_HEADINGS, *(_row(each) for each in sorted(feeds, key=lambda each: each["feed"]))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _bills(status: dict[str, Any]) -> list[str]:
    lines = []
    for feed in (each for each in status["feeds"] if each["billed_month"]):
        budget = (
            f" Its sensor's budget is {in_words(feed['budget'])} per {feed['budget_period']}." if feed["budget"] else ""
        )
        so_far, forecast = in_words(feed["billed_month"]), in_words(feed["billed_forecast"])
        words = f"{feed['feed']}: billed {so_far} this month, and heading for {forecast}.{budget} {feed['given_up']}"
        lines.append(textwrap.fill(printable(words), 100, subsequent_indent="  "))
    return ["", *lines] if lines else []


def _statements(status: dict[str, Any]) -> list[str]:
    """A paragraph for each feed, or for all the feeds of which the same is true."""
    feeds: dict[str, list[str]] = {}
    for feed in status["feeds"]:
        if "promise" in feed:
            steering = [feed["steering"]["words"]] if feed["steering"] else []
            feeds.setdefault(" ".join([feed["promise"], feed["not_covered"], *steering]), []).append(feed["feed"])
    paragraphs = (printable(f"{', '.join(names)}: {words}") for words, names in feeds.items())
    return [f"\n{textwrap.fill(each, 100, subsequent_indent='  ')}" for each in paragraphs]


def _row(feed: dict[str, Any]) -> tuple[str, ...]:
    heard = f"heard {max(0, time.time() - feed['last_heard']):,.0f} s ago" if feed["last_heard"] else "not yet heard"
    return (
        printable(feed["feed"]),
        ("up" if feed["up_since"] else "camera down")
        if feed["sessions"]
        else heard
        if feed["sensor"].startswith(SENSOR_PREFIX)
        else f"down, {heard}",
        *(f"{feed[field]:,}" for field in ("frames", "billed_bytes")),
        f"{feed['billed_bytes'] / max(feed['frames'], 1):,.1f}",
        f"{feed['audit_bytes']:,}",
        f"{feed['backlog']:,}" if feed["sessions"] else "-",
        *(f"{feed[field]:,}" for field in ("dropped", "failed")),
        _rate(feed["audit_flips"], feed["audits"]),
    )


def _rate(flips: int, audits: int) -> str:
    return f"{flips:,} of {audits:,}" + (f" ({flips / audits:.2%})" if audits else "")
