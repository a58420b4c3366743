"""/metrics, /health and /status over HTTP."""

import json
import socket
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from edgepacb.errors import InputError
from edgepacb.net.endpoints import Endpoint
from edgepacb_server.serving.monitoring.metrics import metrics
from edgepacb_server.serving.monitoring.status import snapshot
from edgepacb_server.serving.server import Server

_TEXT = "text/plain; charset=utf-8"


class MonitorServer(ThreadingTCPServer):
    """The HTTP server for /metrics, /health and /status, on a thread of its own."""

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, endpoint: Endpoint, watched: Server) -> None:
        self.address_family = socket.AF_INET6 if endpoint.ipv6 else socket.AF_INET
        try:
            super().__init__(endpoint, _Handler)
        except OSError as error:
            raise InputError(f"cannot serve metrics on {endpoint}: {error.strerror}. Give --metrics another") from None
        self.address = Endpoint(endpoint.host, self.socket.getsockname()[1])
        self.watched = watched
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        threading.Thread(target=self.serve_forever, args=(0.1,), name="edgepacb-monitor", daemon=True).start()

    def collect(self) -> Iterator[Metric]:
        return metrics(snapshot(self.watched))

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that hangs up early is not worth a traceback."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """The answer to one HTTP request."""

    server: MonitorServer
    timeout = 5.0

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._reply(HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest(self.server.registry))
            case "/health":
                trouble = self.server.watched.trouble
                status = HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK
                self._reply(status, _TEXT, f"{trouble or 'ok'}\n".encode(errors="replace"))
            case "/status":
                self._reply(HTTPStatus.OK, "application/json", json.dumps(snapshot(self.server.watched)).encode())
            case _:
                self._reply(HTTPStatus.NOT_FOUND, _TEXT, b"try /metrics, /health or /status\n")

    def log_message(self, format: str, *args: object) -> None:
        """Scrapes are not news."""

    def _reply(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)
