import _thread
import io
import logging
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from PIL import Image

from edgepacb.errors import InputError
from edgepacb.sources import SourceOptions, cameras, open_source, video

PICTURE = np.zeros((32, 48, 3), "uint8")
PICTURE[:16, :16] = (200, 40, 40)


def record(path, frames=30, rate=30, codec="libx264", pixels="yuv420p", picture=PICTURE, prepare=lambda stream: None):
    with av.open(path, "w") as container:
        container.metadata["creation_time"] = "2001-09-09T01:46:40Z"
        stream = container.add_stream(codec, rate, width=48, height=32, pix_fmt=pixels)
        prepare(stream)
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24" if picture.ndim == 3 else pixels)))
        container.mux(stream.encode())
    return path


def looks_like(frame, picture):
    return frame.shape == picture.shape and np.abs(frame.astype(int) - picture).mean() < 3


def test_a_video_gives_rgb_frames_with_their_times(tmp_path):
    items = list(open_source(record(tmp_path / "a.MP4")))
    assert all(looks_like(item.frame, PICTURE) for item in items)
    assert [item.captured_at for item in items] == pytest.approx(1e9 + np.arange(30) / 30, abs=1e-3)


@pytest.mark.parametrize(("fps", "step"), [(5, 6), (30, 1), (100, 1), (0.1, 30)])
@pytest.mark.parametrize("name", ["a.mkv", "a.h264"])
def test_the_rate_is_capped_by_timestamps(tmp_path, name, fps, step):
    source = open_source(record(tmp_path / name), SourceOptions(fps=fps))
    assert [item.index for item in source] == list(range(0, 30, step))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_is_honoured(tmp_path, degrees, mirrored):
    path = record(tmp_path / "a.mp4", 2, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(PICTURE, degrees // 90)[:, :: -1 if mirrored else 1]
    assert [looks_like(item.frame, expected) for item in open_source(path)] == [True, True]


def test_thermal_video_keeps_its_sixteen_bits(tmp_path):
    thermal = PICTURE[..., 0] + np.uint16(30000)
    (item,) = open_source(record(tmp_path / "a.mkv", 1, codec="ffv1", pixels="gray16le", picture=thermal))
    np.testing.assert_array_equal(item.frame, thermal, strict=True)


def test_a_damaged_frame_is_skipped(tmp_path):
    path = record(tmp_path / "a.avi", 5, codec="mjpeg", pixels="yuvj420p")
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][2]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(size))
    source = open_source(path)
    assert [item.index for item in source] == [0, 1, 3, 4]
    assert source.skipped == 1


def test_unusable_videos_are_refused(tmp_path, monkeypatch):
    path = record(tmp_path / "a.mp4")
    (tmp_path / "cut.mp4").write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="cannot read"):
        list(open_source(tmp_path / "cut.mp4"))
    monkeypatch.setattr(video, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="over the limit"):
        list(open_source(path))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r'pip install "\.\[video\]"'):
        open_source(path)


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:secret@cam.test:554/main",
        "rtsp://admin:se@cr/et#secret@cam.test/main",
        "rtsp://cam.test/user=admin&password=secret&channel=1",
        "http://cam.test?pwd=top@secret",
    ],
)
def test_a_cameras_title_holds_no_password(address):
    assert "secret" not in cameras.without_secrets(address)


@pytest.fixture
def quick_retries(monkeypatch, caplog):
    monkeypatch.setattr(cameras, "FIRST_RETRY_SECONDS", 0.01)
    caplog.set_level(logging.DEBUG)


@contextmanager
def mjpeg_camera(*visits):
    """Each visit gets the next of `visits`: an HTTP error, "silence", or a stream of that many seconds."""
    jpeg, plan, finished = io.BytesIO(), iter(visits), threading.Event()
    Image.fromarray(PICTURE).save(jpeg, "JPEG", quality=95)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            visit = next(plan, visits[-1])
            if visit == "silence":
                finished.wait()
            elif isinstance(visit, int):
                self.send_error(visit)
            else:
                self.send_response(200)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
                with suppress(OSError):
                    for _ in range(round(visit / 0.005)):
                        self.wfile.write(part % (len(jpeg.getvalue()), jpeg.getvalue()))
                        time.sleep(0.005)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://admin:secret@127.0.0.1:{server.server_port}/video"
        finally:
            finished.set()
            server.shutdown()


