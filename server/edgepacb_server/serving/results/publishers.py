"""Results as JSON for other programs, on a ZeroMQ socket or through an MQTT broker."""

import json

import zmq
from zmq.utils.monitor import recv_monitor_message

from edgepacb.net import floods
from edgepacb.net.endpoints import Endpoint
from edgepacb.net.topics import Topics
from edgepacb.result import as_json
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.serving.mqtt.link import BrokerLink
from edgepacb_server.serving.results.rows import ResultRow
from edgepacb_server.serving.zeromq.listener import Context, bound

_UNREAD_RESULTS = 10_000  # for each subscriber; a slower one misses results
_MAX_SUBSCRIPTION = 4096


class ZmqPublisher:
    """The output that is a PUB socket."""

    def __init__(self, context: Context, endpoint: Endpoint) -> None:
        self._socket = context.socket(zmq.PUB)
        options = {zmq.SNDHWM: _UNREAD_RESULTS, zmq.MAXMSGSIZE: _MAX_SUBSCRIPTION, zmq.IPV6: endpoint.ipv6}
        for option, value in (options | {zmq.LINGER: 200}).items():
            self._socket.set(option, value)
        self.url = bound(self._socket, endpoint, "--publish").url
        self._monitor, self._floods = (
            self._socket.get_monitor_socket(floods.EVENTS),
            floods.FloodGuard(_MAX_SUBSCRIPTION),
        )

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None:
        self._socket.send(_json(row))

    def poll(self, now: float) -> None:
        while self._monitor.poll(0):
            self._floods.note(recv_monitor_message(self._monitor))
        self._floods.cut_floods(now)

    def close(self) -> None:
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close()


class MqttPublisher:
    """The output that is a topic for each sensor on a broker. The link is its owner's to close."""

    def __init__(self, link: BrokerLink, *, packets_only: bool = False) -> None:
        self.url = link.broker.url
        self._link, self._topics, self._packets_only = link, Topics(link.broker.topic), packets_only

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None:
        if not (self._packets_only and incoming.carrier.way_back):
            self._link.publish(self._topics.results(row.sensor_name), _json(row))

    def poll(self, now: float) -> None: ...

    def close(self) -> None: ...


def _json(row: ResultRow) -> bytes:
    return json.dumps(as_json(row)).encode()
