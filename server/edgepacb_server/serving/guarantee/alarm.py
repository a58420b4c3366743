"""The drift alarm: a test for each constraint, and the decision that the certificate no longer holds."""

from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.guarantee.drift import DriftTest
from edgepacb_server.serving.guarantee.state import GuaranteeState
from edgepacb_server.serving.sessions.session import PendingAudit


def new_detectors(bundle: Bundle) -> list[DriftTest]:
    return [DriftTest(eta) for eta in bundle.goal.limits.values()]


def observe(state: GuaranteeState, bundle: Bundle, audit: PendingAudit) -> str | None:
    """Add an audit to the tests that it bears on. If that raises the alarm, gives the evidence in words."""
    evidence, task, original = None, bundle.predictor.task, audit.original
    for column, test in zip(bundle.goal.limits, state.detectors, strict=True):
        if column is None or (original is not None and column in task.groups(original)):
            test.observe(
                audit.flipped if column is None or original is None else task.lost(audit.served, original, column)
            )
            if not state.alarmed and test.alarms(len(state.detectors)):
                state.alarmed = True
                among = "" if column is None else f" of class {printable(bundle.predictor.classes(column).name)}"
                evidence = f"audits{among} show more flips than η = {test.eta:g} ({test.flips} of {test.audits} so far)"
    return evidence
