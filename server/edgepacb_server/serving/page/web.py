"""The HTTP server, on threads of its own."""

import logging
import socket
import threading
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from edgepacb.errors import InputError
from edgepacb.net.endpoints import Endpoint
from edgepacb_server.serving.events.timeline import EventLog
from edgepacb_server.serving.page.access import Access
from edgepacb_server.serving.page.app import make_app
from edgepacb_server.serving.page.history import Trends
from edgepacb_server.serving.page.latest import LatestScenes
from edgepacb_server.serving.server import Server

_MAX_BODY = 1024  # no route reads one


class WebServer:
    """The page and its neighbours, served by waitress. It only reads what the loop keeps, but for asking for clips."""

    def __init__(
        self,
        endpoint: Endpoint,
        server: Server,
        latest: LatestScenes,
        history: Trends,
        token: str,
        timeline: EventLog | None,
    ) -> None:
        try:
            listening = socket.create_server(endpoint, family=socket.AF_INET6 if endpoint.ipv6 else socket.AF_INET)
        except OSError as error:
            raise InputError(f"cannot serve the page on {endpoint}: {error.strerror}. Give --metrics another") from None
        self.address = Endpoint(endpoint.host, listening.getsockname()[1])
        self.access = Access(self.address, token)
        self._sockets: dict[int, Any] = {}
        logging.getLogger("waitress").setLevel(logging.ERROR)  # a page's burst of pictures is not news
        self._web: Any = create_server(
            make_app(server, latest, self.access, timeline, history),
            self._sockets,
            sockets=[listening],
            max_request_body_size=_MAX_BODY,
            ident="edgepacb",
        )
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="edgepacb-page", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """The sockets go last, once no thread can use them."""
        self._closing = True
        self._web.trigger.pull_trigger()
        self._thread.join()
        self._web.task_dispatcher.shutdown(timeout=1)
        wasyncore.close_all(self._sockets)

    def _serve(self) -> None:
        while not self._closing:
            wasyncore.loop(timeout=1, use_poll=True, map=self._sockets, count=1)
