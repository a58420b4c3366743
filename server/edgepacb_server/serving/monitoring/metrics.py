"""A snapshot of the server as Prometheus metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgepacb_server.serving.guarantee.guarantee import Phase
from edgepacb_server.serving.incoming import InForce
from edgepacb_server.serving.monitoring.status import snapshot
from edgepacb_server.serving.server import Server

_FEED_COUNTERS = {
    "frames": "Frames answered",
    "payload_bytes": "Payload bytes of answered frames",
    "message_bytes": "Bytes of all messages received, before framing and encryption",
    "billed_bytes": "Bytes that an operator bills: both directions, with TCP/IP's headers",
    "dropped": "Frames that the sensor has dropped at its spool's limit",
    "failed": "Frames that got no answer",
    "refused": "Messages and payloads refused",
    "audits": "Audits finished",
    "audit_flips": "Audits that found a flip",
    "audit_bytes": "Payload bytes of audits",
}
_FEED_GAUGES = {
    "sessions": "Live sessions",
    "backlog": "Frames that wait on the sensor, as it last reported; 0 while it is not connected",
    "last_heard": "Unix time of the last message",
}
_BILL_GAUGES = {
    "billed_month": "Billed bytes in this calendar month",
    "billed_forecast": "Billed bytes by the end of this month, at its rate so far",
}
_LEDGER_GAUGES = {
    "slack": "B, in eta T + B flips",
    "proved": "The share of its frames so far that may have flipped",
    "balance": "Flips that audits may still debit",
    "free": "The balance less the stakes of overdue audits; at 0 every frame is audited",
    "capacity": "The most that the balance can be",
    "level": "How far the balance has fallen, from 0 to 3",
    "frames": "Frames under the promise",
    "audits": "Audits settled",
    "flips": "Audits that found a flip, or never came back",
}


class _Collector(Collector):
    """A snapshot at each scrape."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def collect(self) -> Iterator[Metric]:
        return metrics(snapshot(self._server))


def registry(server: Server) -> CollectorRegistry:
    collectors = CollectorRegistry()
    collectors.register(_Collector(server))
    ProcessCollector(registry=collectors)
    return collectors


def metrics(status: dict[str, Any]) -> Iterator[Metric]:
    models, with_feeds = status["models"], {each["sensor"] for each in status["feeds"]}
    feeds = [*status["feeds"], *(each for each in status["sensors"] if each["sensor"] not in with_feeds)]
    names = {each["sensor"]: each["name"] for each in feeds}
    ledgers = [each | {"name": names.get(each["sensor"])} for each in status["ledgers"]]
    phases = [each | {"phase": name, "on": name == each["phase"]} for each in models for name in get_args(Phase)]
    kinds = [each | {"kind": name, "on": name == each["guarantee"]} for each in models for name in get_args(InForce)]
    refusals = [{"reason": reason, "count": count} for reason, count in status["refusals"].items()]
    yield GaugeMetricFamily("edgepacb_healthy", "1 while the server can answer and record", not status["trouble"])
    yield GaugeMetricFamily("edgepacb_audit_share", "Audits' share of the payload bytes", status["audit_share"])
    yield _family("drift_alarm", "1 once audits have nearly emptied the ledger", models, "alarm", ["model"])
    yield _family("phase", "1 for the phase that a model is in", phases, "on", ["phase", "bundle", "model"])
    yield _family("guarantee", "1 for the guarantee in force", kinds, "on", ["kind", "model"])
    yield _family("refusals", "Messages and handshakes refused", refusals, "count", ["reason"], CounterMetricFamily)
    labels = ["sensor", "name", "feed", "model"]
    for field, meaning in _FEED_COUNTERS.items():
        yield _family(f"sensor_{field}", meaning, feeds, field, labels, CounterMetricFamily)
    for field, meaning in _FEED_GAUGES.items():
        yield _family(f"sensor_{field}", meaning, feeds, field, labels)
    for field, meaning in _BILL_GAUGES.items():
        yield _family(f"sensor_{field}", meaning, status["feeds"], field, labels)
    for field, meaning in _LEDGER_GAUGES.items():
        yield _family(f"ledger_{field}", meaning, ledgers, field, labels)


def _family(
    name: str,
    meaning: str,
    rows: Sequence[Mapping[str, Any]],
    field: str,
    labels: list[str],
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(f"edgepacb_{name}", meaning, labels=labels)
    for row in rows:
        family.add_metric([row.get(label) or "" for label in labels], row[field])
    return family
