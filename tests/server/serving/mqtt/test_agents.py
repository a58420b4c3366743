"""Agents and a server on the two sides of a real broker, which keeps nothing on disk."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.errors import FrameError, InputError, RejectedError, UsageError
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Class, OneLabel
from edgepacb.protocol.brokered import Receipts, decode_frames, encode_receipts
from edgepacb.result import as_json
from edgepacb.sensor.spool import Spool
from edgepacb_server import evaluate
from tests import toy
from tests.live import rows, serving
from tests.mosquitto import Mosquitto, Program
from tests.mutants import mutants
from tests.processes import eventually
from tests.relay import Relay

FRAMES = toy.frames(600, seed=2)


def test_answers_are_those_of_evaluate_and_claim_no_ledger(net, broker, results):
    expected = evaluate(net.bundle, FRAMES)
    options = "--mqtt", broker.url, "--results", results, "--slack", 1000, "--publish", broker.url
    with Program(broker) as reader, serving(net.bundle, *options) as live:
        with Agent(broker.url, policy=net.policy, name="gate/+") as agent:
            heard = list(agent.stream(FRAMES))
        published, status = reader.results(len(FRAMES)), live.status()
    recorded = rows(results)
    pairs = list(zip(expected.answers, expected.code_lengths, strict=True))
    assert [(each.label, each.code_length) for each in heard] == pairs
    for found in (recorded, published):
        assert [(each["label"], each["code_length"]) for each in found] == pairs
    claims = {(row["sensor"], row["guarantee"], row["slack"], row["audit_bytes"], row["rounds"]) for row in recorded}
    assert claims == {("mqtt:gate/+", "certificate", None, None, 1)}
    assert status["packets"] == {"broker": broker.url, "guarantee": "certificate", "kept": 0}
    assert [(each["name"], each["frames"]) for each in status["sensors"]] == [("gate/+", len(FRAMES))]


@pytest.mark.parametrize("task", toy.TASKS)
def test_every_task_is_answered_and_published_as_json(tasks, task, broker, results):
    files, frames = tasks[task], FRAMES[:20]
    with Program(broker) as reader, serving(files.bundle, "--mqtt", broker.url, "--results", results):
        with Agent(broker.url, policy=files.policy) as agent:
            misfit = agent.submit(np.zeros(5, "int16"))
            heard = list(agent.stream(frames))
        published = reader.results(len(frames))
    assert isinstance(misfit.exception(), FrameError)
    field = {"labels": "labels", "tolerance": "value", "alarm": "value", "detect": "detections"}[task]
    assert [getattr(each, field) for each in heard] == evaluate(files.bundle, frames).answers
    assert [each[field] for each in published] == json.loads(json.dumps([as_json(each)[field] for each in heard]))
    assert any(each[field] for each in published)


def test_frames_outlive_a_broker_that_has_not_met_the_server_or_forgets_it(net, broker, results, monkeypatch):
    monkeypatch.setattr("edgepacb.sensor.unanswered.FIRST_PATIENCE", 1000)  # the server's greeting must be enough
    with Agent(broker.url, policy=net.policy) as agent:
        for frames in (FRAMES[:100], FRAMES[100:200]):
            broker.kill()
            broker.start()
            with Program(broker, "site/frames/#") as spy:
                futures = [agent.submit(frame) for frame in frames]
                eventually(lambda: sum(len(decode_frames(sent).records) for _, sent in spy.heard) >= 100)
            assert not any(future.done() for future in futures)
            with serving(net.bundle, "--mqtt", broker.url, "--results", results):
                eventually(futures[-1].done)
    assert [row["seq"] for row in rows(results)] == list(range(200))


def test_one_way_frames_stay_until_the_broker_keeps_them_for_a_server(net, broker, results, tmp_path):
    options = "--mqtt", broker.url, "--results", results
    with Agent(broker.url, policy=net.policy, one_way=True, spool=tmp_path / "spool") as agent:
        for frame in FRAMES[:100]:
            agent.submit(frame)
        eventually(lambda: "no one has subscribed" in agent._sender.trouble)
    with closing(Spool(tmp_path / "spool")) as spool:
        assert spool.count == 100
    with serving(net.bundle, *options):
        pass
    with Agent(broker.url, policy=net.policy, one_way=True, spool=tmp_path / "spool") as agent:
        result = agent.classify(FRAMES[100])
    assert (result.label, result.certified) == (None, False)
    with Program(broker, "site/receipts/#") as spy, serving(net.bundle, *options):
        eventually(lambda: len(rows(results)) == 101)
    assert [row["label"] for row in rows(results)] == evaluate(net.bundle, FRAMES[:101]).answers
    assert not spy.heard


def test_another_policy_is_rejected_and_its_frames_are_kept(net, other, broker, results, tmp_path):
    with serving(net.bundle, "--mqtt", broker.url, "--results", results) as live:
        with Agent(broker.url, policy=other.policy, spool=tmp_path / "spool") as agent:
            with pytest.raises(RejectedError, match="policy"):
                agent.classify(FRAMES[0])
        assert (rows(results), live.status()["refusals"]["other_policy"]) == ([], 1)
        with Agent(broker.url, policy=net.policy, spool=tmp_path / "spool"):
            pass
    assert len(rows(results)) == 1


def test_tls_passwords_and_an_acl(net, tmp_path, results, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    acl = "user server\ntopic readwrite site/#\npattern write site/frames/%u\npattern read site/receipts/%u\n"
    monkeypatch.setenv("EDGEPACB_MQTT_PASSWORD", "sesame/1")
    with Mosquitto(tmp_path, users={"server": "sesame/1", "gate": "sesame2"}, acl=acl, tls=True) as broker:

        def url(login, ca=f"?ca={broker.ca}"):
            return broker.url.replace("//", f"//{login}@") + ca

        def send(address, **options):
            with Agent(address, policy=net.policy, **{"name": "gate", **options}) as agent:
                return agent.classify(FRAMES[0])

        with serving(net.bundle, "--mqtt", url("server"), "--results", results) as live:
            assert send(url("gate:sesame2")).class_name
            with pytest.raises(RejectedError, match="refuses this login"):
                send(url("gate:sesame3"))
            with pytest.raises(RejectedError, match="not trusted"):
                send(url("gate:sesame2", ca=""))
            with pytest.raises(RejectedError, match="ACL"):
                send(url("gate:sesame2"), name="door", one_way=True)
            status = json.dumps(live.status())
        with pytest.raises(RejectedError, match="refuses this login"):
            with serving(net.bundle, "--mqtt", url("server:sesame4"), "--results", results):
                pass
    assert [row["sensor_name"] for row in rows(results)] == ["gate"]
    assert "sesame" not in caplog.text + status


def test_options_that_do_not_go_together(net, broker, keyring):
    with pytest.raises(UsageError, match="edgepacb export"):
        Agent(broker.url)
    with pytest.raises(UsageError, match="for a broker"):
        Agent(f"tcp://127.0.0.1:{broker.port}", policy=net.policy)
    with pytest.raises(UsageError, match="mqtts://"):
        Agent(broker.url, policy=net.policy, key=keyring / "sensor.key", server_key=keyring / "server.pub")


def test_a_bundle_with_rounds_is_refused(toy_bundle, broker, results):
    with pytest.raises(InputError, match="--max-rounds 1"):
        with serving(toy_bundle, "--mqtt", broker.url, "--results", results):
            pass


def test_a_reload_strands_no_agent(net, other, broker, tmp_path, results):
    bundle = shutil.copy(net.bundle, tmp_path)
    with serving(bundle, "--mqtt", broker.url, "--results", results) as live:
        shutil.copy(other.bundle, bundle)
        live.server.reload()
        eventually(lambda: live.guarantee.base.goal.eta == 0.3, 20)
        for policy, name in ((net.policy, "left right"), (other.policy, "0 1")):
            with Agent(broker.url, policy=policy) as agent:
                result = agent.classify(FRAMES[0])
            assert (result.certified, result.class_name) == (True, name.split()[result.label])


def test_mutated_receipts_close_no_frame_of_another_stream_and_stop_nothing(net, broker, results, caplog):
    answers = m.Answers([m.Final(OneLabel(0, 0.5), True), "failed"], [Class(0, 0, "left")])
    real = [encode_receipts(Receipts(0, bytes(8), [0, 1], each)) for each in (answers, m.Refusal("no", lasting=True))]
    with Program(broker, "site/frames/#") as spy, Agent(broker.url, policy=net.policy, name="gate") as agent:
        future = agent.submit(FRAMES[0])
        eventually(lambda: spy.heard)
        spy.publish_all([("site/receipts/gate", each) for each in mutants(real, 500, seed=0)])
        with serving(net.bundle, "--mqtt", broker.url, "--results", results):
            assert future.result(60).label == evaluate(net.bundle, FRAMES[:1]).answers[0]
    assert len(rows(results)) == 1
    assert "ignored" in caplog.text
    assert "unexpected error" not in caplog.text


def test_what_an_agent_dropped_is_a_gap_and_it_knows_its_bill(net, broker, results):
    with Relay(f"127.0.0.1:{broker.port}") as relay, serving(net.bundle, "--mqtt", broker.url, "--results", results):
        relay.refusing, url = True, f"{relay.url.replace('tcp', 'mqtt')}/site"
        with Agent(url, policy=net.policy, when_full="drop", spool_limit=5000) as agent:
            futures = [agent.submit(frame, captured_at=10 * at) for at, frame in enumerate(FRAMES[:5])]
            relay.refusing = False
            futures[-1].result(60)
            assert relay.billed <= agent.billed_bytes < relay.billed + 3000  # with the refused attempts
    assert [tuple(gap.values())[1:] for gap in rows(results, "SELECT * FROM gaps")] == [(0, 20, "frames dropped")]
