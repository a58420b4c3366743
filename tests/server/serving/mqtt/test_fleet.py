"""Nodes that are flashed once: rollouts, kept packets, retries, gaps and signs of drift, through a real broker."""

import shutil
import threading
import time
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pytest

from edgepacb import Encoder
from edgepacb.errors import InputError, StorageError
from edgepacb_server import Bundle, calibrate
from edgepacb_server.serving.fleet.kept import KeptPackets
from edgepacb_server.serving.fleet.signs import WINDOW
from tests import toy
from tests.live import rows, serving
from tests.mosquitto import Program, chirpstack, things_stack
from tests.processes import eventually

FRAMES, START, TOPIC = toy.frames(120, seed=2), 1_700_000_000, "application/1/up"
bias = 0.0


def changing(frames):
    """A model that a test can change under its bundle."""
    return toy.model(frames) + np.array([bias, 0])


def opposite(frames):
    return -toy.model(frames)


def made(folder, name, model, seed, **options):
    bundle = calibrate(model, toy.frames(100, seed=seed), eta=0.1, **options)
    bundle.save(folder / f"{name}.bundle")
    bundle.export(folder / f"{name}.policy")
    return folder / f"{name}.bundle", bundle, Encoder(folder / f"{name}.policy")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return made(tmp_path_factory.mktemp("old"), "old", changing, seed=4, max_rounds=1, codec="embedded")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return made(tmp_path_factory.mktemp("new"), "new", opposite, seed=3, max_bytes=51)


@pytest.fixture
def options(broker, results):
    return "--mqtt", broker.url.replace("site", "application/+/up"), "--results", results, "--fport", 7


@pytest.fixture
def network(broker):
    with Program(broker) as program:
        yield program


def uplink(node, counter, packet, port=7, late=0, **fields):
    """A minute after the one before. A retry comes a few seconds `late`, under another id."""
    at = datetime.fromtimestamp(START + 60 * counter + late, UTC).isoformat()
    if node == "pump":
        return TOPIC, things_stack(packet, at, f_cnt=counter, f_port=port, session_key_id="key")
    fields = {"time": at, "devAddr": "01", "deviceInfo": {"devEui": node, "deviceName": node}} | fields
    return TOPIC, chirpstack(packet, f"{node} {at}", fCnt=counter, fPort=port, **fields)


def recorded(results, count):
    eventually(lambda: len(rows(results)) >= count)
    return rows(results)


def test_a_rollout(old, new, network, options, results, monkeypatch):
    """The server stops with packets in flight, and comes back with only the new bundle, whose answers are opposite."""
    random, messages, expected, heard = np.random.default_rng(0), [], {}, {}
    nodes = {"well": old, "pump": old, "gate": new, "roof": new}
    for counter, frame in enumerate(FRAMES[:60]):
        for node, (_, bundle, encoder) in nodes.items():
            cap = 4 if bundle.policy.length and counter % 7 == 3 else None
            packet, port = (b"\x0e\x10\x01", 2) if counter % 10 == 5 else (encoder.encode(frame, max_bytes=cap), 7)
            if 0 < counter < 59 and random.random() < 0.1:
                continue
            messages += [uplink(node, counter, packet, port, late) for late in range(random.choice([1, 1, 2, 3]))]
            heard.setdefault(node, []).append(counter)
            if port == 7:
                answer = bundle.answer(packet)
                expected[node, counter] = (answer.label, bundle.id, answer.certified, counter)
    third = len(messages) // 3
    with monkeypatch.context() as patch, serving(old[0], *options):
        patch.setattr("edgepacb_server.serving.server.DRAIN_SECONDS", 0)
        network.publish_all(messages[:third])
        recorded(results, 20)
        sending = threading.Thread(target=network.publish_all, args=[messages[third : 2 * third]])
        sending.start()
    sending.join()
    with serving(new[0], *options) as live:
        network.publish_all(messages[2 * third :])
        recorded(results, len(expected))
        eventually(lambda: not live.server.intake.busy and not live.server.intake.fleet.kept.count)
    query = f"SELECT feed, seq, label, certificate, certified, CAST(captured_at - {START} AS INT) / 60 FROM results"
    found = [(tuple(row.values())[:2], tuple(row.values())[2:]) for row in rows(results, query)]
    assert sorted(found) == sorted(expected.items())
    assert {certified for _, _, certified, _ in expected.values()} == {True, False}
    lost = [(node, START + 60 * a, START + 60 * b) for node in nodes for a, b in pairwise(heard[node]) if b > a + 1]
    gaps = rows(results, "SELECT feed, started_at, ended_at FROM gaps WHERE reason = 'uplinks lost'")
    assert sorted(tuple(gap.values()) for gap in gaps) == sorted(lost) != []


def test_a_kept_packet_is_answered_when_its_bundle_comes(old, new, network, options, results, tmp_path):
    path, packet = shutil.copy(old[0], tmp_path), new[2].encode(FRAMES[0])
    with serving(path, *options) as live:
        network.publish_all(
            [uplink("gate", 0, packet), uplink("gate", 0, packet, late=1), uplink("gate", 1, b"123", 2)]
        )
        network.publish(*uplink("well", 0, old[2].encode(FRAMES[0])))
        recorded(results, 1)
        eventually(lambda: "Kept with no answer: 1 of" in "".join(live.status()["warnings"]))
        shutil.copy(new[0], path)
        live.server.reload()
        assert [(row["sensor_name"], row["captured_at"]) for row in recorded(results, 2)].count(("gate", START)) == 1
        eventually(lambda: live.status()["packets"]["kept"] == 0)


