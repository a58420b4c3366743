"""Video policies: making one, and making one stricter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from edgepacb.codecs import codec_class
from edgepacb.codecs.video import VideoCodec, VideoParams
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version

_CAUTIOUS_GATE = 15.0
_ANY_BASE = 255.0**2  # the first rung's target: the base is sent whatever its σ²
_STRICTER_GATE = 4.0  # the factor by which its level falls at each step
_FINER_BASE = 4  # the quantiser falls by so much


def video_policy(spec: FrameSpec, codec: str, params: VideoParams, refinements: Sequence[float] = ()) -> Policy:
    return Policy(spec, codec, (_ANY_BASE, *refinements), current_version(codec), params.pack())


def video_codec(name: str) -> type[VideoCodec]:
    return cast(type[VideoCodec], codec_class(name))


def cautious(codec: str) -> VideoParams:
    """A base that is fine enough for most scenes, and does not yet code their noise."""
    return VideoParams("444", video_codec(codec).format.fine, _CAUTIOUS_GATE)


def finer_base(policy: Policy, steps: int) -> Policy:
    """With a quantiser that is lower by so many steps."""
    params = VideoParams.unpack(policy.params)
    return replace(policy, params=replace(params, quality=max(1, params.quality - steps)).pack())


def tighter(policy: Policy, level: int) -> Policy:
    """With a base that is finer, and a gate that is stricter, by so many steps."""
    params = VideoParams.unpack(policy.params)
    gated = replace(policy, params=replace(params, gate=params.gate / _STRICTER_GATE**level).pack())
    return finer_base(gated, _FINER_BASE * level)


def describe_base(codec: str, params: VideoParams) -> str:
    gate = f"a gate at {params.gate:.3g}" if params.gate else "no gate"
    return f"{'slow ' * params.slow}{codec} {':'.join(params.sampling)} at quantiser {params.quality}, with {gate}"


def describe_video(policy: Policy) -> str:
    base = describe_base(policy.codec_name, VideoParams.unpack(policy.params))
    rungs = ", ".join(f"{target:.3g}" if target else "exact" for target in policy.ladder[1:]) or "none"
    return f"{policy.spec}, fitted by {policy.spec.fit or 'stretch'}; {base}; σ² targets of refinement: {rungs}"
