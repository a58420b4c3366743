"""A packet: one frame's only piece, behind three bytes of header. docs/reference/packet-formats.md defines it."""

from binascii import crc_hqx
from bisect import bisect_left
from functools import lru_cache

from edgepacb.codecs.base import Piece
from edgepacb.errors import DecodeError, InputError
from edgepacb.policy import MAX_SIGMA_CODE, Policy, carried_sigma2, sigma_code
from edgepacb.protocol.messages import WirePiece

PACKET_VERSION = 1
HEADER_BYTES = 3

_CHECK_BYTES = 2
_EXACT = 255  # the level of a lossless payload; each lower one stands for a σ_c²
_LEVELS_AN_OCTAVE, _OCTAVES_BELOW_TARGET = 8, 8


class OtherPolicyError(DecodeError):
    """A packet fails its check: it was made under another policy, or was changed on its way."""


def require_one_round(policy: Policy) -> None:
    """Raise InputError unless the policy's certificate holds for frames that each travel alone, in one piece."""
    if policy.video:
        raise InputError(
            "a video's frames need those before them, and a packet stands alone; calibrate again without --video, "
            "with --max-rounds 1 or --max-bytes N"
        )
    if len(policy.ladder) > 1:
        raise InputError(
            f"it is certified for up to {len(policy.ladder)} rounds, and a packet has one; calibrate again with "
            "--max-rounds 1 or --max-bytes N"
        )


def packet_of(policy: Policy, piece: Piece) -> bytes:
    body = bytes([_EXACT if piece.exact else _level(policy, piece.sigma2)]) + piece.payload
    return _check(policy, body) + body


def piece_of(policy: Policy, packet: bytes) -> WirePiece:
    """What `OpenFrame.receive` takes, from an untrusted packet."""
    if len(packet) < HEADER_BYTES:
        raise DecodeError(f"a packet has at least {HEADER_BYTES} bytes, and this has {len(packet)}")
    if not is_made_under(policy, packet):
        raise OtherPolicyError(
            "the packet was made under another policy, or is cut short or damaged; answer it with the bundle that "
            "its policy was exported from, or give the sensor this bundle's policy with `edgepacb export`"
        )
    level, payload = packet[_CHECK_BYTES], packet[HEADER_BYTES:]
    return WirePiece(payload, 0, True) if level == _EXACT else WirePiece(payload, _sigma_codes(policy)[level], False)


def packet_sigma2(policy: Policy, sigma2: float) -> float:
    """σ_c² as a packet carries it."""
    return carried_sigma2(_sigma_codes(policy)[_level(policy, sigma2)])


def is_made_under(policy: Policy, packet: bytes) -> bool:
    return packet[:_CHECK_BYTES] == _check(policy, packet[_CHECK_BYTES:])


def is_cut_short(policy: Policy, payload_length: int) -> bool:
    """Whether a cap has left a packet shorter than the fixed length that was certified."""
    return payload_length < policy.length


def check_start(policy: Policy) -> int:
    """Where a packet's CRC starts. Two different starts never agree on any packet."""
    return int(policy.digest[:4], 16) ^ PACKET_VERSION


def level_scale(policy: Policy) -> tuple[int, int]:
    """The σ² code under level 1, and each level's step: fine about a target, or else an octave over all of float32."""
    octave, target = sigma_code(2.0) - sigma_code(1.0), 0.0 if policy.relative else policy.ladder[0]
    return (sigma_code(target) - _OCTAVES_BELOW_TARGET * octave, octave // _LEVELS_AN_OCTAVE) if target else (0, octave)


def _check(policy: Policy, body: bytes) -> bytes:
    return crc_hqx(body, check_start(policy)).to_bytes(_CHECK_BYTES)


def _level(policy: Policy, sigma2: float) -> int:
    return min(bisect_left(_sigma_codes(policy), sigma_code(sigma2)), _EXACT - 1)


def _sigma_codes(policy: Policy) -> list[int]:
    return _levels(*level_scale(policy))


@lru_cache(maxsize=8)
def _levels(start: int, step: int) -> list[int]:
    return [0, *(min(max(start + level * step, 0), MAX_SIGMA_CODE) for level in range(1, _EXACT))]
