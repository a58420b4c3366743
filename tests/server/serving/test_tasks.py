"""Every task, through a real server and agent."""

import json
from dataclasses import asdict

import msgpack
import numpy as np
import pytest
import zmq

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb_server import calibrate, evaluate
from edgepacb_server.models.onnx.session import ACCELERATORS
from tests import toy
from tests.live import Peer, rows, serving
from tests.processes import eventually
from tests.server.models import detectors

STREAM = toy.frames(120, seed=2)
PROTECTED = {"labels": "right", "alarm": "alarm", "detect": "right"}
KEYS = {"labels": "labels", "tolerance": "value", "alarm": "value", "detect": "detections"}


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    for name, (model, options) in toy.TASKS.items():
        protect = {PROTECTED[name]: 0.2} if name in PROTECTED else None
        calibrate(model, toy.frames(300, seed=1), eta=0.15, round_cost=0, protect=protect, **options).save(
            folder / name
        )
    return folder


def plain(answer):
    return json.loads(json.dumps(answer, default=asdict))


@pytest.mark.parametrize("name", toy.TASKS)
def test_the_agent_and_the_results_agree_with_evaluate(name, bundles, tmp_path, capsys):
    frames, key = STREAM.repeat(3, axis=1).repeat(2, axis=2) if name == "detect" else STREAM, KEYS[name]
    np.save(tmp_path / "frames.npy", frames)
    expected = evaluate(bundles / name, frames)
    with serving(bundles / name, "--results", tmp_path / "r.db") as live:
        assert main(["agent", str(tmp_path / "frames.npy"), "--server", live.url, "--json"]) == 0
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [each[key] for each in printed] == plain(expected.answers)
    assert [each["code_length"] for each in printed] == expected.code_lengths.tolist()
    assert [each.get("label") for each in printed] == expected.labels.tolist()

    assert main(["merge", str(tmp_path / "r.db"), "-o", str(tmp_path / "merged.db")]) == 0
    recorded = rows(tmp_path / "merged.db")
    assert [json.loads(str(row[key])) for row in recorded] == plain(expected.answers)
    if name == "detect":
        query = "SELECT seq, score, x1, y1, x2, y2 FROM detections WHERE class_name = 'right' ORDER BY seq, score DESC"
        found = [(seq, each) for seq, answer in enumerate(expected.answers) for each in answer if each.label == 1]
        assert [list(row.values()) for row in rows(tmp_path / "merged.db", query)] == [
            [seq, each.score, *each.box] for seq, each in found
        ]
        assert {tuple(each.box) for _, each in found} == {(8, 0, 16, 12), (8, 12, 16, 24)}
    if name == "labels":
        lefts = rows(tmp_path / "merged.db", "SELECT seq FROM labels WHERE class_name = 'left' ORDER BY seq")
        assert [row["seq"] for row in lefts] == [seq for seq, answer in enumerate(expected.answers) if 0 in answer]


