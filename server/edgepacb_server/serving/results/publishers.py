"""Results as JSON for other programs, on a ZeroMQ socket or through an MQTT broker."""

import json
from typing import Protocol

import zmq

from edgepacb.net.endpoints import Endpoint
from edgepacb.net.topics import Topics
from edgepacb.result import as_json
from edgepacb_server.serving.mqtt.link import BrokerLink
from edgepacb_server.serving.results.store import ResultRow
from edgepacb_server.serving.sessions.listener import Context, bound

_UNREAD_RESULTS = 10_000  # for each subscriber; a slower one misses results


class Publisher(Protocol):
    """Something that sends each new row on, and neither waits nor fails."""

    url: str

    def publish(self, row: ResultRow) -> None: ...


class ZmqPublisher:
    """A PUB socket."""

    def __init__(self, context: Context, endpoint: Endpoint) -> None:
        self._socket = context.socket(zmq.PUB)
        options = {zmq.LINGER: 200, zmq.SNDHWM: _UNREAD_RESULTS, zmq.MAXMSGSIZE: 4096, zmq.IPV6: endpoint.ipv6}
        for option, value in options.items():
            self._socket.set(option, value)
        self.url = bound(self._socket, endpoint, "--publish").url

    def publish(self, row: ResultRow) -> None:
        self._socket.send(_json(row))

    def close(self) -> None:
        self._socket.close()


class MqttPublisher:
    """A topic for each sensor on a broker."""

    def __init__(self, link: BrokerLink) -> None:
        self.url = link.broker.url
        self._link, self._topics = link, Topics(link.broker.topic)

    def publish(self, row: ResultRow) -> None:
        self._link.publish(self._topics.results(row.sensor_name), _json(row))


def _json(row: ResultRow) -> bytes:
    return json.dumps(as_json(row)).encode()
