"""Bursts, wildcards, shared subscriptions and clashing client ids on a real broker: nothing is lost or doubled."""

import socket
import tracemalloc
from contextlib import closing

import pytest

from edgepacb import Agent, Encoder
from edgepacb.errors import RejectedError
from edgepacb.net.broker import Broker
from edgepacb.net.mqtt import BrokerConnection, Delivery, KeptSession
from edgepacb.net.topics import Topics
from edgepacb_server.serving.mqtt.arrivals import ArrivalReader
from edgepacb_server.serving.mqtt.link import BrokerLink, Subscription
from tests import toy
from tests.live import rows, serving
from tests.mosquitto import Program
from tests.processes import eventually

FRAMES = toy.frames(40, seed=2)


@pytest.fixture
def packet(net):
    return Encoder(net.policy).encode(FRAMES[0])


def test_a_burst_waits_in_the_link_and_not_in_the_brokers_short_queue(broker):
    link = BrokerLink(Broker.parse(broker.url), Subscription({"site": 1}, "burst", None, 1 << 20))
    with closing(link), Program(broker) as program:
        assert link.tried.wait(60)
        program.publish_all([("site", b"x")] * 5000)
        eventually(lambda: link.waiting == 5000, 20)


@pytest.mark.parametrize(("version", "arrive"), [(5, 0), (4, 1)])
def test_a_huge_message_is_not_held_and_the_next_one_arrives(broker, version, arrive):
    connection = BrokerConnection(Broker.parse(broker.url), {"site": 1}, KeptSession("huge", 1000), version)
    sizes = []
    with closing(connection), Program(broker) as program, socket.socket(type=socket.SOCK_DGRAM) as bell:
        eventually(lambda: list(connection.poll(0.01, bell)) or connection.ready)
        program.publish_all([("site", bytes(20 << 20)), ("site", b"x")])
        tracemalloc.start()
        while 1 not in sizes:
            sizes += [len(each.payload) for each in connection.poll(0.01, bell)]
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert (len(sizes), peak < 10 << 20) == (arrive + 1, True)


def test_a_second_server_on_a_topic_is_refused_unless_both_share_it(net, packet, broker, tmp_path):
    def server(name, topic):
        return serving(net.bundle, "--mqtt", broker.url.replace("site", topic), "--results", tmp_path / name)

    with server("a", "alone"), pytest.raises(RejectedError, match=r"\$share"), server("b", "alone"):
        pass
    with Program(broker) as program, server("c", "$share/all/site") as first, server("d", "$share/all/site"):
        eventually(lambda: not first.status()["trouble"])
        program.publish_all([(f"site/{number}", packet) for number in range(20)])
        program.results(20)
    names = [[int(row["sensor_name"]) for row in rows(tmp_path / name)] for name in "cd"]
    assert all(names) and sorted(names[0] + names[1]) == list(range(20))


def test_two_agents_with_one_client_id_both_stay_connected(net, broker, results, caplog):
    def agent(name):
        return Agent(f"{broker.url}?client-id=same", policy=net.policy, name=name)

    with serving(net.bundle, "--mqtt", broker.url, "--results", results), agent("a") as one, agent("b") as two:
        eventually(lambda: "same client id" in caplog.text)
        for frame in FRAMES:
            one.classify(frame), two.classify(frame)
    assert (len(rows(results)), caplog.text.count("was closed") <= 3) == (2 * len(FRAMES), True)


@pytest.mark.parametrize("topic", ["site/%23", "%23", "$share/all/site"])
def test_agents_and_bare_packets_are_served_and_the_servers_own_messages_are_not(net, packet, broker, results, topic):
    options = "--mqtt", broker.url.replace("site", topic), "--publish", broker.url, "--results", results
    with Program(broker) as program, serving(net.bundle, *options) as live:
        with Agent(broker.url, policy=net.policy, name="gate", timeout=20) as agent:
            agent.classify(FRAMES[0])
        for count in (1, 2):
            program.results(count)
            program.publish("site/buoy", packet)
        program.results(3)
        assert not any(live.status()["refusals"].values())
    names = [row["sensor_name"].removeprefix("site/") for row in rows(results, "SELECT * FROM results")]
    assert names == ["gate", "buoy", "buoy"]


def test_a_bare_packet_that_the_broker_delivers_again_keeps_its_identity():
    reader, first = ArrivalReader(Topics("site")), Delivery("site/a", b"packet", False, b"", 7)
    later = [first._replace(again=True), first, first._replace(again=True, payload=b"other")]
    assert [reader.read(each).records[0].seq for each in (first, *later)] == [0, 0, 1, 2]
