"""`--max-bytes`: the shortest fixed length of packet that keeps η, and which of the caps it fits.

The lengths are one sequence, from long to short, that knows nothing of the caps. So a single δ covers all the caps
together, a looser cap never costs more, and the cap that a refusal names is sure to pass.
"""

import math
from dataclasses import replace

import numpy as np

from edgepacb.codecs.embedded.params import default_params
from edgepacb.packets.packet import HEADER_BYTES
from edgepacb.policy import Policy, longest_length
from edgepacb_server.bundle.certificate import CapTest, percent
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.fixed_sequence import Setting, Stage
from edgepacb_server.calibration.split import Split
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset

_STEPS, _COSTLY_STEPS = 24, 6  # lengths to a doubling, where the test is expected to fail
_APPROACH = (8, 4, 2.8, 2, 1.7)  # the lengths before those, as multiples of the one that tuning forecasts
_CLOSE = 1.5
_BISECTIONS = 7
_UNTUNED_STEPS = 4
_NOISE_FRAMES = 64


def fixed_length_plan(tuned: Stage, parts: Split) -> list[Stage]:
    """Ever shorter lengths, under the spec and the parameters that tuning chose."""
    spec, tuning = tuned.policy.spec, parts.tuning
    params, most = tuned.policy.params or default_params(spec)[0].pack(), longest_length(spec)
    longest = replace(tuned, policy=replace(tuned.policy, ladder=(1.0,), relative=True, params=params, length=most))
    forecast = _forecast(longest, parts) if len(tuning) else most
    steps = _UNTUNED_STEPS if not len(tuning) else _COSTLY_STEPS if tuning.costly else _STEPS
    close = (2 ** (step / steps) for step in range(math.ceil(steps * math.log2(_CLOSE * forecast))))
    lengths = {min(round(length), most) for length in (most, *(factor * forecast for factor in _APPROACH), *close)}
    if len(tuning) and (usual := _usual_noise(_cut(longest, forecast).policy, tuning)):
        longest = replace(longest, policy=replace(longest.policy, ladder=(usual,), relative=False))
    return [_cut(longest, length) for length in sorted(lengths, reverse=True)]


def _cut(stage: Stage, length: int) -> Stage:
    return replace(stage, policy=replace(stage.policy, length=length))


def _forecast(longest: Stage, parts: Split) -> int:
    """About the length from which the tuning frames keep within their budgets."""
    tuning, failing, passing = parts.tuning, 1, longest.policy.length
    for _ in range(_BISECTIONS):
        length = round(math.sqrt(failing * passing))
        answers = tuning.trace(_cut(longest, length).policy, longest.stop, f"tuning: {length:,} bytes").answers[:, 0]
        members = {column: len(tuning) if column is None else tuning.members(column).sum() for column in parts.budgets}
        if all(tuning.losses(answers, each).sum() <= budget * members[each] for each, budget in parts.budgets.items()):
            passing = length
        else:
            failing = length
    return passing


def _usual_noise(policy: Policy, tuning: Subset) -> float:
    """A packet states σ_c² most finely around this."""
    noise = np.median([next(policy.pieces(frame)).sigma2 for frame in tuning[:_NOISE_FRAMES].each()])
    return float(f"{noise:.3g}")


def tested_caps(chosen: Setting | None, parts: Split, goal: Goal) -> tuple[CapTest, ...]:
    """What each cap gets of the shortest length that passed. Raises CertificationError if that fits none of them."""
    limits = f"η = {percent(goal.eta)}" + ", with the limits on each class," * (len(parts.constraints) > 1)
    failure = f"{limits} cannot be certified with packets of at most {goal.caps[-1]:,} bytes"
    if chosen is None:
        raise CertificationError(
            f"{failure}, nor under any other cap: only exact frames keep this model's answers. Calibrate with "
            "--max-rounds 1 in place of --max-bytes, or ask for a higher --eta"
        )
    needed = chosen.policy.length + HEADER_BYTES
    if needed > goal.caps[-1]:
        raise CertificationError(
            f"{failure}; --max-bytes {needed} would do. Under this cap, try a higher --eta or more frames"
        )
    return tuple(
        CapTest(cap, min(cap, needed), cap >= needed, _flips(chosen, min(cap, needed), parts)) for cap in goal.caps
    )


def _flips(chosen: Setting, packet_bytes: int, parts: Split) -> int:
    policy, answers = replace(chosen.policy, length=packet_bytes - HEADER_BYTES), chosen.endings.answers
    if policy != chosen.policy:
        answers = parts.tested.trace(policy, chosen.stop, f"trying packets of {packet_bytes:,} bytes").answers[:, 0]
    return int(parts.tested.losses(answers)[parts.constraints[0].members].sum())
