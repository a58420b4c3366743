"""From `edgepacb encode` to `edgepacb decode`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from edgepacb import Agent, Encoder
from edgepacb.cli import main, process
from edgepacb.frames import FrameSpec
from edgepacb.packets.packet_file import read_packets
from edgepacb.packets.policy_file import save_policy
from edgepacb.policy import Policy, current_version
from edgepacb_server import Bundle, calibrate, evaluate
from tests import toy
from tests.live import rows, serving
from tests.processes import ROOT, Process, eventually

STREAM = toy.frames(40, seed=2)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds stream.npy, and gives its status and its lines of JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "stay_small", lambda: None)  # it is meant for a process of its own
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    np.save("stream.npy", STREAM)

    def command(*arguments):
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        command.errors = printed.err
        return status, [json.loads(line) for line in printed.out.splitlines() if line.startswith("{")]

    return command


def test_a_file_gives_the_answers_of_evaluate_with_names_and_times(task, nets, run, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number, frame in enumerate(STREAM.repeat(3, axis=1).repeat(2, axis=2)):
        Image.fromarray(frame).save(path := folder / f"é {number:02}.png")
        os.utime(path, (0, 1700000000.25 + number))
    assert run("encode", nets / f"{task}.policy", folder, "-o", "out") == (0, [])
    status, lines = run("decode", nets / f"{task}.bundle", "out", "--json")
    bundle = Bundle.load(nets / f"{task}.bundle")
    expected = evaluate(bundle, folder)
    assert status == 0
    assert [each[bundle.predictor.task.key] for each in lines] == json.loads(
        json.dumps(expected.answers, default=asdict)
    )
    assert [each["code_length"] for each in lines] == expected.code_lengths.tolist()
    assert [(each["name"], each["captured_at"]) for each in lines] == [
        (f"é {number:02}.png", 1700000000.25 + number) for number in range(len(STREAM))
    ]


def test_a_file_that_grows_is_recorded_once(nets, run):
    for more in ([], ["--append", "--limit", 5]):
        run("encode", nets / "classify.policy", "stream.npy", "-o", "out", *more)
        os.utime("stream.npy", (0, 1))  # so that the next run's frames are later ones
        assert run("decode", nets / "classify.bundle", "out", "--results", "results.db", "--name", "buoy")[0] == 0
    assert [(row["sensor"], row["guarantee"]) for row in rows("results.db")] == [("file:buoy", "certificate")] * 45


def test_a_copy_of_a_file_adds_no_rows_and_a_closed_pipe_loses_none(nets, run, tmp_path):
    np.save("many.npy", toy.frames(3000, seed=3))
    run("encode", nets / "classify.policy", "many.npy", "-o", "out")
    command = [sys.executable, "-m", "edgepacb", "decode", nets / "classify.bundle", "out", "--results", "results.db"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/server"}
    ) as decode:
        decode.stdout.close()
    assert len(rows("results.db")) == 3000
    run("decode", nets / "classify.bundle", shutil.copy("out", "copy"), "--results", "results.db")
    assert len(rows("results.db")) == 3000


def test_other_files_are_neither_replaced_nor_appended_to(nets, run, tmp_path):
    policy, bundle = nets / "classify.policy", shutil.copy(nets / "alarm.bundle", "bundle")
    (tmp_path / "table").write_text("a,b\n1,2\n")
    (tmp_path / "torn").write_bytes(b"edgep\0\0")
    assert run("encode", policy, "stream.npy", "-o", bundle)[0] == 2
    assert run("export", nets / "classify.bundle", "-o", bundle)[0] == 2
    assert run("encode", policy, "stream.npy", "-o", "table", "--append")[0] == 1
    assert (tmp_path / "table").read_text() == "a,b\n1,2\n"
    assert (tmp_path / bundle).read_bytes() == (nets / "alarm.bundle").read_bytes()
    assert [run("encode", policy, "stream.npy", "-o", "torn", "--append")[0] for _ in range(2)] == [0, 0]
    assert len(run("decode", nets / "classify.bundle", "torn", "--json")[1]) == 80


def test_a_table_without_a_window_is_told_so_in_a_few_lines(run, tmp_path, caplog):
    policy = Policy(FrameSpec((32, 2), "int16", "window"), "embedded", (1.0,), current_version("embedded"))
    save_policy(tmp_path / "policy", policy)
    (tmp_path / "table.csv").write_text("x,y\n" + "1,2\n" * 500)
    assert run("encode", "policy", "table.csv", "-o", "out")[0] == 1
    assert 0 < caplog.text.count("give --window 32") < 30


def test_damage_and_another_policys_packets_fail_the_command_but_not_the_rest(nets, run, tmp_path, caplog):
    run("encode", nets / "classify.policy", "stream.npy", "-o", "out")
    (tmp_path / "torn").write_bytes((tmp_path / "out").read_bytes()[:-4])
    status, lines = run("decode", nets / "classify.bundle", "torn", "--json")
    assert (status, len(lines), "torn or damaged" in caplog.text) == (1, 39, True)

    run("encode", nets / "alarm.policy", "stream.npy", "-o", "out", "--append", "--limit", 3)
    status, lines = run("decode", nets / "classify.bundle", "out", "--json")
    assert (status, len(lines)) == (1, 40)
    assert "3 packets of out were made under another policy" in run.errors


def test_a_run_that_codes_nothing_leaves_an_older_file_alone(nets, run, tmp_path):
    (tmp_path / "out").write_text("older")
    np.save("wrong.npy", np.zeros((2, 5), np.int16))
    assert run("encode", nets / "classify.policy", "wrong.npy", "-o", "out")[0] == 1
    assert run("encode", nets / "classify.policy", "stream.npy", "-o", "stream.npy")[0] != 0
    assert (tmp_path / "out").read_text() == "older"
    assert np.array_equal(np.load("stream.npy"), STREAM)


def test_sigterm_ends_a_watch_with_every_packet_written(nets, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    Image.fromarray(STREAM[0]).save(folder / "0.png")
    out = tmp_path / "out"
    with Process("encode", nets / "classify.policy", folder, "--watch", "-o", out, stdin=subprocess.DEVNULL) as encode:
        eventually(lambda: out.exists() and out.stat().st_size, 200)
        encode.popen.terminate()
        assert encode.wait() == 0
    assert [each.packet for each in read_packets(out)] == [Encoder(nets / "classify.policy").encode(STREAM[0])]


@pytest.mark.fleet
def test_threads_change_neither_the_bytes_nor_their_order(run, tmp_path):
    frames = toy.textures(24, seed=2)
    np.save("large.npy", frames)
    bundle = calibrate(toy.rough, toy.textures(60, seed=1), eta=0.2, max_rounds=1, codec="embedded")
    bundle.export("policy")
    for threads in (1, 3):
        run("encode", "policy", "large.npy", "-o", threads, "--threads", threads)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()

    bundle = calibrate(toy.rough, toy.textures(30, seed=1), eta=0.2, codec="embedded")
    bundle.save("refined.bundle")
    expected = evaluate(bundle, frames)
    with serving("refined.bundle", "--audit-rate", 0.3) as live, Agent(live.url, threads=3) as agent:
        heard = [(each.label, each.code_length) for each in agent.stream(frames)]
    assert heard == list(zip(expected.answers, expected.code_lengths, strict=True))
    assert expected.mean_rounds > 1


def test_the_frozen_bundle_policy_and_packets_still_agree(run):
    frozen = ROOT / "tests" / "frozen"
    status, lines = run("decode", frozen / "2.bundle", frozen / "packets-1", "--json")
    assert status == 0
    assert [(each["name"], each["captured_at"], each["code_length"]) for each in lines] == [
        ("gate.png", 1700000000.25, 6),
        ("yard.png", 1700000000.25, 2),
    ]
    assert [[box["class_name"] for box in each["detections"]] for each in lines] == [
        ["right", "left"],
        ["right", "right"],
    ]
    ramp = np.arange(40, 104, dtype=np.uint8).reshape(8, 8)
    assert Encoder(frozen / "policy-1").encode(ramp).hex() == "36703dec12946f4ee2"
    squares = (np.arange(64) ** 2 % 997).astype(np.int16)
    assert Encoder(frozen / "policy-2").encode(squares).hex() == "7ac392ffefdc50dcae9030c89fb298"


def test_a_second_run_keeps_the_first_ones_packets_and_doubles_none(nets, run, tmp_path):
    np.save("later.npy", toy.frames(3, seed=3))
    for source in ("stream.npy", "later.npy", "stream.npy"):
        assert run("encode", nets / "classify.policy", source, "-o", "out")[0] == 0
    assert [each.position for each in read_packets(tmp_path / "out")] == [*range(40), *range(3)]
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0
