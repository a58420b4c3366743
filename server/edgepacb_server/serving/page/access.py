"""Who may see the page, which shows people's pictures."""

import hashlib
import hmac
import ipaddress
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from flask import Request, abort, redirect
from werkzeug import Response

from edgepacb.errors import InputError
from edgepacb.net.endpoints import Endpoint
from edgepacb.storage.files import write_atomically

_LEAST_TOKEN = 16  # characters
_COOKIE_SECONDS = 365 * 86_400
_FOR_PROBES = ("/health", "/metrics")  # which proxies and scrapers ask for under any name, and with no token
_WITHOUT_PICTURES = ("/status",)


def read_token(path: Path) -> str:
    """The one in the file, which is made if it is missing."""
    if not path.exists():
        write_atomically(path, f"{secrets.token_urlsafe(24)}\n".encode())
    if len(token := path.read_text(encoding="utf-8-sig", errors="replace").strip()) < _LEAST_TOKEN:
        raise InputError(f"the token in {path} has under {_LEAST_TOKEN} characters; delete the file to get a new one")
    return token


class Access:
    """On loopback no login is needed, but the request must be meant for this machine. Elsewhere the token is."""

    def __init__(self, address: Endpoint, token: str) -> None:
        self._open, self._token, self._cookie = address.loopback, token, f"edgepacb-{address.port}"
        host = socket.getfqdn() if address.host in ("0.0.0.0", "::") else address.host
        self._base = f"http://{Endpoint(host, address.port)}"

    @property
    def page_url(self) -> str:
        return f"{self._base}/" if self._open else f"{self._base}/?token={quote(self._token, safe='')}"

    def picture_url(self, event: str) -> str:
        """An address that opens this event's picture from anywhere, and nothing else."""
        path = f"/events/{event}/picture.jpg"
        return f"{self._base}{path}?key={self._key(path)}"

    def check(self, request: Request) -> Response | None:
        """Abort a request that may not go on. A token in the page's address is moved to a cookie."""
        if request.path in _FOR_PROBES or _same(request.args.get("key"), self._key(request.path)):
            return None
        if self._open and not _is_local(request.headers.get("Host", "localhost")):
            abort(403, "This page answers only as localhost. To reach it from elsewhere, give --metrics that address.")
        if _from_another_site(request):
            abort(403, "This page takes no requests from other sites.")
        if self._open or request.path in _WITHOUT_PICTURES:
            return None
        if request.path == "/" and _same(request.args.get("token"), self._token):
            response = redirect("./")
            response.set_cookie(self._cookie, self._token, _COOKIE_SECONDS, httponly=True, samesite="Lax")
            return response
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not any(
            _same(each, self._token) for each in (bearer, request.cookies.get(self._cookie), request.args.get("token"))
        ):
            abort(401, "This page needs its token. Open the address that `edgepacb serve` printed when it started.")
        return None

    def _key(self, path: str) -> str:
        return hmac.new(self._token.encode(), path.encode(errors="replace"), hashlib.sha256).hexdigest()[:32]


def _same(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _is_local(host: str) -> bool:
    """Any other name may be one that an attacker's DNS points at this machine."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    return False


def _from_another_site(request: Request) -> bool:
    """A link to the page itself is fine, since the site that holds the link sees nothing of it."""
    headers = request.headers
    if "Origin" in headers and headers["Origin"].partition("://")[2] != headers.get("Host"):
        return True
    followed = request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") and not followed
