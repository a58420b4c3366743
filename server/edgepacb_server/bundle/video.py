"""Video policies: making one, and making one stricter."""

from collections.abc import Sequence
from dataclasses import replace

from edgepacb.codecs.video import VideoParams
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version

_ANY_BASE = 255.0**2  # the first rung's target: the base is sent whatever its σ²
_STRICTER_GATE = 4.0  # the factor by which its level falls at each step
_FINER_BASE = 4  # the CRF falls by so much


def video_policy(spec: FrameSpec, codec: str, params: VideoParams, refinements: Sequence[float] = ()) -> Policy:
    return Policy(spec, codec, (_ANY_BASE, *refinements), current_version(codec), params.pack())


def finer_base(policy: Policy, steps: int) -> Policy:
    """With a CRF that is lower by so many steps."""
    params = VideoParams.unpack(policy.params)
    return replace(policy, params=replace(params, quality=max(1, params.quality - steps)).pack())


def tighter(policy: Policy, level: int) -> Policy:
    """With a base that is finer, and a gate that is stricter, by so many steps."""
    params = VideoParams.unpack(policy.params)
    gated = replace(policy, params=replace(params, gate=params.gate / _STRICTER_GATE**level).pack())
    return finer_base(gated, _FINER_BASE * level)


def describe_video(policy: Policy) -> str:
    params = VideoParams.unpack(policy.params)
    gate = f"a gate at {params.gate:g}" if params.gate else "no gate"
    rungs = ", ".join(f"{target:.3g}" if target else "exact" for target in policy.ladder[1:]) or "none"
    return (
        f"{policy.spec}, fitted by {policy.spec.fit or 'stretch'}; {policy.codec_name} {':'.join(params.sampling)} at "
        f"CRF {params.quality}, with {gate}; σ² targets of refinement: {rungs}"
    )