def test_a_packet_that_cannot_be_kept_stays_with_the_broker(old, new, network, options, results, monkeypatch):
    def full(_):
        raise StorageError("the disk is full")

    with monkeypatch.context() as patch, serving(old[0], *options) as live:
        patch.setattr(KeptPackets, "save", full)
        patch.setattr("edgepacb_server.serving.server.DRAIN_SECONDS", 0)
        network.publish(*uplink("gate", 0, new[2].encode(FRAMES[0])))
        eventually(lambda: "disk is full" in live.status()["trouble"])
    with serving(new[0], *options):
        assert len(recorded(results, 1)) == 1


def test_beyond_their_limit_the_oldest_kept_packets_go(old, new, network, options, results, monkeypatch):
    monkeypatch.setattr("edgepacb_server.serving.fleet.kept.MAX_BYTES", 200)
    with serving(old[0], *options):
        network.publish_all([uplink("gate", counter, new[2].encode(FRAMES[0])) for counter in range(9)])
        network.publish(*uplink("well", 0, old[2].encode(FRAMES[0])))
        recorded(results, 1)
    with serving(new[0], *options):
        eventually(lambda: 8 in [row["seq"] for row in rows(results)])
    assert [row["seq"] for row in rows(results) if row["feed"] == "gate"] in ([6, 7, 8], [5, 6, 7, 8])


@pytest.mark.parametrize("changed", ["before the start", "while serving"])
def test_todays_model_stands_in_for_one_that_has_changed(changed, old, new, network, options, results, monkeypatch):
    packet = old[2].encode(FRAMES[0])
    label = old[1].answer(packet).label
    with serving(old[0], *options):
        pass
    monkeypatch.setitem(globals(), "bias", 9.0 * (changed == "before the start"))
    with serving(new[0], *options):
        monkeypatch.setitem(globals(), "bias", None)
        network.publish(*uplink("well", 0, packet))
        [row] = recorded(results, 1)
    assert (row["label"], row["certified"], row["guarantee"]) == (1 - label, 0, "none")
    assert row["certificate"] not in (old[1].id, new[1].id)


def test_no_model_of_another_question_stands_in(old, net, network, options, results, monkeypatch):
    with serving(old[0], *options):
        pass
    monkeypatch.setitem(globals(), "bias", 9.0)
    with serving(net.bundle, *options) as live:
        network.publish(*uplink("well", 0, old[2].encode(FRAMES[0])))
        eventually(lambda: live.server.intake.fleet.kept.count)
    monkeypatch.setitem(globals(), "bias", 0.0)
    with serving(net.bundle, *options):
        assert [(row["certificate"], row["model"]) for row in recorded(results, 1)] == [(old[1].id, "old")]


def test_a_policy_whose_packets_would_pass_for_a_former_ones_is_refused(new, options, results):
    (folder := results.with_name("r.db.state") / "policies").mkdir(parents=True)
    (folder / f"{Bundle.load(new[0]).policy.digest[:4]}00000000-0-old.bundle").touch()
    with pytest.raises(InputError, match="cannot be told from"), serving(new[0], *options):
        pass


def test_placeholder_times_a_new_join_and_a_wrong_port(new, network, options, results, caplog):
    packet, began, placeholder = new[2].encode(FRAMES[0]), time.time(), "1980-01-06T00:00:00Z"
    gateways = [{"nsTime": datetime.fromtimestamp(START + 5, UTC).isoformat()}]
    with serving(new[0], *options):
        network.publish(*uplink("roof", 0, packet, port=8))
        network.publish(*uplink("gate", 0, packet, time=placeholder, rxInfo=gateways))
        network.publish(*uplink("gate", 0, packet, late=9, devAddr="02"))
        network.publish(*uplink("gate", 1, packet, devAddr="02", time=placeholder))
        first, joined, last = sorted(row["captured_at"] for row in recorded(results, 3))
    assert (first, joined, began - 1 < last < time.time()) == (START + 5, START + 9, True)
    assert not rows(results, "SELECT * FROM gaps")
    assert "add --fport 8" in caplog.text


def test_a_node_whose_noise_or_margins_move_gets_a_warning(new, network, options, results):
    random = np.random.default_rng(0)
    noisy = np.clip(FRAMES + random.normal(0, 30, FRAMES.shape), 0, 254).astype(np.uint8)
    tilted = np.clip(FRAMES + np.repeat([35, -35], 4), 0, 254).astype(np.uint8)
    nodes = {"usual": FRAMES, "noisy": noisy[:WINDOW], "tilted": tilted[:WINDOW], "mended": [*noisy[:30], *FRAMES[:70]]}
    packets = {node: list(map(new[2].encode, frames)) for node, frames in nodes.items()}
    with serving(new[0], *options) as live:
        network.publish_all([uplink(node, *pair) for node in nodes for pair in enumerate(packets[node])])
        recorded(results, sum(map(len, packets.values())))
        eventually(lambda: not live.server.intake.busy)
        warnings = {each.split()[0]: each for each in live.status()["warnings"] if "a sign and not a proof" in each}
    assert sorted(warnings) == ["noisy", "tilted"]
    assert "higher noise" in warnings["noisy"]
    assert "larger margins" in warnings["tilted"]
