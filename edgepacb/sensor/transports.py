"""Which sender an address calls for."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from edgepacb.errors import UsageError
from edgepacb.net.broker import Broker, is_broker
from edgepacb.net.endpoints import Endpoint
from edgepacb.packets.encoder import PacketEncoder
from edgepacb.sensor.backlog_sender import BacklogSender
from edgepacb.sensor.connection import Credentials
from edgepacb.sensor.lane import Lane
from edgepacb.sensor.mqtt_sender import MqttSender
from edgepacb.sensor.policy_cache import PolicyCache
from edgepacb.sensor.sender import Sender
from edgepacb.sensor.zmq_sender import ZmqSender


def choose_senders(
    server: str, name: str, keys: Credentials | None, policy: Path | None, spool: Path | None, *, one_way: bool
) -> Callable[[list[Lane]], list[Sender]]:
    """What makes the lanes' senders. All that can be refused is refused here, before a spool is opened."""
    if is_broker(server):
        broker = Broker.parse(server)
        if keys:
            raise UsageError("a broker knows nothing of edgepacb's keys; drop them, and use mqtts:// and a password")
        if policy is None:
            raise UsageError("no policy can be fetched through a broker; give --policy the file from `edgepacb export`")
        encoder = PacketEncoder(policy)
        return partial(_through_broker, broker, encoder, name, one_way)
    endpoint = Endpoint.parse(server)
    if not endpoint.port:
        raise UsageError(f"{server} names no port; give the address that `edgepacb serve` printed")
    if policy or one_way:
        raise UsageError("--policy and --one-way are for a broker; give --server mqtt://HOST:PORT/TOPIC, or drop them")
    return partial(_direct, endpoint, keys, name, PolicyCache(spool))


def _through_broker(
    broker: Broker, encoder: PacketEncoder, name: str, one_way: bool, lanes: list[Lane]
) -> list[Sender]:
    """A broker may allow a sensor only one connection, so its frames all go in order."""
    lanes[0].queue.live_first = False
    return [MqttSender(lanes[0], broker, encoder, name, one_way=one_way)]


def _direct(
    server: Endpoint, keys: Credentials | None, name: str, cache: PolicyCache, lanes: list[Lane]
) -> list[Sender]:
    live = ZmqSender(lanes[0], server, keys, name, cache)
    return [live, *(BacklogSender(lane, server, keys, name, cache, live) for lane in lanes[1:])]
