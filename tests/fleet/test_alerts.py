"""deploy/alerts.yml, run by Prometheus's own tool on a sample a minute."""

import json
import re
import subprocess

import pytest

from edgepacb import Agent
from edgepacb_server.serving.monitoring.metrics import metrics
from tests import toy
from tests.live import serving
from tests.processes import ROOT

pytestmark = pytest.mark.fleet

RULES = ROOT / "deploy" / "alerts.yml"
HEALTHY = {"last_heard": "0+60x40", "sessions": "1x40", "frames_total": "0+60x40", "dropped_total": "0x40"}
ELSEWHERE = dict.fromkeys(HEALTHY, "0x40")  # what a replica shows of a sensor that it has never met
RESTARTED = HEALTHY | {"sessions": "1x19 _ 0 1x19", "frames_total": "0+60x19 _ 0+60x20"}
LEAVES = {"last_heard": "0+60x10 600x30", "sessions": "1x10 0x30", "frames_total": "0+60x10 600x30"}
ARRIVES = {"last_heard": "0x10 660+60x30", "sessions": "0x10 1x30", "frames_total": "0x10 60+60x30"}

# For each replica, the sensor's series; then the alert that is firing after 40 minutes.
SENSORS = {
    "on one of two replicas": ([HEALTHY, ELSEWHERE], None),
    "moves with its old drops": ([LEAVES | {"dropped_total": "5x40"}, ARRIVES | {"dropped_total": "0x11 5x29"}], None),
    "gone": ([LEAVES, ELSEWHERE], "SensorSilent"),
    "never heard": ([ELSEWHERE, ELSEWHERE], "SensorSilent"),
    "dead camera": ([HEALTHY | {"frames_total": "0+60x10 600x30"}, ELSEWHERE], "NoFrames"),
    "server restarts": ([RESTARTED | {"dropped_total": "5x19 _ 0 0 5x18", "failed_total": "3x19 _ 0x20"}], None),
    "drops during a restart": ([RESTARTED | {"dropped_total": "5x19 _ 0 0 9x18"}], "FramesUnlabelled"),
    "first drops": ([HEALTHY | {"dropped_total": "0x19 5x20"}, ELSEWHERE], "FramesUnlabelled"),
    "agent restarts": ([HEALTHY | {"dropped_total": "5x19 0x20"}], None),
    "agent restarts and drops": ([HEALTHY | {"dropped_total": "5x19 0x9 2x10"}], "FramesUnlabelled"),
    "model fails on a frame": ([HEALTHY | {"failed_total": "0x19 1x20"}], "FramesUnlabelled"),
}


def assert_firing(folder, series, alert):
    expected = [{"labels": f'{{alertname="Edgepacb{alert}"}}', "value": 1}] if alert else []
    firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "40m", "exp_samples": expected}
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    ran = subprocess.run(["promtool", "test", "rules", folder / "test.yml"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.mark.parametrize("story", SENSORS)
def test_a_sensors_alerts(tmp_path, story):
    replicas, alert = SENSORS[story]
    series = {
        f'edgepacb_sensor_{metric}{{job="edgepacb", instance="{number}", sensor="key", name="gate"}}': values
        for number, replica in enumerate(replicas)
        for metric, values in replica.items()
    }
    assert_firing(tmp_path, series, alert)


@pytest.mark.parametrize(
    ("metric", "values", "alert"),
    [
        ("up", "1x30 0x10", "Down"),
        ("up", "1x39 0", None),
        ("edgepacb_healthy", "1x30 0x10", "Down"),
        ("edgepacb_drift_alarm", "0x39 1", "Drift"),
        ("edgepacb_ledger_level", "0x20 2x20", "LedgerLow"),
        ("edgepacb_ledger_level", "1x40", None),
    ],
)
def test_a_servers_alerts(tmp_path, metric, values, alert):
    assert_firing(tmp_path, {f'{metric}{{job="edgepacb"}}': values}, alert)


def test_the_rules_name_only_metrics_that_a_server_has(toy_bundle):
    with serving(toy_bundle, "--slack", 1000) as live, Agent(live.url) as agent:
        agent.classify(toy.frames(1, seed=0)[0])
        served = {sample.name for family in metrics(live.status()) for sample in family.samples}
    assert set(re.findall(r"(?<!:)edgepacb_\w+", RULES.read_text())) <= served
