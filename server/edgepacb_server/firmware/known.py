"""The self-test's frames and packets. The frames are made up, so that an export holds nothing of the user's data."""

import numpy as np

from edgepacb.codecs.embedded.params import Params
from edgepacb.codecs.noise import is_narrow
from edgepacb.frames import Frame
from edgepacb.packets.packet import HEADER_BYTES, packet_of
from edgepacb.policy import Policy
from edgepacb_server.firmware.syntax import table, title

_SPREAD = 40  # on the scale of the planes


def known_packets(policy: Policy) -> str:
    """The text of edgepacb_known.h: a packet of the full length, and one under a lower cap."""
    lengths = (policy.length, (policy.length + 1) // 2)
    frames = [_made_up(policy, seed) for seed in range(len(lengths))]
    packets = [packet_of(policy, policy.codec.cut(*pair)) for pair in zip(frames, lengths, strict=True)]
    return "\n".join(
        [
            title(policy, "Known frames and packets"),
            table("static const size_t known_caps[]", (HEADER_BYTES + length for length in lengths)),
            table("static const edgepacb_sample known_frames[][EDGEPACB_SAMPLES]", (list(f.flat) for f in frames)),
            table("static const uint8_t known_packets[][EDGEPACB_PACKET_BYTES]", map(list, packets)),
        ]
    )


def _made_up(policy: Policy, seed: int) -> Frame:
    """A wave with noise, at about the level and the spread of the policy's usual frame."""
    spec, params = policy.spec, Params.unpack(policy.params)
    steps = np.arange(spec.size).reshape(-1, spec.channels)
    wave = _SPREAD * (np.sin(steps / (7 + seed)) + np.random.default_rng(seed).normal(0, 0.3, steps.shape))
    if is_narrow(spec):
        wave += 128
    else:
        wave = np.ldexp(wave, params.exponent) * (spec.scales or 1) + (params.centres if params.centres.size else 0)
    limits = np.finfo(spec.dtype) if spec.dtype.startswith("float") else np.iinfo(spec.dtype)
    frame: Frame = wave.clip(limits.min, limits.max).astype(spec.dtype).reshape(spec.shape)
    return frame
