"""Which sender an address calls for."""

from collections.abc import Callable
from pathlib import Path

from edgepacb.errors import UsageError
from edgepacb.net.broker import Broker, is_broker
from edgepacb.net.endpoints import Endpoint
from edgepacb.packets.encoder import PacketEncoder
from edgepacb.sensor.connection import Credentials
from edgepacb.sensor.mqtt_sender import MqttSender
from edgepacb.sensor.policy_cache import PolicyCache
from edgepacb.sensor.queue import FrameQueue
from edgepacb.sensor.sender import Sender
from edgepacb.sensor.zmq_sender import ZmqSender


def choose_sender(
    server: str, name: str, keys: Credentials | None, policy: Path | None, spool: Path | None, *, one_way: bool
) -> Callable[[FrameQueue], Sender]:
    """What makes the sender. All that can be refused is refused here, before a spool is opened."""
    if is_broker(server):
        broker = Broker.parse(server)
        if keys:
            raise UsageError("a broker knows nothing of edgepacb's keys; drop them, and use mqtts:// and a password")
        if policy is None:
            raise UsageError("no policy can be fetched through a broker; give --policy the file from `edgepacb export`")
        encoder = PacketEncoder(policy)
        return lambda queue: MqttSender(queue, broker, encoder, name, one_way=one_way)
    endpoint = Endpoint.parse(server)
    if not endpoint.port:
        raise UsageError(f"{server} names no port; give the address that `edgepacb serve` printed")
    if policy or one_way:
        raise UsageError("--policy and --one-way are for a broker; give --server mqtt://HOST:PORT/TOPIC, or drop them")
    return lambda queue: ZmqSender(queue, endpoint, keys, name, PolicyCache(spool))
