"""Keys, and peers that misbehave. Each of ZeroMQ's known traps has a test here."""

import shutil
import socket
import time

import pytest
import zmq

from edgepacb import Agent, RejectedError
from edgepacb.errors import UsageError
from edgepacb.net.endpoints import Endpoint
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb_server.serving import feeds
from edgepacb_server.serving.zeromq import sessions
from tests import toy
from tests.live import Peer, rows, serving
from tests.mutants import fuzz
from tests.processes import eventually

FRAME = toy.frames(1, seed=5)[0]


@pytest.fixture
def keyed(toy_bundle, keyring, tmp_path):
    keys = ("--key", keyring / "server.key", "--allow", keyring / "allowed")
    with serving(toy_bundle, *keys, "--results", tmp_path / "r.db") as live:
        yield live


@pytest.fixture
def live(toy_bundle):
    with serving(toy_bundle) as live:
        yield live


def credentials(keyring, name, server="server"):
    return {"key": keyring / f"{name}.key", "server_key": keyring / f"{server}.pub"}


def test_a_sensor_is_its_key_and_not_the_name_that_it_claims(keyed, keyring, tmp_path):
    with Agent(keyed.url, name="the mayor", **credentials(keyring, "sensor")) as agent:
        agent.classify(FRAME)
    (row,) = rows(tmp_path / "r.db")
    assert (row["sensor"], row["sensor_name"]) == ((keyring / "sensor.pub").read_text().split()[-1], "sensor")


@pytest.mark.parametrize(
    ("who", "words"),
    [(("stranger",), "does not allow"), (("sensor", "stranger"), "--server-key"), (None, "only known keys")],
)
def test_wrong_and_missing_keys_get_no_label_and_say_why(keyed, keyring, tmp_path, who, words):
    with Agent(keyed.url, **(credentials(keyring, *who) if who else {})) as agent:
        with pytest.raises(RejectedError, match=words):
            agent.classify(FRAME)
    assert rows(tmp_path / "r.db") == []


def test_an_agent_with_keys_never_falls_back_to_plain_text(live, keyring):
    with Agent(live.url, **credentials(keyring, "sensor")) as agent, pytest.raises(RejectedError, match="without keys"):
        agent.classify(FRAME)


def test_removing_a_key_cuts_its_live_connection_and_restoring_it_loses_nothing(keyed, keyring):
    with Agent(keyed.url, **credentials(keyring, "sensor")) as agent:
        with Peer(keyed.url, **credentials(keyring, "sensor")) as deaf:
            agent.classify(FRAME)
            deaf.greet()
            (keyring / "allowed" / "sensor.pub").unlink()
            assert deaf.receive().lasting
            assert "no longer allowed" in deaf.greet().reason
        future = agent.submit(FRAME)
        eventually(lambda: keyed.status()["refusals"]["unknown_key"])
        assert not future.done()
        shutil.copy(keyring / "sensor.pub", keyring / "allowed")
        assert future.result(60).index == 1


@pytest.mark.parametrize("breakage", ["authenticator", "folder"])
def test_the_allow_list_fails_closed(keyed, keyring, breakage):
    if breakage == "authenticator":
        keyed.server.sessions.listener._authenticator.stop()
    else:
        shutil.rmtree(keyring / "allowed")
        eventually(lambda: not keyed.server.sessions.listener.keys.allowed.names)
    with Peer(keyed.url, rcvtimeo=500, **credentials(keyring, "sensor")) as peer, pytest.raises(zmq.Again):
        peer.greet()


def test_a_stolen_routing_id_inherits_no_session(keyed, keyring):
    shutil.copy(keyring / "stranger.pub", keyring / "allowed")
    eventually(lambda: len(keyed.server.sessions.listener.keys.allowed.names) == 2)
    with Peer(keyed.url, routing_id=b"same", **credentials(keyring, "sensor")) as owner:
        owner.greet()
        with Peer(keyed.url, routing_id=b"same", rcvtimeo=300, **credentials(keyring, "stranger")) as thief:
            with pytest.raises(zmq.Again):
                thief.greet()
            assert owner.ask(m.Ping(0, 0)) == m.Notice("")
    eventually(lambda: not keyed.server.sessions.by_route)
    with Peer(keyed.url, routing_id=b"same", **credentials(keyring, "stranger")) as thief:
        assert "outside any session" in thief.ask(m.Ping(0, 0)).reason


def test_one_key_has_only_so_many_sessions(keyed, keyring, monkeypatch):
    monkeypatch.setattr(sessions, "SESSIONS_PER_KEY", 1)
    keys = credentials(keyring, "sensor")
    with Peer(keyed.url, **keys) as first, Peer(keyed.url, **keys) as second:
        first.greet(b"stream 1")
        assert isinstance(second.greet(b"stream 2", feed="other"), m.Welcome)
        assert "give each sensor its own" in first.receive().reason


