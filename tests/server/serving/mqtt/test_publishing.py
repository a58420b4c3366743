"""A ZeroMQ server's results, published through a real broker."""

from edgepacb import Agent
from tests import toy
from tests.live import rows, serving
from tests.mosquitto import Mosquitto, Program
from tests.relay import Relay

FRAMES = toy.frames(30, seed=2)


def test_results_wait_for_a_broker_that_is_down_and_frames_do_not(toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("edgepacb_server.serving.mqtt.link.MAX_UNSENT", 20)
    with Mosquitto(tmp_path) as broker, Program(broker) as reader, Relay(f"127.0.0.1:{broker.port}") as relay:
        relay.refusing = True
        options = "--publish", relay.url.replace("tcp", "mqtt") + "/site", "--results", tmp_path / "r.db"
        with serving(toy_bundle, *options) as live, Agent(live.url, name="gate/#") as agent:
            assert len(list(agent.stream(FRAMES))) == 30
            assert not live.status()["trouble"]
            relay.refusing = False
            reader.results(20)
            agent.classify(FRAMES[0])
            published = reader.results(21)
    recorded = rows(tmp_path / "r.db", "SELECT seq, class_name, sensor_name FROM results ORDER BY rowid")
    assert [{key: each[key] for key in recorded[0]} for each in published] == recorded[:20] + recorded[30:]
    assert {topic for topic, _ in reader.heard} == {"site/results/gate%2F%23"}
