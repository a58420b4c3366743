"""The JSON in which ChirpStack 4 and The Things Stack 3 hand over a LoRaWAN uplink."""

import base64
import hashlib
import json
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from edgepacb.errors import ProtocolError
from edgepacb.protocol import checks
from edgepacb.protocol.messages import STREAM_ID_BYTES

_MAX_BYTES = 256 << 10  # a real one takes about a kilobyte for each gateway that heard it


class Uplink(NamedTuple):
    """One radio frame of one device. A frame counter starts again at each join, so `stream` tells them apart."""

    device: str
    name: str
    stream: bytes
    counter: int
    received_at: float | None
    packet: bytes  # empty if it carried only commands for the network


def read_uplink(payload: bytes) -> Uplink | None:
    """None if it is no JSON object, and so may be a bare packet. Both networks leave out a field that is 0 or empty."""
    event = None
    if payload.lstrip().startswith(b"{") and len(payload) <= _MAX_BYTES:
        with suppress(ValueError, RecursionError):
            event = json.loads(payload)
    match event:
        case None:
            return None
        case {"deduplicationId": unique, "deviceInfo": {"devEui": eui} as device}:
            return _uplink(
                eui, device.get("deviceName"), unique, event.get("fCnt"), event.get("time"), event.get("data")
            )
        case {"end_device_ids": {"device_id": name} as ids, "received_at": at, "uplink_message": dict(up)}:
            return _uplink(ids.get("dev_eui", name), name, at, up.get("f_cnt"), at, up.get("frm_payload"))
    raise ProtocolError("JSON that is no uplink of ChirpStack 4 or The Things Stack 3; subscribe to uplinks alone")


def _uplink(device: Any, name: Any, unique: Any, counter: Any, time: Any, data: Any) -> Uplink:
    try:
        return Uplink(
            checks.text(device).encode().decode(),  # JSON can hold half a character, and SQLite cannot
            checks.text(name or device).encode().decode(),
            hashlib.sha256(checks.text(unique).encode()).digest()[:STREAM_ID_BYTES],
            checks.count(counter or 0),
            datetime.fromisoformat(time).timestamp() if time else None,
            base64.b64decode(data or "", validate=True),
        )
    except (ValueError, TypeError, OverflowError) as error:
        raise ProtocolError(f"an uplink with a malformed field ({type(error).__name__})") from None
