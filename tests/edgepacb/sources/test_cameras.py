import _thread
import base64
import io
import logging
import shutil
import socket
import ssl
import sys
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

import av
import numpy as np
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from PIL import Image

from edgepacb.errors import InputError, UsageError
from edgepacb.sources import SourceOptions, cameras, open_source
from tests.rtsp import rtsp_camera

PICTURE = np.zeros((32, 48, 3), "uint8")
PICTURE[:16, :16] = (200, 40, 40)


def looks_like(frame, picture):
    return frame.shape == picture.shape and np.abs(frame.astype(int) - picture).mean() < 3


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


def encoded(form):
    file = io.BytesIO()
    Image.fromarray(PICTURE).save(file, form, quality=95, comment=bytes(5000))  # as long as a real one, for the probe
    return file.getvalue()


JPEG = encoded("JPEG")
HEADERS = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(JPEG)
PART = b"--frame\r\n" + HEADERS + JPEG + b"\r\n"


@contextmanager
def mjpeg_camera(*visits, part=PART, tls=None, heard=None):
    """Each visit gets the next of `visits`: an HTTP error, "silence", a URL to go to, a (content, whether its length
    is given) pair, or a stream of that many seconds. Each request's headers are added to `heard`."""
    plan, finished = iter(visits), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if heard is not None:
                heard.append(self.headers)
            with suppress(OSError):
                self.answer(next(plan, visits[-1]))

        def answer(self, visit):
            match visit:
                case "silence":
                    finished.wait()
                case str(address):
                    self.begin(302, {"Location": address})
                case int(status):
                    self.send_error(status)
                case (content, with_length):
                    self.begin(200, {"Content-Length": len(content)} if with_length else {})
                    self.wfile.write(content)
                case seconds:
                    self.begin(200, {"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
                    for _ in range(round(seconds / 0.005)):
                        self.wfile.write(part)
                        time.sleep(0.005)

        def begin(self, status, headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://admin:secret@127.0.0.1:{server.server_port}/video"
        finally:
            finished.set()
            server.shutdown()


def take(address, count, seconds=10, **options):
    """The first frames, or as many as come in time."""
    source = open_source(address, SourceOptions(limit=count, **options))
    timer = threading.Timer(seconds, source.close)
    timer.start()
    try:
        return list(source)
    finally:
        timer.cancel()


@pytest.mark.parametrize("suffix", ["", ".jpg"])
@pytest.mark.parametrize("part", [HEADERS + JPEG + b"\r\n--frame\r\n", JPEG + b"\r\n--frame\r\n"], ids=["late", "bare"])
def test_mjpeg_is_read_without_a_first_boundary(part, suffix, caplog):
    with mjpeg_camera(20.0, part=part) as address:
        assert [looks_like(item.frame, PICTURE) for item in take(address + suffix, 5)] == [True] * 5
    assert "trying again" not in caplog.text


@pytest.mark.parametrize("with_length", [True, False])
@pytest.mark.parametrize(("suffix", "form"), [("", "JPEG"), (".jpg", "JPEG"), (".png", "PNG")])
def test_a_url_that_gives_one_still_is_asked_at_the_rate(suffix, form, with_length, caplog):
    heard = []
    with mjpeg_camera((encoded(form), with_length), heard=heard) as address:
        items = take(address + suffix, 4, fps=20)
    assert [looks_like(item.frame, PICTURE) for item in items] == [True] * 4
    assert items[-1].captured_at - items[0].captured_at > 0.14
    assert [item.index for item in items] == [0, 1, 2, 3]  # none was fetched only to be dropped
    assert "trying again" not in caplog.text


def test_a_page_that_is_no_picture_is_reported_and_asked_with_backoff(quick_retries, caplog):
    with mjpeg_camera(*[(b"<html>Log in</html>", True)] * 4, 20.0) as address:
        assert len(take(address, 2)) == 2
    assert [record.args[2] for record in caplog.records if "trying again" in record.msg] == [0.01, 0.02]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    authority = trustme.CA()
    authority.file = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(authority.file)
    return authority


def certified(authority, name="127.0.0.1", **validity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name, **validity).configure_cert(context)
    return context


def tls_camera(scheme, tls, heard):
    return mjpeg_camera(401, tls=tls, heard=heard) if scheme == "https" else locked_rtsps_camera(tls, heard)


@contextmanager
def locked_rtsps_camera(tls, heard):
    """Answers each request by asking for the password."""

    class Handler(StreamRequestHandler):
        def handle(self):
            while self.rfile.readline():
                heard.append(headers := parse_headers(self.rfile))
                reply = 'RTSP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="camera"'
                self.wfile.write(f"{reply}\r\nCSeq: {headers['CSeq']}\r\n\r\n".encode())

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"rtsps://admin:secret@127.0.0.1:{server.server_address[1]}/video"
        finally:
            server.shutdown()


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize(
    ("host", "certificate", "with_ca", "fault"),
    [
        ("127.0.0.1", {}, False, "issuer"),
        ("127.0.0.1", {"name": "camera.test"}, True, "mismatch"),
        ("localhost", {"name": "camera.test"}, True, "mismatch"),
        ("127.0.0.1", {"not_after": datetime(2020, 1, 1)}, True, "expired"),
    ],
)
def test_a_camera_that_cannot_be_verified_is_told_nothing(authority, scheme, host, certificate, with_ca, fault):
    heard, options = [], {"camera_ca": authority.file} if with_ca else {}
    with tls_camera(scheme, certified(authority, **certificate), heard) as address:
        with pytest.raises(InputError, match=f"{fault}.*--camera-ca FILE.*--camera-insecure") as refusal:
            take(address.replace("127.0.0.1", host), 1, **options)
    assert heard == []
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize("trust", ["file", "system", "insecure"])
def test_a_camera_that_is_trusted_is_asked(authority, scheme, trust, monkeypatch):
    heard, options = [], {"file": {"camera_ca": authority.file}, "insecure": {"camera_insecure": True}}.get(trust, {})
    if trust == "system":
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    with tls_camera(scheme, certified(authority), heard) as address:
        with pytest.raises(InputError, match="user name and password"):
            take(address, 1, **options)
    assert heard


def test_a_cameras_own_self_signed_certificate_serves_as_the_ca_file(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
    (tmp_path / "camera.pem").write_bytes(builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
    (tmp_path / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "camera.pem", tmp_path / "key.pem")
    with mjpeg_camera(20.0, tls=context) as address:
        assert len(take(address.replace("127.0.0.1", "localhost"), 1, camera_ca=tmp_path / "camera.pem")) == 1


def test_frames_come_over_https(authority):
    with mjpeg_camera(20.0, tls=certified(authority, "localhost")) as address:
        items = take(address.replace("127.0.0.1", "localhost"), 3, camera_ca=authority.file)
    assert [looks_like(item.frame, PICTURE) for item in items] == [True] * 3


@pytest.mark.parametrize("over_tls", [False, True])
def test_a_redirect_is_verified_too(authority, over_tls, quick_retries, caplog):
    heard, options = [], {"camera_ca": authority.file} if over_tls else {}
    with mjpeg_camera(20.0, tls=certified(trustme.CA()), heard=heard) as elsewhere:
        with mjpeg_camera(elsewhere, 20.0, tls=certified(authority) if over_tls else None) as address:
            assert len(take(address, 1, **options)) == 1
    assert heard == []


def test_a_playlist_is_refused_since_its_parts_would_not_be_verified(authority):
    heard = []
    with mjpeg_camera(404, tls=certified(trustme.CA()), heard=heard) as elsewhere:
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{elsewhere}.ts\n".encode()
        with mjpeg_camera((playlist, True), tls=certified(authority)) as address:
            with pytest.raises(InputError, match=r"playlist.*--camera-insecure"):
                take(address + ".m3u8", 1, camera_ca=authority.file)
    assert heard == []


def test_options_that_cannot_verify_are_refused(authority, tmp_path, monkeypatch):
    (tmp_path / "key.pem").write_text("no certificate")
    for scheme, options, message in [
        ("https", {"camera_ca": tmp_path / "missing.pem"}, "missing.pem .*PEM file"),
        ("https", {"camera_ca": tmp_path / "key.pem"}, "key.pem .*PEM file"),
        ("https", {"camera_ca": authority.file, "camera_insecure": True}, "only one"),
        ("rtsp", {"camera_ca": authority.file}, "only over TLS"),
    ]:
        with pytest.raises(UsageError, match=message):
            open_source(f"{scheme}://127.0.0.1/", SourceOptions(**options))
    monkeypatch.setitem(av.library_versions, "libavformat", (61, 7, 100))
    with pytest.raises(InputError, match="FFmpeg before 8"):
        open_source("rtsps://127.0.0.1/")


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


@pytest.mark.parametrize(("form", "options"), [("mp4", {"movflags": "empty_moov+frag_every_frame"}), ("matroska", {})])
def test_a_stream_with_a_duration_is_live_unless_it_has_a_length(form, options):
    with av.open(file := io.BytesIO(), "w", form, options) as container:
        stream = container.add_stream("libx264", 10, width=48, height=32)
        for _ in range(12):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(PICTURE, "rgb24")))
        container.mux(stream.encode())
    with mjpeg_camera((file.getvalue(), False)) as address:
        assert [looks_like(item.frame, PICTURE) for item in take(address, 3)] == [True] * 3
    with mjpeg_camera((file.getvalue(), True)) as address, pytest.raises(InputError, match="a recording"):
        take(address, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_password_may_come_from_a_file(tmp_path, authority, encoding):
    (path := tmp_path / "password").write_text("p@ss/w:rd+%41 é \r\n\r\n", encoding)
    with locked_rtsps_camera(certified(authority), heard := []) as address:
        with pytest.raises(UsageError, match="a user and no password"):
            take(address, 1, camera_password_file=path)
        with pytest.raises(InputError, match="user name and password"):
            take(address.replace(":secret", ""), 1, camera_ca=authority.file, camera_password_file=path)
    assert base64.b64decode(heard[-1]["Authorization"].split()[1]).decode() == "admin:p@ss/w:rd+%41 é"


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


@pytest.mark.fleet
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the RTSP server MediaMTX on the PATH")
@pytest.mark.parametrize("scheme", ["rtsp", "rtsps"])
def test_rtsp_outlives_a_restart_of_its_server(tmp_path, authority, scheme, quick_retries, caplog):
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(tmp_path / "server.key")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "server.crt")
    options = SourceOptions(fps=10, camera_ca=authority.file if scheme == "rtsps" else None)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    items = iter(open_source(f"{scheme}://admin:secret@127.0.0.1:{port}/cam", options))
    for _ in range(2):
        with rtsp_camera(tmp_path, scheme, port, [PICTURE]):
            began = time.time()
            fresh = (item for item in items if item.captured_at > began)
            assert all(looks_like(next(fresh).frame, PICTURE) for _ in range(5))
            with pytest.raises(InputError, match="user name and password"):
                list(open_source(f"{scheme}://admin:wrong@127.0.0.1:{port}/cam", options))
    items.close()
    assert "trying again" in caplog.text
    assert "secret" not in caplog.text
