"""Where alerts go: a webhook, or a broker with Home Assistant's discovery."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, unquote

import urllib3

from edgepacb.errors import EdgepacbError, UsageError
from edgepacb.net.broker import Broker
from edgepacb.net.mqtt import BrokerConnection, Confirmation, with_another_id
from edgepacb.system.doorbell import Doorbell
from edgepacb_server.serving.events.table import Event, Owed

_PATIENCE = 10.0  # seconds, for each post
_DISCOVERY = "homeassistant"


class DeclinedError(EdgepacbError):
    """A receiver can be reached, but would not take some alerts."""


class Alert(NamedTuple):
    """The start or the end of an event, on its way to one receiver."""

    event: Event
    owed: Owed
    picture: str | None  # its address
    present: bool  # whether the feed sees that class once this has happened

    def body(self) -> bytes:
        kind = "start" if self.owed & Owed.STARTS else "end"
        return json.dumps({"type": kind, **self.event.as_json(), "picture": self.picture}).encode()


class Recipient(Protocol):
    """A place that is told of events."""

    name: str  # with no secret in it
    owed: Owed

    def deliver(self, alerts: Sequence[Alert]) -> Iterator[Alert]:
        """Yields each alert once it has arrived, and raises EdgepacbError if any has not. It may take long."""


class Webhook:
    """An address that gets a POST for each alert. Redirects are not followed, since they would drop the body."""

    owed = Owed.WEBHOOK_START | Owed.WEBHOOK_END

    def __init__(self, url: str) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except ValueError:
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise UsageError("--webhook is no web address; give one such as https://example.org/hook")
        self.name, self._url = f"the webhook at {parts.netloc}", parts._replace(auth=None).url
        login = urllib3.make_headers(basic_auth=unquote(parts.auth), basic_auth_encoding="utf-8") if parts.auth else {}
        self._pool = urllib3.PoolManager(headers={"Content-Type": "application/json", **login}, timeout=_PATIENCE)

    def deliver(self, alerts: Sequence[Alert]) -> Iterator[Alert]:
        """An event that the receiver refuses holds no other back."""
        refused: dict[str, int] = {}
        for alert in alerts:
            if alert.event.id not in refused:
                if 200 <= (status := self._post(alert.body())) < 300:
                    yield alert
                else:
                    refused[alert.event.id] = status
        if refused:
            raise DeclinedError(f"it answers with status {refused.popitem()[1]}")

    def _post(self, body: bytes) -> int:
        try:
            response = self._pool.request("POST", self._url, body=body, retries=False, preload_content=False)
        except urllib3.exceptions.HTTPError as error:
            raise EdgepacbError(f"it cannot be reached ({type(error).__name__})") from None
        response.close()
        return response.status


class HomeBroker:
    """A broker that gets each alert, and for each feed and class a sensor that is on while an event lasts."""

    owed = Owed.BROKER_START | Owed.BROKER_END

    def __init__(self, broker: Broker) -> None:
        self.name, self._broker = broker.url, broker

    def deliver(self, alerts: Sequence[Alert]) -> Iterator[Alert]:
        with closing(BrokerConnection(with_another_id(self._broker), {})) as link, closing(Doorbell()) as bell:
            for alert in alerts:
                until, tickets = time.monotonic() + _PATIENCE, None
                while tickets is None or tickets:
                    if tickets is None and link.ready:
                        tickets = {link.publish(*message) for message in self._messages(alert)}
                    confirmed = {each.ticket for each in link.poll(0.1, bell.socket) if isinstance(each, Confirmation)}
                    tickets = tickets and tickets - confirmed
                    if time.monotonic() > until:
                        raise EdgepacbError("it does not confirm them")
                yield alert

    def _messages(self, alert: Alert) -> list[tuple[str, bytes, bool]]:
        """Each with its topic, and whether the broker is to retain it."""
        feed, class_name, base = alert.event.feed, alert.event.class_name, self._broker.topic
        events = f"{base}/events/{quote(feed, safe='')}"
        state, key = f"{base}/present/{quote(feed, safe='')}/{quote(class_name, safe='')}", _key(base, feed, class_name)
        config: dict[str, Any] = {
            "name": class_name,
            "unique_id": key,
            "device_class": "occupancy",
            "state_topic": state,
            "device": {"identifiers": [_key(base, feed)], "name": feed, "manufacturer": "edgepacb"},
        }
        return [
            (f"{_DISCOVERY}/binary_sensor/{key}/config", json.dumps(config).encode(), True),
            (events, alert.body(), False),
            (state, b"ON" if alert.present else b"OFF", True),
        ]


def _key(*names: str) -> str:
    """Home Assistant takes only letters, digits, _ and - in an id."""
    return f"edgepacb_{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]}"
