"""Video policies: making one, and making one stricter."""

from collections.abc import Sequence
from dataclasses import replace

from edgepacb.codecs.video import VideoParams
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version

_ANY_BASE = 255.0**2  # the first rung's target: the base is sent whatever its σ²
_STRICTER_GATE = 10.0  # the factor by which its level falls
_FINER_BASE = 8  # steps of CRF


def video_policy(spec: FrameSpec, codec: str, params: VideoParams, refinements: Sequence[float] = ()) -> Policy:
    return Policy(spec, codec, (_ANY_BASE, *refinements), current_version(codec), params.pack())


def finer_base(policy: Policy, steps: int) -> Policy:
    """With a CRF that is lower by so many steps."""
    params = VideoParams.unpack(policy.params)
    return replace(policy, params=replace(params, quality=max(1, params.quality - steps)).pack())


def tighter(policy: Policy, level: int) -> Policy:
    if not level:
        return policy
    params = VideoParams.unpack(policy.params)
    gated = replace(policy, params=replace(params, gate=params.gate / _STRICTER_GATE**level).pack())
    return finer_base(gated, _FINER_BASE * (level - 1))


def describe_video(policy: Policy) -> str:
    params = VideoParams.unpack(policy.params)
    gate = f"a gate at {params.gate:g}" if params.gate else "no gate"
    rungs = ", ".join(f"{target:.3g}" if target else "exact" for target in policy.ladder[1:]) or "none"
    return (
        f"{policy.spec}, fitted by {policy.spec.fit or 'stretch'}; {policy.codec_name} {':'.join(params.sampling)} at "
        f"CRF {params.quality}, with {gate}; σ² targets of refinement: {rungs}"
    )
