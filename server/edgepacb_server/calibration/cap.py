"""`--max-bytes`: a plan whose packets are capped, and the cap that would do where none of it passes.

Tuning knows nothing of the cap. So another run, on the same frames with another cap, tests the same targets.
"""

import math
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np

from edgepacb.codecs.exact import max_payload
from edgepacb.packets.packet import HEADER_BYTES
from edgepacb_server.bundle.certificate import percent
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.fixed_sequence import Stage, run_in_order
from edgepacb_server.calibration.split import Split
from edgepacb_server.calibration.tuning.ladder import one_round_stages
from edgepacb_server.errors import CertificationError

_STEPS = 6  # caps to a doubling
_TARGET_STEPS = 8  # to a doubling of σ², over which a small frame's bytes may halve
_CLOSE = 1.5  # the ratio of neighbouring targets where tuning expects the test to fail


def capped_plan(plan: list[Stage], max_bytes: int, *, costly: bool) -> list[Stage]:
    """A cap adds flips that tuning did not forecast, so where replays are cheap, the targets lie closer together."""
    stages = plan[:1]
    for earlier, stage in pairwise(plan):
        [finer], [coarser] = earlier.policy.ladder, stage.policy.ladder
        steps = 1 if costly or coarser > _CLOSE * finer else round(_TARGET_STEPS * math.log2(coarser / finer))
        between = np.geomspace(finer, coarser, steps + 1)[1:-1].tolist()
        stages += [*one_round_stages(stage.policy, between, stage.stop.grain), stage]
    return [_capped(stage, max_bytes) for stage in stages]


def _capped(stage: Stage, max_bytes: int) -> Stage:
    return replace(stage, policy=replace(stage.policy, caps=(max_bytes - HEADER_BYTES,)))


def too_small(safest: Stage, parts: Split, goal: Goal) -> CertificationError:
    """Names the least cap at which the plan's first stage passes.

    Caps are tested from large to small until one fails, as settings are, so the advice is no lucky pick among many.
    """
    assert goal.max_bytes is not None
    caps = _falling_caps(safest, parts, goal.max_bytes)
    settings = run_in_order((_capped(safest, cap) for cap in caps), parts.tested, parts.constraints)
    passed = list(takewhile(lambda setting: setting.point.passed, settings))
    limits = f"η = {percent(goal.eta)}" + ", with the limits on each class," * (len(parts.constraints) > 1)
    failure = f"{limits} cannot be certified with packets of at most {goal.max_bytes:,} bytes"
    if not passed:
        return CertificationError(
            f"{failure}, nor under any other cap: only exact frames keep this model's answers. Calibrate with "
            "--max-rounds 1 in place of --max-bytes, or ask for a higher --eta"
        )
    return CertificationError(
        f"{failure}; --max-bytes {caps[len(passed) - 1]} would do. Under this cap, try a higher --eta or more frames"
    )


def _falling_caps(safest: Stage, parts: Split, refused: int) -> list[int]:
    """Close together where the tuning frames say that the test will begin to fail, and far apart above that."""
    most, tuning = max_payload(safest.policy.spec) + HEADER_BYTES, parts.tuning
    enough = 2 * refused if len(tuning) else most
    while enough < most:
        answers = tuning.trace(_capped(safest, enough).policy, safest.stop, "looking for a cap that would do").answers
        if tuning.losses(answers).mean() <= parts.budgets[None]:
            break
        enough *= 2
    close = (round(refused * 2 ** (step / _STEPS)) for step in range(round(_STEPS * math.log2(2 * enough / refused))))
    return sorted({cap for cap in (most, 4 * enough, 2 * enough, *close) if refused < cap <= most}, reverse=True)
