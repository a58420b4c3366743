"""An MQTT broker's address as people type it, with its credentials."""

import importlib.util
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from edgepacb.errors import EdgepacbError, InputError, UsageError
from edgepacb.net.endpoints import Endpoint
from edgepacb.text import decode

PASSWORD_VARIABLE = "EDGEPACB_MQTT_PASSWORD"

_URL = re.compile(
    r"mqtt(?P<tls>s)?://(?:(?P<user>[^:/]+)(?::(?P<password>[^/]*))?@)?"
    r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?"
    r"/(?P<topic>[^?@]+?)/?(?:\?(?P<options>[^@]*))?",
    re.IGNORECASE,
)
_FILTER = re.compile(r"((\+|[^/+#]*)/)*(\+|#|[^/+#]*)")
_SHARED = re.compile(r"\A(\$share/[^/+#]+/|)(.*)", re.DOTALL)
_OPTIONS = ("ca", "password-file", "client-id")
_MAX_URL = 4096


def is_broker(url: str) -> bool:
    return url.strip().lower().startswith(("mqtt:", "mqtts:"))


@dataclass(frozen=True)
class Broker:
    """A broker, a topic on it, and how to get in. Neither `url` nor the repr holds the password."""

    endpoint: Endpoint
    topic: str
    tls: ssl.SSLContext | None = field(compare=False)
    user: str | None = field(compare=False)
    password: str | None = field(compare=False, repr=False)
    client_id: str | None = field(compare=False)
    share: str = ""  # as `$share/GROUP/`, where several servers divide the topic's messages between them

    @classmethod
    def parse(cls, url: str, *, wildcards: bool = False) -> Self:
        """No error repeats any of `url`, since a password that was not escaped may be in any part of it."""
        if importlib.util.find_spec("paho") is None:
            raise EdgepacbError('MQTT needs paho-mqtt. In edgepacb\'s folder, run: pip install ".[mqtt]"')
        url = url.strip()
        found = _URL.fullmatch(url) if url.isprintable() and len(url) <= _MAX_URL else None
        if not (found and 0 < (port := int(found["port"] or (8883 if found["tls"] else 1883))) <= 0xFFFF):
            raise UsageError(
                "that is not a broker's address; write mqtt://HOST:PORT/TOPIC or mqtts://USER@HOST:PORT/TOPIC, "
                "with %2F for a / in a password, and %40 for an @ after the host"
            )
        share, topic = _SHARED.split(unquote(found["topic"]))[1:3]
        if not (topic and (share + topic).isprintable() and _FILTER.fullmatch(topic)):
            raise UsageError("the topic is malformed; + and # each stand for a whole level, and # comes last")
        pairs = (each.partition("=") for each in (found["options"] or "").split("&") if each)
        options = {name: unquote(value) for name, _, value in pairs}
        if not (options.keys() <= set(_OPTIONS) and all(each and each.isprintable() for each in options.values())):
            raise UsageError(f"a broker's address takes only {', '.join(_OPTIONS)}, as in ?ca=FILE&client-id=NAME")
        if "ca" in options and not found["tls"]:
            raise UsageError("ca= checks a broker that speaks TLS; begin the address with mqtts://")
        if "password-file" in options and not found["user"]:
            raise UsageError("a password needs a user; write USER@ before the broker's host")
        user = found["user"] and unquote(found["user"])
        broker = cls(
            Endpoint(found["six"] or found["host"], port),
            topic,
            _tls(options.get("ca")) if found["tls"] else None,
            user,
            _password(found["password"], options.get("password-file")) if user else None,
            options.get("client-id"),
            share,
        )
        if (broker.has_wildcards or share) and not wildcards:
            raise UsageError("nothing can be published to a topic with +, # or $share; name one topic")
        return broker

    @property
    def has_wildcards(self) -> bool:
        return "+" in self.topic or "#" in self.topic

    @property
    def url(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.endpoint}/{self.topic}"


def _tls(ca: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UsageError(f"cannot read the CA file {ca}: {error.strerror}. Give ca= a certificate in PEM") from None


def _password(written: str | None, path: str | None) -> str | None:
    if written is not None:
        return unquote(written)
    if path is None:
        return os.environ.get(PASSWORD_VARIABLE)
    try:
        return decode(Path(path).read_bytes()).rstrip("\r\n")
    except (OSError, InputError) as error:
        raise UsageError(f"cannot read the password file {path}: {error}") from None
