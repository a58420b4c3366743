"""A snapshot of the server, as plain values and as Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from edgepacb_server.serving.guarantee.guarantee import Guarantee, InForce, Phase
from edgepacb_server.serving.server import Server

_SENSOR_COUNTERS = {
    "frames": "Frames labelled",
    "payload_bytes": "Payload bytes of labelled frames",
    "message_bytes": "Bytes of all messages received, before framing and encryption",
    "dropped": "Frames that the sensor has dropped at its spool's limit",
    "failed": "Frames that got no label",
    "refused": "Messages and payloads refused",
    "audits": "Audits finished",
    "audit_flips": "Audits that found a flip",
    "audit_bytes": "Payload bytes of audits",
}
_SENSOR_GAUGES = {
    "sessions": "Live sessions",
    "backlog": "Frames that wait on the sensor, as it last reported; 0 while it is not connected",
    "last_heard": "Unix time of the sensor's last message",
}
_LEDGER_GAUGES = {
    "balance": "Flips that audits may still debit",
    "free": "The balance less the stakes of overdue audits; at 0 every frame is audited",
    "capacity": "The most that the balance can be",
    "level": "How far the balance has fallen, from 0 to 3; a video's policy tightens with it",
    "frames": "Frames under the promise",
    "audits": "Audits settled",
    "flips": "Audits that found a flip, or never came back",
}


def snapshot(server: Server) -> dict[str, Any]:
    """Safe on any thread: it copies each collection in one step, and changes nothing."""
    guarantee, keys = server.guarantee, server.listener.keys
    state, predictor = guarantee.saved.state, guarantee.base.predictor
    sensors = [asdict(counters) for counters in list(server.table.sensors.values())]
    payload_bytes, audit_bytes = (sum(each[field] for each in sensors) for field in ("payload_bytes", "audit_bytes"))
    return {
        "trouble": server.trouble,
        "bundle": guarantee.bundle.id,
        "task": predictor.task.name,
        "phase": guarantee.phase,
        "guarantee": guarantee.in_force(guarantee.bundle, guarantee.promise),
        "promise": guarantee.promise and {**guarantee.promise._asdict(), "words": guarantee.promised},
        "ledgers": _ledgers(guarantee),
        "audit_share": audit_bytes / max(payload_bytes + audit_bytes, 1),
        "warnings": list(guarantee.warnings),
        "alarm": state.alarmed,
        "attempts": state.attempts,
        "gathered": state.gathered,
        "needed": state.needed,
        "constraints": [
            {"column": column, "class_name": None if column is None else predictor.classes(column).name}
            | {"eta": test.eta, "audits": test.audits, "flips": test.flips}
            for column, test in zip(guarantee.base.goal.limits, state.detectors, strict=True)
        ],
        "refusals": {**server.table.refusals, "unknown_key": keys.allowed.refused if keys else 0},
        "packets": server.intake and {"broker": server.intake.link.broker.url, "guarantee": server.packets_in_force},
        "sensors": sensors,
    }


def _ledgers(guarantee: Guarantee) -> list[dict[str, Any]]:
    """Those under the running promise. The sensor is None for the one that all share."""
    return [
        {"sensor": key.sensor}
        | {field: getattr(account.ledger, field) for field in ("balance", "free", "capacity", "frames")}
        | {field: getattr(account, field) for field in ("level", "audits", "flips", "since")}
        for key, account in list(guarantee.accounts.by_key.items())
        if key.promise == guarantee.promise and (key.sensor is not None) == guarantee.base.policy.video
    ]


def metrics(status: dict[str, Any]) -> Iterator[Metric]:
    yield GaugeMetricFamily("edgepacb_healthy", "1 while the server can label and record", float(not status["trouble"]))
    yield GaugeMetricFamily("edgepacb_drift_alarm", "1 once audits have shown flips above eta", float(status["alarm"]))
    phases = GaugeMetricFamily("edgepacb_phase", "1 for the phase that the server is in", labels=["phase", "bundle"])
    for phase in get_args(Phase):
        phases.add_metric([phase, status["bundle"]], phase == status["phase"])
    yield phases
    yield from _guarantee_metrics(status)
    refusals = CounterMetricFamily("edgepacb_refusals", "Messages and handshakes refused", labels=["reason"])
    for reason, count in status["refusals"].items():
        refusals.add_metric([reason], count)
    yield refusals
    for field in ("eta", "audits", "flips"):
        meaning = f"{field} of the latest certificate's constraint; class is empty for all frames"
        family = GaugeMetricFamily(f"edgepacb_constraint_{field}", meaning, labels=["column", "class"])
        for each in status["constraints"]:
            column = "" if each["column"] is None else str(each["column"])
            family.add_metric([column, each["class_name"] or ""], each[field])
        yield family
    for kind, fields in ((CounterMetricFamily, _SENSOR_COUNTERS), (GaugeMetricFamily, _SENSOR_GAUGES)):
        for field, meaning in fields.items():
            by_sensor = kind(f"edgepacb_sensor_{field}", meaning, labels=["sensor", "name"])
            for each in status["sensors"]:
                by_sensor.add_metric([each["sensor"], each["name"]], each[field])
            yield by_sensor


def _guarantee_metrics(status: dict[str, Any]) -> Iterator[Metric]:
    kinds = GaugeMetricFamily("edgepacb_guarantee", "1 for the guarantee in force", labels=["kind"])
    for kind in get_args(InForce):
        kinds.add_metric([kind], kind == status["guarantee"])
    yield kinds
    yield GaugeMetricFamily(
        "edgepacb_audit_share", "Audits' share of payload bytes since the start", status["audit_share"]
    )
    if status["promise"]:
        yield GaugeMetricFamily("edgepacb_ledger_slack", "B, in eta T + B flips", status["promise"]["slack"])
        names = {each["sensor"]: each["name"] for each in status["sensors"]}
        for field, meaning in _LEDGER_GAUGES.items():
            family = GaugeMetricFamily(f"edgepacb_ledger_{field}", meaning, labels=["sensor", "name"])
            for each in status["ledgers"]:
                family.add_metric([each["sensor"] or "", names.get(each["sensor"], "")], each[field])
            yield family
