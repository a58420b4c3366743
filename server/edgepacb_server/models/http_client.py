"""JSON over HTTP to one server: kept-alive connections, a deadline for each call, and a limit on its answer."""

import base64
import contextlib
import http.client
import json
import logging
import os
import ssl
import time
import weakref
from typing import Any
from urllib.parse import unquote, urlsplit

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import describe

logger = logging.getLogger(__name__)

AUTHORIZATION_VARIABLE = "EDGEPACB_MODEL_AUTHORIZATION"
MAX_ANSWER_BYTES = 32 << 20

_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class HttpClient:
    """Threads may share it. `url` is free of credentials, and is the only form that is shown or stored."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url.strip())
            self._host, self._port = parts.hostname or "", parts.port
            usable = parts.scheme in _CONNECTIONS and self._host and "@" not in parts.path
        except ValueError:
            usable = False
        if not usable or parts.query or parts.fragment:
            raise UsageError(  # the URL is not repeated, since a malformed one may hide a password anywhere
                "a model's URL must look like http://HOST:PORT/v2/models/NAME (or https), with no query; "
                f"put any credentials in {AUTHORIZATION_VARIABLE}"
            )
        self._connection_class = _CONNECTIONS[parts.scheme]
        self._path = parts.path.rstrip("/").removesuffix("/infer")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._path}"
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        authorization = os.environ.get(AUTHORIZATION_VARIABLE, "").strip()
        if not (authorization.isascii() and authorization.isprintable()):
            raise UsageError(f"{AUTHORIZATION_VARIABLE} must be one line of ASCII, such as 'Bearer TOKEN'")
        if parts.username is not None:
            logger.warning("a bundle keeps no password; where it is used, set %s", AUTHORIZATION_VARIABLE)
            credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            authorization = f"Basic {base64.b64encode(credentials.encode()).decode()}"
        if authorization:
            self._headers["Authorization"] = authorization
        self._idle: list[http.client.HTTPConnection] = []
        weakref.finalize(self, _close_all, self._idle)

    def call(self, suffix: str = "", request: object = None) -> Any:
        """GET, or POST if there is a `request`. Any failure is a ModelError."""
        body = None if request is None else json.dumps(request, separators=(",", ":")).encode()
        try:
            status, content = self._exchange(self._path + suffix, body)
        except TimeoutError:
            raise ModelError(
                f"{self.url} did not answer within {self._timeout:g} s; check its server, or raise --model-timeout"
            ) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ModelError(f"cannot reach {self.url} ({describe(error)}); check that its server is running") from None
        if status in (401, 403):
            raise ModelError(f"{self.url} refused access (HTTP {status}); set {AUTHORIZATION_VARIABLE}")
        if status != 200:
            said = content[:300].decode(errors="replace")
            raise ModelError(f"{self.url} answered HTTP {status} {said!r}; check the URL and that server's log")
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise ModelError(f"{self.url} did not answer in JSON; give the URL of a model's HTTP interface") from None

    def _exchange(self, path: str, body: bytes | None) -> tuple[int, bytes]:
        # The server may have closed an idle connection. Inference changes nothing, so it is safe to ask again.
        with contextlib.suppress(IndexError, ConnectionError, ssl.SSLEOFError):
            return self._ask(self._idle.pop(), path, body)
        connection = self._connection_class(self._host, self._port, timeout=self._timeout)
        connection.connect()
        return self._ask(connection, path, body)

    def _ask(self, connection: http.client.HTTPConnection, path: str, body: bytes | None) -> tuple[int, bytes]:
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            deadline = time.monotonic() + self._timeout
            connection.request("GET" if body is None else "POST", path, body, self._headers)
            content = bytearray()
            with connection.getresponse() as response:
                while chunk := response.read1(1 << 16):
                    content += chunk
                    if time.monotonic() > deadline:  # the socket's timeout alone never ends an answer that trickles
                        raise TimeoutError
                    if len(content) > MAX_ANSWER_BYTES:
                        raise ModelError(
                            f"{self.url} answered with over {MAX_ANSWER_BYTES >> 20} MB; it must be a classifier. "
                            "If it has very many classes, lower --model-batch"
                        )
                if response.length:
                    raise http.client.IncompleteRead(b"", response.length)
            if not response.will_close:
                on_failure.pop_all()
                self._idle.append(connection)
            return response.status, bytes(content)


def _close_all(connections: list[http.client.HTTPConnection]) -> None:
    for connection in connections:
        connection.close()