@pytest.mark.parametrize("limit", ["SESSIONS_PER_KEY", "MAX_SESSIONS"])
def test_at_a_limit_a_backlog_gives_way_to_live_feeds(keyed, keyring, monkeypatch, limit):
    monkeypatch.setattr(sessions, limit, 2)
    keys, hello = credentials(keyring, "sensor"), m.Hello(b"stream 0", "peer", b"", beside=b"stream 1")
    with Peer(keyed.url, **keys) as first, Peer(keyed.url, **keys) as backlog, Peer(keyed.url, **keys) as second:
        replies = [first.greet(b"stream 1"), backlog.ask(hello), second.greet(b"stream 2", feed="other")]
        assert list(map(type, replies)) == [m.Welcome] * 3
        assert first.ask(m.Ping(0, 0)) == m.Notice("")
        assert [type(backlog.receive()), type(backlog.ask(hello))] == [m.Refusal] * 2


def test_a_session_beyond_the_limit_is_refused_until_another_ends(live, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 2)
    with Peer(live.url) as first, Peer(live.url) as third:
        with Peer(live.url) as second:
            assert all(isinstance(peer.greet(name=name), m.Welcome) for peer, name in [(first, "1"), (second, "2")])
            refusal = third.greet(name="3")
            assert ("add a replica" in refusal.reason, refusal.lasting) == (True, False)
            assert (first.ask(m.Ping(0, 0)), live.status()["refusals"]["crowded"]) == (m.Notice(""), 1)
        eventually(lambda: len(live.server.sessions.by_route) == 1)
        assert isinstance(third.greet(name="3"), m.Welcome)


def test_a_silent_session_is_closed(live, monkeypatch):
    with Peer(live.url) as peer:
        peer.greet()
        monkeypatch.setattr(sessions, "KEEPALIVE", 0)
        monkeypatch.setattr(sessions, "SLOWEST_LINK", 1e12)
        assert "silent for too long" in peer.receive().reason


def test_the_status_forgets_the_sensor_that_left_first(live, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_FEEDS", 2)
    with Peer(live.url) as peer:
        for name in "abc":
            peer.greet(name=name)
    assert [sensor["name"] for sensor in live.status()["sensors"]] == ["b", "c"]


@pytest.mark.parametrize("arguments", [("--bind", "tcp://0.0.0.0:0"), ("--bind", "*:0"), ("--publish", "[::]:0")])
def test_beyond_loopback_needs_keys_or_a_flag(toy_bundle, arguments):
    with pytest.raises(UsageError, match="--insecure"), serving(toy_bundle, *arguments):
        pass


def test_bad_messages_are_refused_and_counted(live):
    with Peer(live.url) as peer:
        assert "msgpack" in peer.ask(b"\xc1").reason
        assert "outside any session" in peer.ask(m.Ping(0, 0)).reason
        peer.greet()
        peer.socket.send_multipart([wire.encode(m.Ping(0, 0)), *[bytes(100_000)] * 20])
        assert "several parts" in peer.receive().reason
        peer.greet()
        assert "was not made" in peer.ask(m.Adopted()).reason
    status = live.status()
    assert (status["refusals"]["malformed"], status["refusals"]["out_of_order"]) == (2, 2)
    assert status["sensors"][0]["refused"] == 2


def test_an_oversized_message_is_refused_and_counted(live):
    with Peer(live.url) as peer:
        peer.greet()
        assert "over the limit" in peer.ask(bytes(live.server.sessions.listener.max_message + 1)).reason
    assert live.status()["refusals"]["oversized"] == 1


def test_a_huge_message_is_cut_off_unread(live):
    with Peer(live.url) as peer:
        peer.greet()
        peer.send(bytes(4 * live.server.sessions.listener.max_message))
        eventually(lambda: not live.server.sessions.by_route)
    assert live.status()["refusals"]["oversized"] == 0


@pytest.mark.parametrize("port", ["url", "publish"])
def test_a_message_of_endless_parts_is_cut_off(toy_bundle, port):
    ready = b"\x05READY\x0bSocket-Type" + (b"\0\0\0\x06DEALER" if port == "url" else b"\0\0\0\x03SUB")
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0") + bytes([4, len(ready)]) + ready
    part = b"\x01\xff" + bytes(255)  # with the flag that says that more follow
    with serving(toy_bundle, "--publish", "127.0.0.1:0") as live:
        with socket.create_connection(Endpoint.parse(getattr(live, port)), 30) as link, pytest.raises(ConnectionError):
            link.sendall(greeting)
            for _ in range(2000):
                link.sendall(part * 200)
                time.sleep(0.002)
        with Agent(live.url) as agent:
            assert agent.classify(FRAME).index == 0


def test_a_sensor_that_never_reads_is_cut_off_and_harms_no_other(live):
    with Peer(live.url, rcvhwm=1, rcvbuf=1024) as deaf, Agent(live.url) as agent:
        while not live.server.refusals["slow"]:
            for _ in range(500):
                deaf.send(m.Hello(bytes(8), "deaf", b""))
        assert agent.classify(FRAME).index == 0


def test_mutated_messages_and_payloads_do_no_harm(live):
    assert fuzz(live.url, 1500, seed=6) > 50
    with Agent(live.url) as agent:
        assert agent.classify(FRAME).index == 0
