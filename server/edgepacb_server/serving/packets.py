"""How a packet enters the pipeline, from a broker or from a file."""

from typing import NamedTuple

from edgepacb.errors import DecodeError
from edgepacb.frames.placement import Size
from edgepacb.packets.packet import HEADER_BYTES, OtherPolicyError, is_cut_short, piece_of
from edgepacb.protocol import messages as m
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import Carrier, Identity, IncomingFrame
from edgepacb_server.serving.worker import Worker


class Route(NamedTuple):
    """The bundle that answers a packet, the name that it was served under, and the worker that runs it."""

    model: str
    bundle: Bundle  # one of the operator's, since no sensor can be told of one that was certified live
    worker: Worker


def frame_of_packet(
    identity: Identity,
    feed: Feed,
    route: Route,
    carrier: Carrier,
    packet: bytes,
    captured_ms: int,
    name: str | None,
    size: Size | None,
) -> IncomingFrame:
    """It raises only OtherPolicyError."""
    model, bundle, _ = route
    whole = not is_cut_short(bundle.policy, len(packet) - HEADER_BYTES)
    opening = m.Opening(m.WirePiece(b"", 0, False), captured_ms, name, size, original=whole)
    incoming = IncomingFrame(identity, feed, model, bundle, carrier, opening, OpenFrame(Receiver(bundle.policy)))
    try:
        incoming.piece = piece_of(bundle.policy, packet)
    except OtherPolicyError:
        raise
    except DecodeError as error:
        incoming.fail(error)
    return incoming
