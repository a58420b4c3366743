"""A real RTSP camera on loopback."""

import itertools
import subprocess
import threading
from contextlib import contextmanager, suppress

import av

RTSP_SERVER = """
{scheme}Address: 127.0.0.1:{port}
rtspEncryption: "{encryption}"
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
authInternalUsers: [{{user: admin, pass: secret, permissions: [{{action: publish}}, {{action: read}}]}}]
paths: {{cam: }}
"""


@contextmanager
def rtsp_camera(folder, scheme, port, pictures):
    """MediaMTX, fed with these pictures as H.264, over and over."""
    encryption = "strict" if scheme == "rtsps" else "no"
    (folder / "mediamtx.yml").write_text(RTSP_SERVER.format(scheme=scheme, port=port, encryption=encryption))
    finished, (height, width), pictures = threading.Event(), pictures[0].shape[:2], itertools.cycle(pictures)

    def publish():
        address = f"{scheme}://admin:secret@127.0.0.1:{port}/cam"
        options = {"rtsp_transport": "tcp", "tls_verify": "0"}
        while not finished.wait(0.1):
            with suppress(av.FFmpegError), av.open(address, "w", "rtsp", {}, options) as container:
                stream = container.add_stream(
                    "libx264", 25, {"g": "5", "tune": "zerolatency"}, width=width, height=height
                )
                while not finished.wait(0.04):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(next(pictures), "rgb24")))

    publisher = threading.Thread(target=publish)
    with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder) as server:
        publisher.start()
        try:
            yield
        finally:
            server.kill()
            finished.set()
            publisher.join()
