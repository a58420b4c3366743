"""What the server has seen of each sensor since it started."""

from dataclasses import dataclass


@dataclass(slots=True)
class SensorCounters:
    """One sensor's totals, as the status and the metrics show them."""

    sensor: str  # its public key, or on a server without keys the name that it claims
    name: str
    sessions: int = 0
    last_heard: float = 0.0  # Unix seconds; 0 if not since the server started
    frames: int = 0
    payload_bytes: int = 0
    message_bytes: int = 0  # all that it sent, before ZeroMQ's framing and encryption
    backlog: int = 0
    dropped: int = 0
    failed: int = 0
    refused: int = 0
    audits: int = 0
    audit_flips: int = 0
    audit_bytes: int = 0
