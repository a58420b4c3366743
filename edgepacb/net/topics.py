"""The MQTT topics under a deployment's own."""

from typing import NamedTuple
from urllib.parse import quote

SENSOR_PREFIX = "mqtt:"  # of the identity of a publisher, so that none can pose as a sensor that has a key


class Topics(NamedTuple):
    """Where each kind of message goes. A sensor's name is one level, escaped as in a URL, whatever it holds."""

    base: str

    @property
    def inputs(self) -> tuple[str, ...]:
        """The filters for bare packets, without a name and with one, and for agents' frames."""
        return self.base, f"{self.base}/+", f"{self.base}/frames/+"

    @property
    def ready(self) -> str:
        """Where a server says that it has subscribed."""
        return f"{self.base}/server/ready"

    def frames(self, sensor: str) -> str:
        return f"{self.base}/frames/{quote(sensor, safe='')}"

    def receipts(self, sensor: str) -> str:
        return f"{self.base}/receipts/{quote(sensor, safe='')}"

    def results(self, sensor: str) -> str:
        return f"{self.base}/results/{quote(sensor, safe='')}"
