"""Show a running server's guarantee, and each sensor's frames, bytes, backlog and audited flip rate."""

import argparse
import http.client
import json
import time
from contextlib import closing
from typing import Any

from edgepacb.errors import EdgepacbError
from edgepacb.net.endpoints import DEFAULT_METRICS, Endpoint
from edgepacb.net.topics import SENSOR_PREFIX
from edgepacb.text import printable

_PHASES = {
    "certified": "certified",
    "uncertified": "UNCERTIFIED: audits have shown flips above η",
    "exact": "sending exact frames, since audits have shown flips above η",
    "gathering": "gathering exact frames to calibrate on: {gathered:,} of {needed:,}",
    "calibrating": "calibrating on {gathered:,} fresh frames",
}
_LEVELS = ("a stricter gate", "a stricter gate and a better base", "exact frames")
_HEADINGS = ("SENSOR", "LINK", "FRAMES", "BYTES", "A FRAME", "AUDIT BYTES", "BACKLOG", "DROPPED", "FAILED", "FLIPS")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics", default=DEFAULT_METRICS, metavar="HOST:PORT", help="as given to `serve`; default: %(default)s"
    )
    parser.add_argument("--json", action="store_true", help="print it all as one JSON object")


def run(args: argparse.Namespace) -> int:
    status = fetch(Endpoint.parse(args.metrics))
    print(json.dumps(status) if args.json else "\n".join([*_guarantee(status), "", *_sensors(status["sensors"])]))
    return int(bool(status["trouble"]))


def fetch(endpoint: Endpoint) -> dict[str, Any]:
    try:
        with closing(http.client.HTTPConnection(*endpoint, timeout=10)) as connection:
            connection.request("GET", "/status")
            status: dict[str, Any] = json.load(connection.getresponse())
        if not isinstance(status, dict) or "sensors" not in status:
            raise ValueError("it is some other server")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise EdgepacbError(
            f"no edgepacb status at {endpoint} ({printable(str(error))}); give the server's --metrics address"
        ) from None
    return status


def _guarantee(status: dict[str, Any]) -> list[str]:
    lines = [f"Bundle {status['bundle']}: {_phase(status)}"]
    lines += [f"Warning: {warning}" for warning in status.get("warnings", ())]  # the first release sends none
    if status["trouble"]:
        lines.append(f"NOT HEALTHY: {status['trouble']}")
    lines += _ledgers(status) if status.get("promise") else []
    for each in [] if status.get("promise") else status["constraints"]:
        among = "all frames" if each["column"] is None else f"class {each['class_name']}"
        lines.append(f"Audited flips, {among}: {_rate(each['flips'], each['audits'])}; η = {each['eta']:.3g}")
    if packets := status.get("packets"):
        lines.append(f"Packets from {packets['broker']}: no audits and no ledger; guarantee: {packets['guarantee']}")
    if status.get("audit_share"):
        lines.append(f"Audits' share of the payload: {status['audit_share']:.1%}")
    if refusals := [f"{count:,} {reason}" for reason, count in status["refusals"].items() if count]:
        lines.append(f"Refused: {', '.join(refusals).replace('_', ' ')}")
    return list(map(printable, lines))


def _phase(status: dict[str, Any]) -> str:
    if status["phase"] == "certified" and status.get("promise"):
        return "guaranteed by the ledger"
    if status["phase"] == "uncertified" and not status["alarm"]:
        return "UNCERTIFIED: an estimate, with no ledger"
    return _PHASES[status["phase"]].format_map(status)


def _ledgers(status: dict[str, Any]) -> list[str]:
    names = {None: "all sensors"} | {each["sensor"]: each["name"] for each in status["sensors"]}
    lines = [f"Promise: {status['promise']['words']}"]
    for each in status["ledgers"]:
        since = time.strftime("%Y-%m-%d %H:%M", time.localtime(each["since"]))
        level = f" ({_LEVELS[each['level'] - 1]})" if each["level"] and each["sensor"] is not None else ""
        lines.append(
            f"Ledger of {names.get(each['sensor'], each['sensor'])}: balance {each['balance']:,.1f} of "
            f"{each['capacity']:,g}{level}; {each['frames']:,} frames since {since}; {each['flips']:,} withheld "
            f"flips in {each['audits']:,} audits"
        )
    return lines


def _sensors(sensors: list[dict[str, Any]]) -> list[str]:
    if not sensors:
        return ["No sensor has connected since the server started."]
    rows = [_HEADINGS, *(_row(each) for each in sorted(sensors, key=lambda each: each["name"]))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _row(sensor: dict[str, Any]) -> tuple[str, ...]:
    heard = (
        f"heard {max(0, time.time() - sensor['last_heard']):,.0f} s ago" if sensor["last_heard"] else "not yet heard"
    )
    return (
        printable(sensor["name"]),
        "up" if sensor["sessions"] else heard if sensor["sensor"].startswith(SENSOR_PREFIX) else f"down, {heard}",
        *(f"{sensor[field]:,}" for field in ("frames", "payload_bytes")),
        f"{sensor['payload_bytes'] / max(sensor['frames'], 1):,.1f}",
        f"{sensor['audit_bytes']:,}",
        f"{sensor['backlog']:,}" if sensor["sessions"] else "-",
        *(f"{sensor[field]:,}" for field in ("dropped", "failed")),
        _rate(sensor["audit_flips"], sensor["audits"]),
    )


def _rate(flips: int, audits: int) -> str:
    return f"{flips:,} of {audits:,}" + (f" ({flips / audits:.2%})" if audits else "")
