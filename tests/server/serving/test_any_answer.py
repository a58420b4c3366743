"""Arrays, masks and texts, through a real server and agent."""

import io
import json

import numpy as np
import pytest
from scipy.ndimage import uniform_filter

from edgepacb import Agent, Encoder
from edgepacb.cli import main
from edgepacb.protocol import messages as m
from edgepacb.protocol import wire
from edgepacb.protocol.answers import Array
from edgepacb.protocol.server import ServerEnd
from edgepacb_server import Bundle, calibrate, evaluate
from tests import camera, toy
from tests.live import rows, serving
from tests.mosquitto import Mosquitto
from tests.server.serving.guarantee.test_ledger import send

STREAM = toy.frames(60, seed=2)


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distances")
    for name, (model, options) in toy.DISTANCES.items():
        rounds = 3 if name == "equal" else 1
        calibrate(model, toy.frames(160, seed=1), eta=0.2, round_cost=0, max_rounds=rounds, **options).save(
            folder / name
        )
    return folder


def stored(row):
    return row["answer"] if isinstance(row["answer"], str) else np.load(io.BytesIO(row["answer"]))


@pytest.mark.parametrize("name", toy.DISTANCES)
def test_the_results_get_every_answer_and_the_sensor_those_that_it_wants(name, bundles, tmp_path, capsys):
    np.save(tmp_path / "frames.npy", STREAM)
    expected = evaluate(bundles / name, STREAM)
    with serving(bundles / name, "--results", tmp_path / "r.db", "--slack", "off") as live:
        with Agent(live.url) as agent:
            unasked = list(agent.stream(STREAM))
        recorded = rows(tmp_path / "r.db")
        assert main(["agent", str(tmp_path / "frames.npy"), "--server", live.url, "--json", "--arrays"]) == 0
    asked = [json.loads(line)["answer"] for line in capsys.readouterr().out.splitlines()]
    assert np.array_equal(asked, expected.answers)
    assert np.array_equal(list(map(stored, recorded)), expected.answers)
    assert [each.answer for each in unasked] == (expected.answers if name == "equal" else [None] * len(STREAM))
    assert [each.code_length for each in unasked] == expected.code_lengths.tolist()
    assert all(each.certified for each in unasked)
    assert max(len(row["answer"]) for row in recorded) < 2200


@pytest.mark.parametrize("name", ["cosine", "iou"])
def test_audits_find_the_flips_of_evaluate(name, bundles, tmp_path, coins):
    coins += [0] * len(STREAM)
    with serving(bundles / name, "--slack", 10**9, "--results", tmp_path / "r.db") as live:
        send(live.url, STREAM)
    expected, recorded = evaluate(bundles / name, STREAM), rows(tmp_path / "r.db")
    assert [bool(row["audit_flipped"]) for row in recorded] == expected.flipped.tolist() != [False] * len(STREAM)
    assert np.array_equal(list(map(stored, recorded)), expected.original_answers)


def test_the_state_keeps_a_digest_and_a_retry_that_differs_is_sent_exactly(bundles, tmp_path):
    with serving(bundles / "cosine", "--slack", 10**9, "--state", tmp_path) as live:
        first = send(live.url, STREAM[:2])
        same, other = send(live.url, STREAM[[0, 2]])
        assert live.status()["ledgers"][0]["frames"] == 2
    assert same.sigma2 == first[0].sigma2 > other.sigma2 == 0
    kept = rows(next(tmp_path.rglob("state.db")), "SELECT length(answer) AS size FROM decisions")
    assert [row["size"] for row in kept] == [17, 17]


def test_an_unwanted_vector_is_cheap_and_wanted_ones_never_overfill_a_message(bundles):
    policy, large = Bundle.load(bundles / "cosine").policy, m.Final(Array.of(np.ones(300_000)), True)
    plain, eager = (ServerEnd(m.Hello(bytes(8), "", b"", wants=each), policy, 8) for each in list(m.Wants)[1:])
    [replies] = plain.in_messages([m.Final(Array.of(np.ones(512)), True)])
    assert len(wire.encode(m.Answers(replies, []))) < 10
    sizes = [len(wire.encode(m.Answers(run, []))) for run in eager.in_messages([large] * 8)]
    assert max(sizes) < m.MAX_SERVER_MESSAGE < sum(sizes)


def test_packets_and_a_broker_carry_arrays(bundles, tmp_path):
    bundle, policy = Bundle.load(bundles / "cosine"), tmp_path / "policy"
    bundle.export(policy)
    expected = evaluate(bundle, STREAM[:1]).answers[0]
    assert bundle.answer(Encoder(policy).encode(STREAM[0])).answer == pytest.approx(expected, abs=1e-3)
    with Mosquitto(tmp_path) as broker, serving(bundles / "cosine", "--mqtt", broker.url, "--results", tmp_path / "r"):
        with Agent(broker.url, policy=policy, arrays=True) as agent:
            assert agent.classify(STREAM[0]).answer == pytest.approx(expected, abs=1e-3)
        with Agent(broker.url, policy=policy) as agent:
            assert agent.classify(STREAM[0]).answer is None


def visitor(frames):
    return uniform_filter((frames - camera.WALL).mean(axis=3), (1, 5, 5)) > 45


def test_a_cameras_masks_are_kept_on_video(tmp_path):
    options = {"distance": "iou", "tolerance": 0.2, "class_names": ["wall", "visitor"], "codec": "h264"}
    calibrate(visitor, camera.clip(60, seed=0), eta=0.1, video=True, **options).save(tmp_path / "b")
    frames = camera.clip(40, seed=1)
    with serving(tmp_path / "b") as live, Agent(live.url, arrays=True) as agent:
        results = list(agent.stream(frames))
    served, original = np.array([each.answer for each in results]) > 0, visitor(frames)
    assert np.sum((served & original).sum(axis=(1, 2)) < 0.8 * (served | original).sum(axis=(1, 2))) <= 4
    assert (results[0].words, results[30].words[:12]) == ("nothing", "visitor on 3")
    assert np.mean([each.code_length for each in results]) < 200
