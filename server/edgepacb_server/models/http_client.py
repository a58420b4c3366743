"""An HTTP client for one model's URL, with a deadline for each call and a limit on the size of its answer."""

import json
import logging
import os
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError, SSLError

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models.adapter import describe

logger = logging.getLogger(__name__)

AUTHORIZATION_VARIABLE = "EDGEPACB_MODEL_AUTHORIZATION"
MAX_ANSWER_BYTES = 32 << 20

_IDLE_CONNECTIONS = 16


class HttpClient:
    """A pool of connections that threads may share. `url` has no credentials, and is the only form shown or stored."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url.strip())
            origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            self._pool = urllib3.connection_from_url(origin, timeout=timeout, retries=False, maxsize=_IDLE_CONNECTIONS)
            usable = parts.scheme in ("http", "https") and "@" not in parts.path
        except ValueError:
            usable = False
        if not usable or parts.query or parts.fragment:
            raise UsageError(  # the URL is not repeated, since a malformed one may hide a password anywhere
                "a model's URL must look like http://HOST:PORT/v2/models/NAME (or https), with no query; "
                f"put any credentials in {AUTHORIZATION_VARIABLE}"
            )
        self._path = parts.path.rstrip("/").removesuffix("/infer")
        self.url = origin + self._path
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        if authorization := os.environ.get(AUTHORIZATION_VARIABLE, "").strip():
            if not (authorization.isascii() and authorization.isprintable()):
                raise UsageError(f"{AUTHORIZATION_VARIABLE} must be one line of ASCII, such as 'Bearer TOKEN'")
            self._headers["authorization"] = authorization
        if parts.username is not None:
            logger.warning("a bundle keeps no password; where it is used, set %s", AUTHORIZATION_VARIABLE)
            credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers |= urllib3.make_headers(basic_auth=credentials.encode().decode("latin-1"))  # sent as UTF-8

    def call(self, suffix: str = "", request: object = None) -> Any:
        """GET, or POST if there is a `request`. Any failure is a ModelError."""
        body = None if request is None else json.dumps(request, separators=(",", ":")).encode()
        try:
            try:
                status, content = self._exchange(self._path + suffix, body)
            except (ProtocolError, SSLError):  # perhaps an idle connection was closed; inference is safe to repeat
                status, content = self._exchange(self._path + suffix, body)
        except (ReadTimeoutError, TimeoutError):
            raise ModelError(
                f"{self.url} did not answer within {self._timeout:g} s; check its server, or raise --model-timeout"
            ) from None
        except HTTPError as error:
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
        deadline, content = time.monotonic() + self._timeout, bytearray()
        method = "GET" if body is None else "POST"
        with self._pool.urlopen(
            method, path or "/", body, self._headers, redirect=False, preload_content=False
        ) as reply:
            while chunk := reply.read1(1 << 16):
                content += chunk
                if time.monotonic() > deadline:  # the socket's timeout alone never ends an answer that trickles
                    raise TimeoutError
                if len(content) > MAX_ANSWER_BYTES:
                    raise ModelError(f"{self.url} answered with over {MAX_ANSWER_BYTES >> 20} MB; lower --model-batch")
        return reply.status, bytes(content)
