"""Network addresses as people type them."""

import ipaddress
import re
from typing import NamedTuple, Self

from edgepacb.errors import UsageError

DEFAULT_SERVER = "tcp://127.0.0.1:5555"
DEFAULT_METRICS = "127.0.0.1:9555"

_ADDRESS = re.compile(r"(?:tcp://|http://)?(?:\[(?P<six>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+|\*)):(?P<port>\d{1,5}|\*)/?")


class Endpoint(NamedTuple):
    """A host and a port."""

    host: str
    port: int  # to bind, 0 takes any free one

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _ADDRESS.fullmatch(text.strip())
        port = int(found["port"].replace("*", "0")) if found else -1
        if found is None or port > 0xFFFF:
            shown = re.sub(r"(?s).*@", "…@", text)  # a broker's address, mistyped, may hold a password
            raise UsageError(f"{shown!r} is not an address; write HOST:PORT, as in {DEFAULT_SERVER}")
        host = found["six"] or found["host"]
        return cls({"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host, host), port)

    @property
    def ipv6(self) -> bool:
        return ":" in self.host

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:  # a name may resolve to anything
            return False

    @property
    def url(self) -> str:
        return f"tcp://{self}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.ipv6 else f"{self.host}:{self.port}"
