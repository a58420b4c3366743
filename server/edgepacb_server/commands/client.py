"""Requests to a running server's --metrics address."""

import argparse
import json
from typing import Any

import urllib3

from edgepacb.errors import EdgepacbError
from edgepacb.net.endpoints import DEFAULT_METRICS, Endpoint
from edgepacb.text import printable


def add_address_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics", default=DEFAULT_METRICS, metavar="HOST:PORT", help="as given to `serve`; default: %(default)s"
    )


def request(endpoint: Endpoint, method: str, path: str, token: str | None = None) -> bytes:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        response = urllib3.request(method, f"http://{endpoint}{path}", headers=headers, retries=False, timeout=30)
    except (urllib3.exceptions.HTTPError, ValueError):
        raise _absent(endpoint) from None
    if response.headers.get("Server") != "edgepacb":
        raise _absent(endpoint)
    if response.status == 401:
        raise EdgepacbError("the server needs its token; set EDGEPACB_FETCH_TOKEN to what is in its state's page.token")
    if response.status != 200:
        raise EdgepacbError(printable(response.data.decode(errors="replace").strip()))
    return response.data


def request_json(endpoint: Endpoint, method: str, path: str, token: str | None = None) -> Any:
    return json.loads(request(endpoint, method, path, token))


def _absent(endpoint: Endpoint) -> EdgepacbError:
    return EdgepacbError(f"no edgepacb of this version answers at {endpoint}; give the server's --metrics address")
