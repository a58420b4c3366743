"""The sensor with no connection. It needs neither ZeroMQ nor the server's package."""

from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import InputError
from edgepacb.frames import FloatScale, Frame, as_frame
from edgepacb.frames.fitting import fit
from edgepacb.frames.spec import checked_rate
from edgepacb.packets.packet import HEADER_BYTES, is_cut_short, packet_of
from edgepacb.packets.policy_file import load_policy


class Coded(NamedTuple):
    """A frame's packet, and what its result will say of the cost."""

    packet: bytes
    code_length: int
    sigma2: float


class PacketEncoder:
    """Turns each frame into one packet, which `Bundle.answer` answers. Threads may share it.

    >>> packet = edgepacb.Encoder("net.policy").encode(frame)  # doctest: +SKIP

    policy: the file from `edgepacb export`.
    bgr: colour frames are in OpenCV's order.
    """

    def __init__(self, policy: str | PathLike[str], *, bgr: bool = False) -> None:
        self.policy = load_policy(Path(policy))
        self._bgr, self._floats = bgr, FloatScale()

    def encode(
        self,
        frame: object,
        *,
        max_bytes: int | None = None,
        sample_rate: int | None = None,
        columns: Sequence[str] = (),
    ) -> bytes:
        """The packet of anything that `Agent` takes as a frame. `columns` name its channels, if they may have moved.

        `max_bytes` is the link's cap of the moment. A packet that it shortens gets an answer that is not certified.
        """
        if max_bytes is not None and not (isinstance(max_bytes, Integral) and max_bytes > HEADER_BYTES):
            raise InputError(f"max_bytes is {max_bytes!r}; give a whole number above the header's {HEADER_BYTES}")
        pinned = self._floats.pin(as_frame(frame, bgr=self._bgr))
        fitted = fit(pinned, self.policy.spec, tuple(columns), checked_rate(sample_rate))
        if max_bytes and is_cut_short(self.policy, room := int(max_bytes) - HEADER_BYTES):
            return packet_of(self.policy, self.policy.codec.cut(fitted, room))
        packet = self.code(fitted).packet
        if max_bytes and len(packet) > max_bytes:
            raise InputError(
                f"this packet has {len(packet):,} bytes, and its policy cannot cut it to {max_bytes:,}; calibrate "
                "again with --max-bytes and each cap that the link has"
            )
        return packet

    def code(self, fitted: Frame) -> Coded:
        """For a frame that is fitted to the policy already."""
        piece = next(self.policy.pieces(fitted))
        return Coded(packet_of(self.policy, piece), len(piece.payload), piece.sigma2)
