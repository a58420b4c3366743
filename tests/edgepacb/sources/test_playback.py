import av
import numpy as np
import pytest

from edgepacb.frames.footage import Footage
from edgepacb.sources import open_source
from edgepacb.sources.playback import Player
from tests import camera

CLIP = camera.clip(40, seed=1)[10:]


@pytest.mark.parametrize(
    ("name", "codec", "options", "least"),
    [
        ("a.mp4", "libx264", {"g": "10", "bf": "3"}, 30),
        ("a.ts", "libx264", {"g": "10", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"}, 20),
        ("a.h264", "libx264", {"g": "10", "tune": "zerolatency"}, 30),
        ("a.mkv", "libx264", {"g": "10", "tune": "zerolatency", "intra-refresh": "1"}, 10),
        ("a.mkv", "libx265", {"g": "10", "x265-params": "log-level=none"}, 15),
        ("a.avi", "mjpeg", {"color_range": "pc"}, 30),
        ("a.mkv", "ffv1", {}, 30),
    ],
)
def test_a_frame_comes_back_from_its_own_packets_and_those_before_them(tmp_path, name, codec, options, least):
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 10, options, width=camera.SIDE, height=camera.SIDE)
        for frame in CLIP:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    items, player = [item for item in open_source(tmp_path / name) if item.shot], Player()
    assert len(items) >= least
    for item in items:
        prefix = item.shot._replace(recording=Footage(item.shot.recording.parts[: item.shot.part + 1]))
        assert np.array_equal(player.frame(item.shot), item.frame)
        assert np.array_equal(Player().frame(prefix), item.frame)
