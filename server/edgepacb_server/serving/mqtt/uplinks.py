"""The JSON in which ChirpStack 4 and The Things Stack 3 hand over a LoRaWAN uplink."""

import base64
import hashlib
import json
import time
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from edgepacb.errors import ProtocolError
from edgepacb.protocol import checks
from edgepacb.protocol.messages import STREAM_ID_BYTES

_MAX_BYTES = 256 << 10  # a real one takes about a kilobyte for each gateway that heard it
_EARLIEST = 1_420_070_400  # 2015, when LoRaWAN began. A gateway with no fix says 1980, and one with no clock 1970


class Uplink(NamedTuple):
    """One radio frame of one device."""

    device: str
    name: str
    session: str  # with each, the counter starts again
    counter: int
    port: int
    received_at: float
    packet: bytes  # empty if it carried only commands for the network

    @property
    def stream(self) -> bytes:
        """With the counter, it identifies the frame. A radio's retry has the same, though the network's ids differ."""
        return hashlib.sha256(self.session.encode() + b"\0" + self.packet).digest()[:STREAM_ID_BYTES]


def read_uplink(payload: bytes) -> Uplink | None:
    """None if it is no JSON object, and so may be a bare packet. Both networks leave out a field that is 0 or empty."""
    event = None
    if payload.lstrip().startswith(b"{") and len(payload) <= _MAX_BYTES:
        with suppress(ValueError, RecursionError):
            event = json.loads(payload)
    try:
        match event:
            case None:
                return None
            case {"deduplicationId": _, "deviceInfo": {"devEui": eui} as device}:
                times = [event.get("time"), *(gateway.get("nsTime") for gateway in event.get("rxInfo") or ())]
                fields = map(event.get, ("devAddr", "fCnt", "fPort", "data"))
                return _uplink(eui, device.get("deviceName"), times, *fields)
            case {"end_device_ids": {"device_id": name} as ids, "received_at": at, "uplink_message": dict(up)}:
                session = up.get("session_key_id") or ids.get("dev_addr")
                fields = map(up.get, ("f_cnt", "f_port", "frm_payload"))
                return _uplink(ids.get("dev_eui", name), name, [at, up.get("received_at")], session, *fields)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise ProtocolError(f"an uplink with a malformed field ({type(error).__name__})") from None
    raise ProtocolError("JSON that is no uplink of ChirpStack 4 or The Things Stack 3; subscribe to uplinks alone")


def _uplink(device: Any, name: Any, times: list[Any], session: Any, counter: Any, port: Any, data: Any) -> Uplink:
    """Its time is the first of `times` that is no placeholder, or else now."""
    stated = (datetime.fromisoformat(each).timestamp() for each in times if each)
    return Uplink(
        _text(device),
        _text(name or device),
        _text(session or ""),
        checks.count(counter or 0),
        checks.count(port or 0),
        next((at for at in stated if at >= _EARLIEST), time.time()),
        base64.b64decode(data or "", validate=True),
    )


def _text(value: Any) -> str:
    return checks.text(value).encode().decode()  # JSON can hold half a character, and SQLite cannot
