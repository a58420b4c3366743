"""An event's original, kept on the sensor and fetched over the link."""

import os
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from edgepacb.cli import main
from edgepacb.protocol.messages import ClipPart
from edgepacb.sources import open_source
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.remuxing import matroska
from edgepacb_server.serving.events.clips import ClipFetcher
from edgepacb_server.serving.events.table import Event
from tests import camera
from tests.live import serving
from tests.processes import Process, eventually
from tests.relay import Relay
from tests.visits import EMPTY, get, site, visitor

CAMERA = ("tests.camera:detector", "--video", "--eta", 0.05, "--shape", "64,64,3", "--min-score", 0.5)


def record(path, frames, codec="libx264", **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, options=options, width=camera.SIDE, height=camera.SIDE)
        stream.pix_fmt, stream.gop_size = "yuvj420p" if codec == "mjpeg" else "yuv420p", 12
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def places(clip, source):
    """Where each of the clip's frames stands in the source, by its very pixels."""
    own = {item.frame.tobytes(): item.index for item in open_source(str(source), SourceOptions())}
    return [own[item.frame.tobytes()] for item in open_source(str(clip), SourceOptions())]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("reordered.mp4", "libx264", {"crf": "12"}),
        ("plain.ts", "libx264", {"bf": "0", "crf": "12"}),
        ("open-groups.mkv", "libx265", {"x265-params": "log-level=0:keyint=12", "crf": "12"}),
        ("stills.avi", "mjpeg", {}),
    ],
)
def test_a_clip_holds_the_cameras_own_frames_from_a_keyframe_on(tmp_path, name, codec, options):
    source = record(tmp_path / name, camera.clip(40, seed=3), codec, **options)
    shots = [(item.shot, item.captured_at) for item in open_source(str(source), SourceOptions())][14:31]
    (tmp_path / "clip.mkv").write_bytes(matroska([each for each in shots if each[0]]))
    found = places(tmp_path / "clip.mkv", source)
    assert found[0] <= 14 and found[: 31 - found[0]] == list(range(found[0], 31))


def test_a_fetched_clip_equals_the_cameras_frames_and_its_size_costs_little(tmp_path, capsys):
    (folder := tmp_path / "camera").mkdir()
    source = record(tmp_path / "yard.mkv", camera.clip(110, seed=3), crf="2")
    keep = ("--watch", "--keep", 0, "--keep-dir", tmp_path / "kept", "--spool", "off")
    with serving(*CAMERA, "--state", tmp_path / "s") as live, Relay(live.url) as relay:
        with Process("agent", folder, "--server", relay.url, *keep) as agent:
            (folder / "yard.mkv").write_bytes(source.read_bytes())
            first = eventually(lambda: get(live, "/events").json()[1:], 120)[-1]["id"]
            eventually(lambda: len(list((tmp_path / "kept").glob("*.mkv"))) == 3)
            before = relay.up
            get(live, f"/events/{first}/fetch?size", "POST")
            size = eventually(lambda: get(live, f"/events/{first}/fetch").json()["size"])
            assert (relay.up - before < size / 2, get(live, f"/events/{first}/clip").status) == (True, 404)
            relay.cut()
            assert main(["fetch", first, "-o", str(tmp_path / "clip.mkv"), "--metrics", live.metrics]) == 0
            assert "Traceback" not in agent.log
        assert main(["fetch", "typo", "-o", str(tmp_path / "none"), "--metrics", live.metrics]) == 1
    found = places(tmp_path / "clip.mkv", source)
    assert (tmp_path / "clip.mkv").stat().st_size == size > 2 * 32_768
    assert found[:16] == list(range(found[0], found[0] + 16)) and set(range(25, 40)) <= set(found) <= set(range(12, 65))
    assert "no such event" in capsys.readouterr().err


def test_a_part_that_was_deleted_meanwhile_never_makes_a_clip_without_its_head(tmp_path):
    asked, event = [], Event("id", "gate", "person", 0, 1, 1.0, False, "m", "{}", 1, "00" * 8, 0)
    session = SimpleNamespace(send=asked.append)
    (clips := ClipFetcher(tmp_path, lambda _: session)).ask(event, whole=True)
    clips.poll(0)
    clips.receive(session, ClipPart(asked[-1].ticket, 4, ".mkv", b"ab"), 0)
    os.utime(tmp_path / "id.mkv", (0, 0))
    clips.poll(1000)  # which sweeps away old clips, but not one that is under way
    (tmp_path / "id.mkv").unlink()
    clips.receive(session, ClipPart(asked[-1].ticket, 4, ".mkv", b"cd"), 1000)
    assert (clips.file("id"), "cannot write it" in clips.state("id")["failure"]) == (None, True)


def test_a_feed_of_stills_gives_its_best_frame_within_the_budget_or_says_why_not(tmp_path, capsys):
    (folder := tmp_path / "camera").mkdir()
    for number, frame in enumerate([EMPTY, visitor(80), visitor(95), visitor(90, 1)]):
        Image.fromarray(frame.repeat(9, axis=0).repeat(9, axis=1)).save(folder / f"{number}.png")
    keep = ("--watch", "--keep", "person", "--keep-dir", tmp_path / "kept", "--spool", tmp_path / "spool")
    with serving(*site(tmp_path)) as live, Process("agent", folder, "--server", live.url, *keep, "--budget", "1GB/day"):
        eventually(lambda: get(live, "/events").json()[1:])
        events = {each["class_name"]: each["id"] for each in get(live, "/events").json()}
        eventually(lambda: len(list((tmp_path / "kept").iterdir())) == 2)
        fetch = ["-o", str(tmp_path / "best.png"), "--metrics", live.metrics]
        assert [main(["fetch", events[name], *fetch]) for name in ("person", "car")] == [0, 1]
    assert np.array_equal(Image.open(tmp_path / "best.png"), Image.open(folder / "2.png"))
    assert "did not --keep it" in capsys.readouterr().err
