"""`agent`, `serve` and `demo` as real processes."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from edgepacb.cli import main
from edgepacb_server import evaluate
from tests import toy
from tests.faults import fault_run
from tests.live import rows, serving
from tests.processes import Process, Serve, eventually, free_port, stream

FRAMES = toy.frames(3000, seed=20)


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "frames.npz", x=FRAMES)
    return tmp_path / "frames.npz"


@pytest.fixture
def notifications(tmp_path):
    """Stands where systemd would: gives the environment for a service, and a way to hear it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0edgepacb-test-{os.getpid()}")
        listener.settimeout(120)
        yield {"NOTIFY_SOCKET": f"@edgepacb-test-{os.getpid()}"}, lambda: listener.recv(100).decode()


@pytest.mark.fleet
def test_every_frame_is_recorded_once_through_kills_and_a_cut_link(toy_bundle, keyring, tmp_path):
    port = free_port()
    assert fault_run(tmp_path, toy_bundle, FRAMES[:1500], 3, [(port, 0)], f"127.0.0.1:{port}", keyring)["streams"] == 3


def test_a_server_tells_systemd_and_drains_on_sigterm(toy_bundle, source, tmp_path, notifications):
    environment, hear = notifications
    with Serve(
        toy_bundle, "--results", tmp_path / "r.db", "--max-open-frames", 4, "--slack", "off", env=environment
    ) as server:
        assert (hear(), hear()) == ("READY=1", "WATCHDOG=1")
        with Process("agent", source, "--server", server.url, "--json") as agent:
            eventually(lambda: agent.lines)
            server.popen.terminate()
            assert server.wait() == 0
            eventually(lambda: len(agent.lines) == len(rows(tmp_path / "r.db")))
            agent.popen.send_signal(signal.SIGINT)
            assert agent.wait(10) == 130
            labels = [line["label"] for line in agent.lines]
    assert labels == evaluate(toy_bundle, FRAMES[: len(labels)]).labels.tolist()


def test_a_watched_folder_streams_keeps_originals_and_drains_on_sigterm(toy_bundle, tmp_path, notifications):
    environment, hear = notifications
    (folder := tmp_path / "camera").mkdir()
    keep = ("--keep", "left", "--keep-dir", tmp_path / "kept")
    with serving(toy_bundle) as live:
        with Process("agent", folder, "--watch", "--server", live.url, "--json", *keep, env=environment) as agent:
            assert {hear(), hear()} == {"READY=1", "WATCHDOG=1"}
            (folder / "broken.png").write_bytes(b"no image")
            for number, frame in enumerate(FRAMES[:6]):
                Image.fromarray(frame).save(folder / f"{number}.png")
            eventually(lambda: len(agent.lines) == 6)
            agent.popen.terminate()
            assert agent.wait() == 0
            lefts = [int(line["name"][0]) for line in agent.lines if line["class_name"] == "left"]
    kept = [np.array(Image.open(path)) for path in sorted((tmp_path / "kept").iterdir())]
    assert lefts
    assert np.array_equal(kept, FRAMES[lefts])


def test_an_agent_gathers_offline_and_a_later_one_sends_each_frame_once(toy_bundle, source, tmp_path, capsys):
    spool, offline = ("--spool", tmp_path / "spool", "--limit", 200), f"127.0.0.1:{free_port()}"
    assert main(["agent", str(source), "--server", offline, "--timeout", "0.3", *map(str, spool)]) == 1
    assert "nothing answers" in capsys.readouterr().err
    with serving(toy_bundle) as live:
        lines = stream(source, live.url, *spool)
    assert [line["index"] for line in lines] == list(range(200))
    assert set(lines[0]) >= {"name", "captured_at", "label", "class_name", "score", "code_length", "sigma2", "rounds"}


def test_frames_whose_lines_cannot_be_printed_stay_in_the_spool(toy_bundle, source, tmp_path):
    with serving(toy_bundle) as live:
        spool = ("--spool", tmp_path / "spool", "--limit", "20")
        command = [sys.executable, "-m", "edgepacb", "agent", source, "--server", live.url, *spool]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as agent:
            agent.stdout.close()
            assert b"Traceback" not in agent.stderr.read()
        assert [line["index"] for line in stream(source, live.url, *spool)] == list(range(20))


def test_a_program_that_forgets_to_close_its_agent_loses_nothing(toy_bundle, source, tmp_path):
    script = "import sys, numpy, edgepacb; list(map(edgepacb.Agent(sys.argv[1]).submit, numpy.load(sys.argv[2])['x']))"
    with serving(toy_bundle, "--results", tmp_path / "r.db") as live:
        subprocess.run([sys.executable, "-c", script, live.url, source], check=True)
    assert len(rows(tmp_path / "r.db")) == len(FRAMES)


def test_a_rejected_agent_says_why_and_fails(toy_bundle, source, keyring, capsys):
    keys = ["--key", str(keyring / "stranger.key"), "--server-key", str(keyring / "server.pub")]
    with serving(toy_bundle, "--key", keyring / "server.key", "--allow", keyring / "allowed") as live:
        assert main(["agent", str(source), "--server", live.url, *keys]) == 1
    printed = capsys.readouterr()
    assert (printed.out, "--allow" in printed.err) == ("", True)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("agent x.npz --server nowhere", 1, "x.npz"),
        ("agent - --server nowhere", 2, "HOST:PORT"),
        ("agent - --key a.key", 2, "both"),
        ("agent - --keep-dir alarms", 2, "needs --keep"),
        ("agent - --spool-after 5", 2, "a spool"),
        ("serve missing.bundle", 1, "missing.bundle"),
        ("serve pyproject.toml", 1, "add --eta"),
        ("serve b --cold-start", 2, "--eta"),
        ("serve tests/frozen/1.bundle --eta 0.1", 2, "a bundle fixes --eta"),
        ("serve b --key a.key", 2, "--allow"),
    ],
)
def test_mistakes_get_a_mend_and_a_status(arguments, status, words, capsys):
    assert main(arguments.split()) == status
    assert words in capsys.readouterr().err


def test_the_sensor_imports_nothing_of_the_server():
    script = "import sys, edgepacb.cli.feed_agent; print(*{name.split('.')[0] for name in sys.modules})"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "edgepacb" in imported
    assert not {"edgepacb_server", "sklearn", "onnxruntime", "av"} & set(imported)


def test_without_its_extra_a_server_command_says_how_to_install_it():
    script = "import sys; sys.modules['tqdm'] = None; from edgepacb.cli import main; sys.exit(main(['calibrate']))"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, 'pip install ".[server]"' in ran.stderr) == (1, True)


def test_the_demo_certifies_streams_and_compares(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("Certified:", "Flips seen:", "PNG", "certified JPEG", "edgepacb, in"))
