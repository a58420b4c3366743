"""How a packet enters the pipeline, from a broker or from a file."""

from contextlib import suppress

from edgepacb.errors import DecodeError, RejectedError
from edgepacb.frames.placement import Size
from edgepacb.packets.packet import HEADER_BYTES, OtherPolicyError, is_cut_short, piece_of
from edgepacb.protocol import messages as m
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import Carrier, Identity, IncomingFrame
from edgepacb_server.serving.pipeline import Pipeline, ServedModel


def model_of_packet(pipeline: Pipeline, name: str, packet: bytes) -> ServedModel:
    """The model that is named, or else the only one whose policy the packet was made under."""
    models = [pipeline.model_named(name)] if name else pipeline.models.values()
    if not (able := [model for model in models if model.guarantee.base.for_packets]):
        raise RejectedError(f"the model {name} is not for packets; calibrate it with --max-rounds 1 or --max-bytes N")
    fitting = []
    for model in able:
        with suppress(DecodeError):
            piece_of(model.guarantee.base.policy, packet)
            fitting.append(model)
    if len(fitting) > 1:
        raise RejectedError(f"{' and '.join(each.name for each in fitting)} have the same policy; give --model one")
    return (fitting or able)[0]


def frame_of_packet(
    identity: Identity,
    feed: Feed,
    model: ServedModel,
    carrier: Carrier,
    packet: bytes,
    captured_ms: int,
    name: str | None,
    size: Size | None,
) -> IncomingFrame:
    """Packets follow the operator's bundle, since no sensor can be told another. It raises only OtherPolicyError."""
    bundle = model.guarantee.base
    whole = not is_cut_short(bundle.policy, len(packet) - HEADER_BYTES)
    opening = m.Opening(m.WirePiece(b"", 0, False), captured_ms, name, size, original=whole)
    incoming = IncomingFrame(identity, feed, model.name, bundle, carrier, opening, OpenFrame(Receiver(bundle.policy)))
    try:
        incoming.piece = piece_of(bundle.policy, packet)
    except OtherPolicyError:
        raise
    except DecodeError as error:
        incoming.fail(error)
    return incoming