def test_a_camera_reconnects_with_backoff_after_errors_silence_and_ends(quick_retries, monkeypatch, caplog):
    monkeypatch.setattr(cameras, "TIMEOUT_SECONDS", 0.5)
    with mjpeg_camera(503, "silence", 0.05, 20.0) as address:
        source = open_source(address, SourceOptions(limit=30))
        items = list(source)
    assert source.live
    assert all(looks_like(item.frame, PICTURE) and abs(item.captured_at - time.time()) < 60 for item in items)
    retries = [record.args[1:] for record in caplog.records if "trying again" in record.msg]
    assert [delay for _, delay in retries[:3]] == [0.01, 0.02, 0.01]
    assert retries[1][0] == "it timed out"
    assert "secret" not in caplog.text


def test_a_cameras_rate_is_capped():
    with mjpeg_camera(20.0) as address:
        times = [item.captured_at for item in open_source(address, SourceOptions(fps=20, limit=6))]
    assert times[-1] - times[0] > 0.2


def test_a_slow_taker_loses_the_oldest_frames_and_they_are_counted(monkeypatch):
    monkeypatch.setattr(cameras, "QUEUED_FRAMES", 2)
    with mjpeg_camera(20.0) as address:
        source = open_source(address)
        items = iter(source)
        next(items)
        while source.skipped < 5:
            time.sleep(0.01)
        assert next(items).index > 5
        items.close()


def test_a_wrong_password_is_an_error_that_does_not_show_it():
    with mjpeg_camera(401) as address, pytest.raises(InputError, match="user name and password") as refusal:
        list(open_source(address))
    assert "secret" not in str(refusal.value)


def test_ctrl_c_interrupts_the_wait_for_a_silent_camera():
    with mjpeg_camera("silence") as address, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        list(open_source(address))


@pytest.mark.skipif(sys.platform != "linux", reason="V4L2 is Linux's")
def test_a_device_is_asked_through_v4l2_and_retried(tmp_path, quick_retries, caplog):
    (tmp_path / "video0").touch()
    source = cameras.Camera(str(tmp_path / "video0"), SourceOptions())

    def close_once_retrying():
        while "trying again" not in caplog.text:
            time.sleep(0.01)
        source.close()

    threading.Thread(target=close_once_retrying, daemon=True).start()
    assert list(source) == []
    assert "ioctl" in caplog.text


RTSP_SERVER = """
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers: [{{user: admin, pass: secret, permissions: [{{action: publish}}, {{action: read}}]}}]
paths: {{cam: }}
"""


@contextmanager
def rtsp_camera(folder, port):
    """MediaMTX, fed with H.264."""
    (folder / "mediamtx.yml").write_text(RTSP_SERVER.format(port=port))
    finished = threading.Event()

    def publish():
        address = f"rtsp://admin:secret@127.0.0.1:{port}/cam"
        while not finished.wait(0.1):
            with suppress(av.FFmpegError), av.open(address, "w", "rtsp", {}, {"rtsp_transport": "tcp"}) as container:
                stream = container.add_stream("libx264", 25, {"g": "5", "tune": "zerolatency"}, width=48, height=32)
                while not finished.wait(0.04):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(PICTURE, "rgb24")))

    publisher = threading.Thread(target=publish)
    with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder) as server:
        publisher.start()
        try:
            yield
        finally:
            server.kill()
            finished.set()
            publisher.join()


@pytest.mark.fleet
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the RTSP server MediaMTX on the PATH")
def test_rtsp_outlives_a_restart_of_its_server(tmp_path, quick_retries, caplog):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    items = iter(open_source(f"rtsp://admin:secret@127.0.0.1:{port}/cam", SourceOptions(fps=10)))
    for _ in range(2):
        with rtsp_camera(tmp_path, port):
            began = time.time()
            fresh = (item for item in items if item.captured_at > began)
            assert all(looks_like(next(fresh).frame, PICTURE) for _ in range(5))
            with pytest.raises(InputError, match="user name and password"):
                list(open_source(f"rtsp://admin:wrong@127.0.0.1:{port}/cam"))
    items.close()
    assert "trying again" in caplog.text
    assert "secret" not in caplog.text
