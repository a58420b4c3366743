import pytest

from bench.data import labelled_digits
from edgepacb.cli import main
from edgepacb_server import MinCq, calibrate
from tests import toy
from tests.faults import broker_fault_run
from tests.mosquitto import Mosquitto
from tests.mutants import fuzz_through_broker

pytestmark = pytest.mark.fleet


def test_5000_frames_through_12_kills_of_the_agent_the_server_and_the_broker(tmp_path):
    digits, labels = labelled_digits()
    model = MinCq().fit(digits[:1500].reshape(1500, -1), labels[:1500])
    calibrate(model, digits[1500:4000], eta=0.02, max_rounds=1).save(bundle := tmp_path / "digits.bundle")
    assert main(["export", str(bundle), "-o", str(policy := tmp_path / "digits.policy")]) == 0
    assert len(broker_fault_run(tmp_path, bundle, policy, digits, ["agent", "server", "broker"] * 4)) == 5000


def test_100000_mutated_messages_stop_nothing(tmp_path):
    bundle = calibrate(toy.model, toy.frames(200, seed=1), eta=0.1, max_rounds=1)
    bundle.save(tmp_path / "toy.bundle")
    bundle.export(tmp_path / "toy.policy")
    with Mosquitto(tmp_path) as broker:
        outcomes = fuzz_through_broker(broker, tmp_path / "toy.bundle", tmp_path / "toy.policy", tmp_path, 100_000, 1)
    print(outcomes)
    assert min(outcomes.values()) > 1000
