"""Bare packets and LoRaWAN uplinks, as other programs publish them to a real broker."""

import pytest

from edgepacb import Encoder
from edgepacb.errors import StorageError
from edgepacb_server import evaluate
from edgepacb_server.serving.results.recorder import Recorder
from tests import toy
from tests.live import rows, serving
from tests.mosquitto import Program, chirpstack, things_stack
from tests.mutants import fuzz_through_broker
from tests.processes import eventually

FRAMES = toy.frames(4, seed=2)


@pytest.fixture
def packets(net):
    return list(map(Encoder(net.policy).encode, FRAMES))


def test_bare_packets_are_named_by_their_topic_and_junk_harms_none(net, other, packets, broker, tmp_path):
    junk = [
        ("site/a", b"\0"),
        ("site/a", Encoder(other.policy).encode(FRAMES[0])),
        ("site/a", bytes(2 << 20)),
        ("site", '{"a":' * 20_000),
        ("site", '{"temperature": 21}'),
        ("site", chirpstack(packets[0], data="?")),
        ("site", chirpstack(packets[0], time="noon")),
        ("site", chirpstack(packets[0], deviceInfo={"devEui": "\ud800"})),
        ("site/a", chirpstack(packets[0])),  # whoever may publish only there cannot pose as a device
        ("site/" + "a" * 2000, packets[0]),
        ("site/frames/a", packets[0]),
    ]
    with Program(broker) as program:
        program.publish("site/stale", packets[0], retain=True)
        with serving(net.bundle, "--mqtt", broker.url, "--results", tmp_path / "r.db") as live:
            for message in [*junk, ("site", packets[0]), ("site/a", packets[1]), ("site/a", packets[1])]:
                program.publish(*message)
            published, status = program.results(3), live.status()
    labels = evaluate(net.bundle, FRAMES).answers
    for found in (published, rows(tmp_path / "r.db")):
        assert [(row["sensor_name"], row["label"]) for row in found] == [("site", labels[0]), *[("a", labels[1])] * 2]
    assert sum(status["refusals"].values()) + sum(each["failed"] for each in status["sensors"]) == len(junk)


def test_uplinks_are_recorded_once(net, packets, broker, tmp_path):
    uplinks = [
        chirpstack(packets[0]),
        chirpstack(packets[0]),
        chirpstack(packets[1], unique="after a new join"),
        chirpstack(b"", unique="no data"),
        things_stack(packets[2], f_cnt=7),
        things_stack(packets[2], f_cnt=7),
        things_stack(packets[3], f_cnt=8),
    ]
    options = "--mqtt", broker.url.replace("site", "application/+/up"), "--publish", broker.url
    with Program(broker) as program, serving(net.bundle, *options, "--results", tmp_path / "r.db") as live:
        for uplink in uplinks:
            program.publish("application/1/up", uplink)
        published = program.results(4)
        assert not any(live.status()["refusals"].values())
    well, pump = ("mqtt:00000000000000a1", "well"), ("mqtt:00000000000000B2", "pump")
    identities = [(row["sensor"], row["sensor_name"], row["seq"]) for row in published]
    assert identities == [(*well, 0), (*well, 0), (*pump, 7), (*pump, 8)]
    assert [row["label"] for row in published] == evaluate(net.bundle, FRAMES).answers
    assert {row["captured_at"] for row in rows(tmp_path / "r.db")} == {1700000000.25}


def test_a_packet_stays_with_the_broker_until_it_is_committed(net, packets, broker, tmp_path, monkeypatch):
    def full(*_):
        raise StorageError("the disk is full")

    options = "--mqtt", broker.url, "--results", tmp_path / "r.db"
    with Program(broker) as program:
        with monkeypatch.context() as patch, serving(net.bundle, *options) as live:
            patch.setattr(Recorder, "record", full)
            patch.setattr("edgepacb_server.serving.server.DRAIN_SECONDS", 0)
            program.publish("site", packets[0])
            eventually(lambda: "disk is full" in live.status()["trouble"])
        for count in (1, 2):  # a second run must not get the first packet again
            with serving(net.bundle, *options) as live:
                if count == 2:
                    program.publish("site/last", packets[1])
                program.results(count)
    assert [row["sensor_name"] for row in rows(tmp_path / "r.db", "SELECT * FROM results")] == ["site", "last"]


def test_a_broker_that_is_down_fails_the_health_check(net, broker, tmp_path):
    with serving(net.bundle, "--mqtt", broker.url, "--state", tmp_path / "state") as live:
        assert not live.status()["trouble"]
        broker.kill()
        eventually(lambda: broker.url in live.status()["trouble"])
        broker.start()
        eventually(lambda: not live.status()["trouble"])


def test_mutated_messages_stop_nothing(net, broker, tmp_path):
    outcomes = fuzz_through_broker(broker, *net, tmp_path, count=1000, seed=0)
    assert min(outcomes.values()) > 0
