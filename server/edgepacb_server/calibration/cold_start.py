"""The bundle that a server starts from when it has no data."""

from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.certificate import Certificate
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.tuning.video import cautious_start

_BASE_SHARE, _EXACT_SHARE = 0.0003, 0.25  # of a frame's raw bytes, once it is tuned: guesses, which set the first slack


def first_bundle(predictor: Predictor, goal: Goal) -> Bundle:
    """Exact frames, which the server then certifies from; or for video, a cautious quality under a ledger."""
    if not goal.video:
        return Bundle.exact(predictor, goal)
    policy, stop = cautious_start(predictor.spec, goal)
    estimate = Certificate(
        eta=goal.eta,
        delta=goal.delta,
        bound=1.0,
        method=goal.method,
        frames=0,
        flips=0,
        allowed=0,
        tuning_frames=0,
        mean_code_length=_BASE_SHARE * predictor.spec.nbytes,
        mean_rounds=1.0,
        mean_exact_length=_EXACT_SHARE * predictor.spec.nbytes,
        mean_audit_length=0.0,
        exact=False,
        model_digest=predictor.model.digest,
        policy_digest=policy.digest,
        task=predictor.task.name,
        estimate=True,
        video=True,
    )
    return Bundle(predictor, policy, stop, goal, estimate)
