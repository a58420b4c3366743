"""An HTTP client for one model's URL, with a deadline for each call and a limit on the size of its answer."""

import json
import logging
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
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
_PASSING_FAULTS = (408, 429, 502, 503, 504)


class HttpReply(NamedTuple):
    """A server's whole answer."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class HttpClient:
    """A pool of connections that threads may share. `url` has no credentials, and is the only form shown or stored.

    Any failure is a ModelError.
    """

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
        self.path = parts.path.rstrip("/").removesuffix("/infer")
        self.url = origin + self.path
        self._timeout = timeout
        self._headers: dict[str, str] = {}
        if authorization := os.environ.get(AUTHORIZATION_VARIABLE, "").strip():
            if not (authorization.isascii() and authorization.isprintable()):
                raise UsageError(f"{AUTHORIZATION_VARIABLE} must be one line of ASCII, such as 'Bearer TOKEN'")
            self._headers["authorization"] = authorization
        if parts.username is not None:
            logger.warning("a bundle keeps no password; where it is used, set %s", AUTHORIZATION_VARIABLE)
            credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers |= urllib3.make_headers(basic_auth=credentials.encode().decode("latin-1"))  # sent as UTF-8

    def get(self, path: str, *, optional: bool = False) -> Any:
        """The JSON at `path`. If it is `optional`, None where the server has no such thing or withholds it."""
        reply = self._request(path, None, {})
        if optional and reply.status != 200 and reply.status not in _PASSING_FAULTS:
            return None
        try:
            return json.loads(self._checked(reply).body)
        except (ValueError, RecursionError):
            if optional:
                return None
            raise ModelError(f"{self.url} did not answer in JSON; give the URL of a model's HTTP interface") from None

    def post(self, path: str, body: bytes, headers: Mapping[str, str]) -> HttpReply:
        return self._checked(self._request(path, body, headers))

    def _checked(self, reply: HttpReply) -> HttpReply:
        if reply.status in (401, 403):
            raise ModelError(f"{self.url} refused access (HTTP {reply.status}); set {AUTHORIZATION_VARIABLE}")
        if reply.status != 200:
            said = reply.body[:300].decode(errors="replace")
            raise ModelError(f"{self.url} answered HTTP {reply.status} {said!r}; check the URL and that server's log")
        return reply

    def _request(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> HttpReply:
        try:
            try:
                return self._exchange(path, body, headers)
            except (ProtocolError, SSLError):  # perhaps an idle connection was closed; inference is safe to repeat
                return self._exchange(path, body, headers)
        except (ReadTimeoutError, TimeoutError):
            raise ModelError(
                f"{self.url} did not answer within {self._timeout:g} s; check its server, or raise --model-timeout"
            ) from None
        except HTTPError as error:
            raise ModelError(f"cannot reach {self.url} ({describe(error)}); check that its server is running") from None

    def _exchange(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> HttpReply:
        deadline, content = time.monotonic() + self._timeout, bytearray()
        method, headers = "GET" if body is None else "POST", {**self._headers, **headers}
        with self._pool.urlopen(method, path or "/", body, headers, redirect=False, preload_content=False) as response:
            while chunk := response.read1(1 << 16):
                content += chunk
                if time.monotonic() > deadline:  # the socket's timeout alone never ends an answer that trickles
                    raise TimeoutError
                if len(content) > MAX_ANSWER_BYTES:
                    raise ModelError(f"{self.url} answered with over {MAX_ANSWER_BYTES >> 20} MB; lower --model-batch")
        return HttpReply(response.status, response.headers, bytes(content))