@pytest.mark.parametrize(
    ("head", "fit"), [*((head, None) for head in detectors.HEADS), ("boxes", "letterbox"), ("detr", "crop")]
)
def test_every_head_is_served_in_the_pixels_of_the_source(head, fit, tmp_path):
    """The frames are scenes of the model's size, enlarged and cut or padded so that the fit brings them back."""
    fit_used = fit or ("letterbox" if head in ("yolo", "yolov5", "end-to-end") else "stretch")
    scenes = detectors.scenes(60)
    if fit_used == "letterbox":
        scenes[:, :8] = scenes[:, 24:] = 114
    doubled = scenes.repeat(2, axis=1).repeat(2, axis=2)
    frames, scale, shift = {
        "stretch": (scenes.repeat(3, axis=2), (3, 1), (0, 0)),
        "letterbox": (doubled[:, 16:48], (2, 2), (0, -16)),
        "crop": (np.pad(doubled, ((0, 0), (0, 0), (10, 10), (0, 0))), (2, 2), (10, 0)),
    }[fit_used]
    names = {"class_names": detectors.NAMES} if head == "boxes" else {}
    graph = detectors.save_detector(tmp_path / "model.onnx", head)
    calibrate(graph, frames, eta=0.2, min_score=0.6, fit=fit, max_rounds=3, **names).save(tmp_path / "bundle")
    expected = evaluate(tmp_path / "bundle", frames)
    with serving(tmp_path / "bundle", "--slack", "off") as live, Agent(live.url) as agent:
        assert [each.detections for each in agent.stream(frames)] == expected.answers
        assert live.status()["device"] in ("CPU", *ACCELERATORS)

    assert expected.mean_code_length < scenes[0].size / 4
    corner, sure = np.tile(frames.shape[2:0:-1], 2), 0
    for answer, (boxes, scores, columns) in zip(expected.original_answers, detectors.detect(scenes), strict=True):
        for found, box, score, column in zip(answer, boxes, scores, columns, strict=False):
            if np.sum(np.abs(scores - score) < 0.05) == 1:  # else resizing may reorder the boxes
                assert found.class_name == detectors.NAMES[column]
                assert found.box == pytest.approx((box * (scale * 2) + shift * 2).clip(0, corner), abs=2)
                sure += 1
    assert sure > 10


def test_frames_of_several_sizes_get_their_own_boxes_and_are_published(bundles):
    frames = [frame.repeat(1 + at % 3, axis=1) for at, frame in enumerate(STREAM[:30])]
    with serving(bundles / "detect", "--publish", "127.0.0.1:0") as live, Agent(live.url) as agent:
        with zmq.Context.instance().socket(zmq.SUB) as subscriber:
            subscriber.subscribe(b"")
            subscriber.connect(live.publish)
            eventually(lambda: agent.classify(frames[0]) and subscriber.poll(50))
            assert subscriber.recv_json()["detections"] == plain(agent.classify(frames[0]).detections)
        results = list(agent.stream(frames))
    assert [each.detections for each in results] == evaluate(bundles / "detect", frames).answers
    assert {box.box[2] for each in results for box in each.detections if box.label == 1} == {8, 16, 24}


@pytest.mark.parametrize("name", PROTECTED)
def test_keep_takes_the_frames_whose_answer_names_the_class(name, bundles, tmp_path, capsys):
    np.save(tmp_path / "frames.npy", STREAM[:40])
    with serving(bundles / name) as live:
        keep = ["--keep", PROTECTED[name], "--keep-dir", str(tmp_path / "kept")]
        assert main(["agent", str(tmp_path / "frames.npy"), "--server", live.url, *keep]) == 0
    named = [seq for seq, line in enumerate(capsys.readouterr().out.splitlines()) if PROTECTED[name] in line]
    assert sorted(int(path.stem.split("-")[1]) for path in (tmp_path / "kept").iterdir()) == named
    assert 0 < len(named) < 40


def test_an_old_sensor_is_told_to_upgrade(bundles):
    with serving(bundles / "labels") as live, Peer(live.url) as peer:
        refusal = peer.ask(msgpack.packb([0, 2, bytes(8), "old", b""]))
    assert refusal.lasting
    assert "upgrade edgepacb on this sensor" in refusal.reason


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("findings", "--task labels --threshold 0.4"),
        ("lead", "--tolerance 3"),
        ("detector", "--detect 0,1 --min-score 0.5 --protect 1=0.3"),
    ],
)
def test_a_cold_start_certifies_every_task(model, options, tmp_path):
    arguments = ["--cold-start", "--eta", 0.2, "--shape", "8,8", "--state", tmp_path, *options.split()]
    with serving(f"tests.toy:{model}", *arguments) as live, Agent(live.url) as agent:
        exact = list(agent.stream(toy.frames(300, seed=5)))
        eventually(lambda: live.status()["phase"] == "certified")
        assert eventually(lambda: agent.classify(STREAM[0]).code_length < exact[0].code_length / 2)
